"""Follow tensor intrinsics through real builds, to the C++, PTX and SASS that each becomes."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import tvm
from tvm import s_tir, tirx

from tltoolkit import ptx
from tltoolkit.compiler.build import as_module, lower
from tltoolkit.compiler.generate import generate
from tltoolkit.compiler.kernel import Kernel
from tltoolkit.errors import ToolkitError, UndecidedError
from tltoolkit.isa.instructions import SASS_MULTIPLIES
from tltoolkit.isa.spellings import is_operation
from tltoolkit.ptx.model import Instruction
from tltoolkit.site.intrinsic_records import Intrinsic, IntrinsicRole, Route
from tltoolkit.site.nvvm_names import nvvm_name
from tltoolkit.site.survey import our_intrinsics
from tltoolkit.stages.selection import Plan
from tltoolkit.toolchain.nvdisasm import read_sass

STOCK_TARGET = "sm_89"
"""The oldest that has the instruction of every stock intrinsic."""

_FRAGMENTS_OF = {
    IntrinsicRole.LOAD_A: "a",
    IntrinsicRole.LOAD_B: "b",
    IntrinsicRole.FILL: "c",
    IntrinsicRole.MULTIPLY: "abc",
    IntrinsicRole.STORE: "c",
}
_SASS_OF = {IntrinsicRole.LOAD_A: ("LDS",), IntrinsicRole.LOAD_B: ("LDS",), IntrinsicRole.STORE: ("ST",)}


def _partners(multiply: Intrinsic, registered: Sequence[Intrinsic]) -> list[Intrinsic]:
    """The five intrinsics of a kernel around `multiply`: for each role, the first whose fragment fits.

    A store to global memory is preferred, so that the compilers must keep the whole kernel.
    """
    fragments = dict(zip("abc", multiply.fragments, strict=True))

    def partner(role: IntrinsicRole) -> Intrinsic:
        wanted = fragments[_FRAGMENTS_OF[role]]
        fitting = [
            each
            for each in registered
            if each.role is role and (each.fragments[0].dtype, each.fragments[0].scope) == (wanted.dtype, wanted.scope)
        ]
        if not fitting:
            raise ToolkitError(f"TVM registers no intrinsic to {role} for {multiply.name}")
        return min(fitting, key=lambda each: (each.fragments[0] != wanted, each.operands[-1].scope != "global"))

    return [multiply if role is IntrinsicRole.MULTIPLY else partner(role) for role in IntrinsicRole]


def _block(name: str, body: Any, regions: Sequence[Any] = (), **buffers: Any) -> Any:
    return s_tir.SBlockRealize([], True, s_tir.SBlock([], list(regions), list(regions), name, body, **buffers))


def _kernel_of(intrinsics: Sequence[Intrinsic]) -> tirx.PrimFunc:
    """One warp runs each implementation once, spliced in as `tensorize` would. It is compiled, and never run."""
    buffers: dict[str, Any] = {}
    steps = []
    for intrinsic in intrinsics:
        implementation = s_tir.TensorIntrin.get(intrinsic.name).impl
        fragments, matches = iter(_FRAGMENTS_OF[intrinsic.role]), []
        for parameter, operand in zip(implementation.params, intrinsic.operands, strict=True):
            name = f"{_FRAGMENTS_OF[intrinsic.role]}_memory" if operand.is_in_memory else next(fragments)
            buffer = buffers.setdefault(name, tirx.decl_buffer(operand.shape, operand.dtype, name, scope=operand.scope))
            region = tirx.BufferRegion(buffer, [tvm.ir.Range(0, extent) for extent in operand.shape])
            matches.append(s_tir.MatchBufferRegion(parameter, region))
        regions = [each.source for each in matches]
        steps.append(_block(intrinsic.name, implementation.body.block.body, regions, match_buffers=matches))
    parameters = [each for each in buffers.values() if each.scope() == "global"]
    warp = _block("warp", tirx.SeqStmt(steps), alloc_buffers=[b for b in buffers.values() if b.scope() != "global"])
    index = tirx.IterVar(None, tirx.Var("index", "int32"), tirx.IterVar.ThreadIndex, "blockIdx.x")
    grid = tirx.For(tirx.Var("block", "int32"), 0, 1, tirx.ForKind.THREAD_BINDING, warp, index)
    return tirx.PrimFunc(parameters, _block("root", grid)).with_attr("s_tir", True)


def _instructions_of(intrinsic: Intrinsic, kernel: Kernel) -> list[Instruction]:
    """Its share of the kernel's Tensor Core instructions."""
    found = [each for each in ptx.parse(kernel.ptx).instructions() if is_operation(each.opcode)]
    loads = [each for each in found if each.opcode.startswith(("wmma.load", "ldmatrix"))]
    stores = [each for each in found if each.opcode.startswith("wmma.store")]
    of_others = stores if intrinsic.reaches_memory else [*loads, *stores]
    return {
        IntrinsicRole.LOAD_A: loads[:1],
        IntrinsicRole.LOAD_B: loads[1:],
        IntrinsicRole.FILL: [],
        IntrinsicRole.MULTIPLY: [each for each in found if each not in of_others],
        IntrinsicRole.STORE: stores,
    }[intrinsic.role]


