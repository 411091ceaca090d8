"""What the figures say, held against selection and against real kernels."""

import re
from functools import cache
from itertools import product
from xml.etree import ElementTree

import pytest
from support import ROOT, python

from tltoolkit.compiler.build import build
from tltoolkit.compiler.generate import generate
from tltoolkit.gemm import Gemm
from tltoolkit.isa.archs import ARCHS
from tltoolkit.isa.descriptors import Descriptor
from tltoolkit.isa.dtypes import ACCUMULATOR_TYPES, INPUT_TYPES
from tltoolkit.isa.instructions import TensorPath
from tltoolkit.kernels.hopper.tuner import obstacle_to_pipelining
from tltoolkit.ptx import find, parse
from tltoolkit.site.figures import PARTS, decision_tree, descriptors, flow, one_lane, ring, ways
from tltoolkit.site.figures.drawing import Box, Drawing, figure, wrap
from tltoolkit.stages.selection import plan, select
from tltoolkit.stages.tensorize_wgmma import in_strips

SVG = "{http://www.w3.org/2000/svg}"


@cache
def ptx_of(chosen):
    return build(generate(chosen), chosen.target).ptx


def drawings(name):
    return [ElementTree.fromstring(each) for each in re.findall("<svg.*?</svg>", PARTS[name]())]


def labels(element):
    return ["".join(each.itertext()) for each in element.iter(f"{SVG}text")]


def test_drawing_needs_no_tvm():
    draw = "from tltoolkit.site.figures import PARTS; [part() for part in PARTS.values()]"
    done = python("-c", f"{draw}; import sys; print('tvm' in sys.modules)")
    assert done.stdout == "False\n", done.stderr


@pytest.mark.parametrize("name", [name for name in PARTS if "mermaid" not in name])
def test_each_drawing_stands_alone_as_xml_with_a_label(name):
    assert drawings(name)
    for svg in drawings(name):
        assert svg.get("aria-label")
        assert svg.get("role") == ("img" if svg.find(f"{SVG}a") is None else "group")


def test_the_style_needs_no_theme():
    """Notebooks embed it in the SVG."""
    style = (ROOT / "docs" / "assets" / "figures.css").read_text()
    assert re.findall(r"var\(--md-[\w-]+\)|[<&]", style) == []


def test_text_stays_text():
    drawing = Drawing('"><script>')
    drawing.box(Box(0, 0, 300, 0), "<b>", "`a < b` & *c*", style="grey")
    svg, caption = ElementTree.fromstring(figure("<i> `x_y`", drawing))
    assert (svg.get("aria-label"), labels(svg)) == ('"><script>', ["<b>", "a < b & *c*"])
    assert "".join(caption.itertext()) == "<i> x_y"


def test_code_is_not_broken_across_lines():
    assert wrap("use `--path auto` here", 50) == ["use", "`--path auto`", "here"]


def test_the_flow_is_one_graph_in_both_forms():
    (svg,), mermaid = drawings("figure: flow"), PARTS["figure: flow, as mermaid"]()
    assert len(svg.findall(f"{SVG}a")) == len(re.findall(r'\["', mermaid)) == len(flow.STEPS)
    assert re.findall(r"(\w+) -.*-> (\w+)", mermaid) == list(flow.EDGES)
    assert len(svg.findall(f"{SVG}polygon")) == len(flow.EDGES)
    assert {target for _, target in flow.EDGES} == flow.STEPS.keys() - {"loops", "kernel"}
    assert {target for source, target in flow.EDGES if source == "kernel"} == {"primitive", "by_hand"}


def test_the_decision_tree_ends_where_selection_does():
    shapes = ("16", "63x64x64", "64", "16x16x248", "16x16x256", "16x4096x4095", "4096x4096x4095", "1024")
    root, reached = decision_tree.tree(), set()
    for shape, dtype, acc, layout in product(shapes, INPUT_TYPES, ACCUMULATOR_TYPES, ("row.col", "col.row")):
        gemm = Gemm.parse(shape, dtype.name, acc.name, layout=layout)
        for arch in ARCHS:
            node, answers = root, ()
            while isinstance(node, decision_tree.Question):
                answers += (node.holds(gemm, arch),)
                node = node.yes if answers[-1] else node.no
            winner = select(gemm, arch).winner
            assert (node.path, node.kernel) == (winner, winner and plan(gemm, arch, winner).kernel), (gemm, arch)
            reached.add(answers)
    (svg,) = drawings("figure: decision tree")
    assert len(reached) == labels(svg).count("yes") + 1, "some branch was never taken"


def test_the_decision_tree_says_where_large_begins():
    note = " ".join(labels(*drawings("figure: decision tree")))
    depth, side = map(int, re.search(r"K is (\d+) or more in f16, .* reaches (\d+) cubed", note).groups())
    rows = side**3 // 64
    for large, small in ((f"1x1x{depth}", f"1x1x{depth - 8}"), (f"{rows}x1x64", f"{rows - 1}x1x64")):
        assert obstacle_to_pipelining(Gemm.parse(large)) is None
        assert "so small" in obstacle_to_pipelining(Gemm.parse(small))
    assert "8-bit and 32-bit inputs must have K contiguous" in note


