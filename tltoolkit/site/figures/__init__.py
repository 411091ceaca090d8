"""The site's pictures, as inline SVG. Their shapes and numbers come from `isa/` and from real plans."""

from functools import partial
from typing import TYPE_CHECKING

from tltoolkit.isa.instructions import TensorPath
from tltoolkit.site import markup
from tltoolkit.site.figures import decision_tree, descriptors, flow, layouts, one_lane, proxies, ring, tiles, ways

if TYPE_CHECKING:
    from tltoolkit.site.material import Material

PARTS: markup.Parts = {
    "figure: flow": flow.flow_figure,
    "figure: flow, as mermaid": flow.flow_as_mermaid,
    "figure: decision tree": decision_tree.tree_figure,
    "figure: tiles": tiles.tiles_figure,
    **{f"figure: way to registers, {path}": partial(ways.way_figure, path) for path in TensorPath},
    "figure: one lane": one_lane.lane_figure,
    "figure: two routes": proxies.routes_figure,
    "figure: fence timeline": proxies.timeline_figure,
    "figure: descriptor": descriptors.descriptor_figure,
    "figure: core matrices": descriptors.core_matrices_figure,
    "figure: ring": ring.ring_figure,
    "worked cell": layouts.worked_cell,
    "mma fragments": layouts.mma_figures,
    "ldmatrix": layouts.ldmatrix_figures,
    "wgmma fragment": layouts.wgmma_figure,
    "swizzles": layouts.swizzle_figure,
}


def parts(material: "Material") -> markup.Parts:
    return PARTS
