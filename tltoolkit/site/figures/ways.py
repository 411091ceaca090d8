"""The way that data takes from global memory to the Tensor Cores and back, on each path.

A test holds the instructions on the arrows against those of real kernels, in both directions.
"""

from typing import NamedTuple

from tltoolkit.gemm import Gemm
from tltoolkit.isa.archs import archs_with, parse_arch
from tltoolkit.isa.features import Feature
from tltoolkit.isa.instructions import TensorPath
from tltoolkit.site.figures.drawing import LINE, WIDTH, Box, Drawing, Tone, figure, wrap
from tltoolkit.stages.selection import Plan, plan


class Stop(NamedTuple):
    """A place where the data rests, and the arrow that leads on from it."""

    place: str
    holds: str
    style: str
    onward: str = ""


_GLOBAL, _SHARED, _REGISTERS, _TENSOR_CORE = Tone.GREY, Tone.BLUE, Tone.ORANGE, Tone.GREEN
_ARROW_X, _LABEL_X = 36, 50
_SHOWN_ON = {TensorPath.WMMA: "sm_89", TensorPath.MMA: "sm_89", TensorPath.WGMMA: "sm_90"}
_CAPTIONS = {
    TensorPath.WMMA: "WMMA's own instructions load and store the fragments, so the kernel never learns which lane holds"
    " which element.",
    TensorPath.MMA: "`mma.sync` takes plain registers, so the kernel itself must bring each element to the right lane,"
    " and take each sum from it.",
    TensorPath.WGMMA: "wgmma reads A and B from shared memory, and keeps only the sums in registers. The pipelined"
    " kernel takes the same way, but has TMA do the copies from and to global memory.",
}


def example(path: TensorPath, shape: str = "4096") -> Plan:
    return plan(Gemm.parse(shape), parse_arch(_SHOWN_ON[path]), path, may_pipeline=False)


def stops(chosen: Plan) -> list[Stop]:
    path, multiply = chosen.path, f"`{chosen.path.opcode}`"
    copy = "`cp.async`, or `ld.global` and `st.shared` in a small kernel"
    if path is TensorPath.WGMMA:
        copy += ". Then `fence.proxy.async`."
    else:
        copy += f" and before {archs_with(Feature.CP_ASYNC)[0]}"
    operands = {
        TensorPath.WMMA: [
            Stop("Shared memory", "Tiles of A and B, with padded rows", _SHARED, "`wmma.load.a` and `wmma.load.b`"),
            Stop("Registers", "Fragments of A and B, in a hidden layout", _REGISTERS, f"{multiply}, by one warp"),
        ],
        TensorPath.MMA: [
            Stop("Shared memory", "Tiles of A and B, padded or swizzled", _SHARED, "`ldmatrix`"),
            Stop("Registers", "Fragments of A and B, as PTX lays them out", _REGISTERS, f"{multiply}, by one warp"),
        ],
        TensorPath.WGMMA: [
            Stop(
                "Shared memory",
                "Tiles of A and B, as core matrices",
                _SHARED,
                f"{multiply}, by {path.threads} threads\nA and B skip the registers: the threads pass only a"
                " descriptor of each tile.",
            )
        ],
    }[path]
    result = (
        "`wgmma.wait_group` waits for the result."
        if path is TensorPath.WGMMA
        else "The same instruction writes its result."
    )
    store = "`wmma.store.d`" if path is TensorPath.WMMA else "`st.shared`"
    return [
        Stop("Global memory", "A and B", _GLOBAL, copy),
        *operands,
        Stop("Tensor Core", f"{chosen.instruction.sass(chosen.arch)} in SASS", _TENSOR_CORE, result),
        Stop("Registers", "The sums, which stay here for all of K", _REGISTERS, f"{store}, after the last step of K"),
        Stop("Shared memory", "The block's tile of C", _SHARED, "`ld.shared` and `st.global`"),
        Stop("Global memory", "C", _GLOBAL),
    ]


def way_figure(path: TensorPath) -> str:
    chosen = example(path)
    way = stops(chosen)
    drawing = Drawing(f"The way of the data on the {path} path: {', '.join(stop.place for stop in way)}")
    for stop in way:
        box = drawing.box(Box(0, drawing.bottom, WIDTH, 0), stop.place, stop.holds, style=stop.style)
        if stop.onward:
            length = LINE * (len(wrap(stop.onward, WIDTH - _LABEL_X)) + 1)
            drawing.arrow((_ARROW_X, box.bottom), (_ARROW_X, box.bottom + length))
            drawing.paragraph(_LABEL_X, box.bottom + LINE / 2, WIDTH - _LABEL_X, detail=stop.onward)
    return figure(
        f"The way of the data through a full-size kernel ({chosen.gemm.shape} in {chosen.gemm.dtype}, on"
        f" {chosen.target}), with the PTX instruction that takes each step. {_CAPTIONS[path]}",
        drawing,
    )