def _sass_of(intrinsic: Intrinsic, kernel: Kernel) -> dict[str, int] | None:
    """ptxas reorders the loads, so of a load or store only the mnemonic is given, and it is not counted."""
    try:
        opcodes = [each.opcode for each in read_sass(kernel.sass)]
    except UndecidedError:
        return None
    if intrinsic.role is IntrinsicRole.MULTIPLY:
        wanted = (*SASS_MULTIPLIES, "LDSM") if intrinsic.reaches_memory else SASS_MULTIPLIES
        return dict(Counter(each for each in opcodes if each.startswith(wanted)))
    return {each.partition(".")[0]: 1 for each in opcodes if each.startswith(_SASS_OF[intrinsic.role])}


def route_in(kernel: Kernel, intrinsic: Intrinsic) -> Route:
    instructions = _instructions_of(intrinsic, kernel)
    opcodes = dict(Counter(each.opcode for each in instructions))
    cpp = nvvm = None
    if intrinsic.family == "wmma":
        cpp = f"nvcuda::wmma::{intrinsic.calls[0].removeprefix('T.tvm_')}"
        nvvm = nvvm_name(instructions[0], kernel.target) if instructions else None
    for expected in [f"{cpp}("] if cpp else opcodes:
        if expected not in kernel.cuda:
            raise ToolkitError(f"expected the CUDA of {intrinsic.name} to hold {expected}")
    sass = _sass_of(intrinsic, kernel) if instructions else {}
    return Route(intrinsic, kernel.target, cpp, nvvm, opcodes, sass)


def stock_routes(registered: Sequence[Intrinsic]) -> list[Route]:
    """In each family, all five intrinsics around its first multiply, and then one multiply for each further type."""
    multiplies: dict[object, Intrinsic] = {}
    for each in registered:
        if each.role is IntrinsicRole.MULTIPLY:
            multiplies.setdefault((each.family, *(operand.dtype for operand in each.operands)), each)
    routes: list[Route] = []
    for multiply in multiplies.values():
        intrinsics = _partners(multiply, registered)
        # CommonSubexprElim hides from LowerWarpMemory which lane an index belongs to.
        with tvm.transform.PassContext(config={"tirx.disable_cse_tir": True}):
            kernel = Kernel.compile(lower(as_module(_kernel_of(intrinsics)), STOCK_TARGET, "s_tir").cuda, STOCK_TARGET)
        is_first = all(each.intrinsic.family != multiply.family for each in routes)
        routes += [route_in(kernel, each) for each in (intrinsics if is_first else [multiply])]
    return routes


def our_route(plan: Plan) -> Route:
    """That of the multiply, for a plan so small that it is used once."""
    (multiply,) = (each for each in our_intrinsics(plan) if each.role is IntrinsicRole.MULTIPLY)
    return route_in(Kernel.compile(lower(as_module(generate(plan)), plan.target).cuda, plan.target), multiply)