@pytest.mark.parametrize("path", TensorPath)
def test_the_arrows_name_the_instructions_that_real_kernels_move_data_with(path):
    large, small = ways.example(path), ways.example(path, "16")
    named = {name for stop in ways.stops(large) for name in re.findall("`(.*?)`", stop.onward)}
    modules = [parse(ptx_of(each)) for each in (large, small)]
    assert {name for name in named if not any(find(module, name) for module in modules)} == set()
    moving = ("ld.global", "ld.shared", "st", "cp", "ldmatrix", "stmatrix", "wmma", "mma", "wgmma.mma_async")
    for module in modules:
        assert {each.text for each in find(module, *moving)} <= {each.text for each in find(module, *named)}


def test_the_tiles_are_those_of_the_kernel():
    chosen, text = ways.example(TensorPath.MMA), " ".join(labels(*drawings("figure: tiles")))
    ptx = ptx_of(chosen)
    threads = re.search(r"\.maxntid (\d+), (\d+), (\d+)", ptx).groups()
    assert f"its {int(threads[0]) * int(threads[1]) * int(threads[2]) // 32} warps" in text
    multiplies_in_a_row = re.split("ldmatrix", ptx[ptx.index("mma.sync") :])[0].count("mma.sync")
    assert f"takes {multiplies_in_a_row} mma.sync" in text


def test_one_lane_holds_what_the_ptx_isa_says():
    """The ISA's formulas for m16n8k16 on f16, in a lane's group and its place in the group."""
    group, place = divmod(one_lane.LANE, 4)
    expected = (
        [(group + 8 * (i // 2 % 2), 2 * place + i % 2 + 8 * (i // 4)) for i in range(8)],
        [(group + 8 * (i // 4), 2 * place + i % 2 + 8 * (i // 2 % 2)) for i in range(8)],
        [(group + 8 * (i // 2 % 2), 2 * place + i % 2 + 8 * (i // 4)) for i in range(8)],
    )
    for svg, places in zip(drawings("figure: one lane"), expected, strict=False):
        matrix = svg.find(f"{SVG}rect")
        size = float(matrix.get("width")) / 16
        marked = {
            labels(cell)[0]: tuple((float(cell[0].get(axis)) - float(matrix.get(axis))) / size for axis in "yx")
            for cell in svg.findall(f"{SVG}g")
        }
        assert [marked.pop(str(value)) for value in range(8)] == places
        assert set(marked.values()) <= {(one_lane.LANE, 0)}


def test_each_route_lists_its_own_instructions():
    boxes = {labels(box)[0]: labels(box)[1:] for box in drawings("figure: two routes")[0].findall(f"{SVG}g")}
    assert {"st.shared", "cp.async"} <= set(boxes["Generic proxy"])
    assert boxes["Async proxy"] == ["wgmma.mma_async", "cp.async.bulk"]


def test_the_steps_beside_the_routes_read_downwards_as_the_kernel_runs_them():
    routes, order = drawings("figure: two routes")
    assert not {"bar.sync", "fence.proxy.async"} & set(labels(routes))
    boxes = sorted(order.findall(f"{SVG}g"), key=lambda box: float(box[0].get("y")))
    module = parse(ptx_of(descriptors.example()))
    lines = [find(module, labels(box)[0].split()[1])[0].line for box in boxes]
    assert len(lines) == 4 and lines == sorted(lines)


def test_a_colour_of_an_mma_fragment_is_a_place_among_four_lanes():
    colours = {
        (int(lane) % 4, cell[0].get("class"))
        for svg in drawings("mma fragments")
        for cell in svg.findall(f"{SVG}g")
        for lane in labels(cell)[0].split(":")[0].split(",")
    }
    assert len(colours) == len({colour for _, colour in colours}) == 4


def test_the_descriptor_is_that_of_the_kernel():
    chosen = descriptors.example()
    bits, ptx = descriptors.descriptor_of_a(chosen), ptx_of(chosen)
    fields = descriptors.fields(decoded := Descriptor.decode(bits))
    assert [(each.highest, each.lowest) for each in fields] == [(63, 62), (51, 49), (45, 32), (29, 16), (13, 0)]
    (multiply,) = find(parse(ptx), "wgmma.mma_async")
    register = re.search(r"\}, (%\w+)", multiply.text)[1]
    assert int(re.search(rf"or\.b64\s+{register}, %\w+, (\d+)", ptx)[1]) == bits & ~fields[-1].mask

    dtype = chosen.gemm.dtype
    for row, k in product(range(chosen.instruction.m), range(chosen.instruction.k)):
        strip, line, element = in_strips(dtype, row, k)
        stored_at = strip * decoded.leading_bytes + line * 16 + element * dtype.bytes
        assert decoded.offset(row, k, dtype.bytes, k_major=True) == stored_at


def test_the_ring_has_the_barriers_of_the_kernel():
    ptx, (circle, lap) = ptx_of(ring.example()), drawings("figure: ring")
    assert len(find(parse(ptx), "mbarrier.init")) == labels(circle).count("full") + labels(circle).count("empty")
    constants = dict(re.findall(r"mov\.u32\s+(%r\d+), (\d+);", ptx))
    arrivals, expected = (
        max(int(constants[each]) for each in re.findall(rf"{opcode}.*, (%r\d+);", ptx))
        for opcode in ("mbarrier.init", "expect_tx")
    )
    assert f"All {arrivals} consumer warps" in " ".join(labels(lap))
    assert f"expect {expected} bytes" in " ".join(labels(lap))


def test_a_table_in_pieces_loses_no_cell():
    cells = [labels(cell)[0] for svg in drawings("wgmma fragment") for cell in svg.findall(f"{SVG}g")]
    assert sorted(cells) == sorted(f"{thread}:{value}" for thread, value in product(range(128), range(4)))
