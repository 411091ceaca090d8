"""The table from tensor intrinsics to SASS, and the full lists of intrinsics."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from tltoolkit.isa.instructions import TensorPath
from tltoolkit.mre.cases import Case, expand
from tltoolkit.site import markup
from tltoolkit.site.intrinsic_records import Intrinsic, IntrinsicOperand, IntrinsicRole, Route
from tltoolkit.site.wide_tables import wide_table

OUR_BUILDS = [
    *expand(["89"], ["16"], path="wmma"),
    *expand(["70", "75", "89"], ["16"], path="mma"),
    *expand(["90"], ["16"], path="wgmma"),
]
_STOCK_FAMILIES = {
    "wmma": (
        "TVM's WMMA",
        "Fragments have the scopes `wmma.*`, and become `nvcuda::wmma::fragment` objects. "
        "A matrix in memory is row-major, or column-major with `_trans`.",
    ),
    "warp": (
        "TVM's mma.sync in `warp` scope",
        "A fragment is a buffer with one row for each of the 32 lanes. Each multiply covers 16x16 of C, "
        "with two instructions. A and B are row-major, unless `_trans_a` or `_trans_b` says otherwise.",
    ),
    "m16n8k8": (
        "TVM's mma.sync in `m16n8k8.*` scopes",
        "A fragment keeps the shape of its matrix until a pass shrinks it to one thread's "
        "share. A and B are row-major, and the store is a placeholder that copies element by element.",
    ),
}
_OUR_FAMILIES = {
    TensorPath.WMMA: "Its loads, fill and store use the same calls as TVM's.",
    TensorPath.MMA: "One intrinsic loads and multiplies, with each architecture's own shape.",
    TensorPath.WGMMA: "A and B stay in shared memory, cut along K into core matrices. 128 threads share C.",
}


@dataclass(frozen=True)
class Findings:
    intrinsics: list[Intrinsic]
    routes: list[Route]


def _codes(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _operand(operand: IntrinsicOperand) -> str:
    return f"{'x'.join(map(str, operand.shape))} {operand.dtype} in `{operand.scope}`"


def _operands(intrinsic: Intrinsic) -> list[str]:
    if intrinsic.role is IntrinsicRole.MULTIPLY:
        return [f"{matrix}: {_operand(each)}" for matrix, each in zip("ABC", intrinsic.operands, strict=True)]
    in_memory = [each for each in intrinsic.operands if each.is_in_memory]
    if not in_memory:
        return [_operand(intrinsic.fragments[0])]
    source, target = (*intrinsic.fragments, *in_memory)[:: 1 if intrinsic.role is IntrinsicRole.STORE else -1]
    return [f"from {_operand(source)}", f"to {_operand(target)}"]


def _counted(opcodes: Mapping[str, int]) -> str:
    return "<br>".join(f"{count}&nbsp;x `{name}`" if count > 1 else f"`{name}`" for name, count in opcodes.items())


def _row(route: Route, remark: str = "") -> tuple[str, str, str, str]:
    intrinsic = route.intrinsic
    details = "<br>".join(filter(None, [*_operands(intrinsic), remark]))
    printed = f"`{route.cpp}`" if route.cpp else "inline PTX" if route.ptx else "ordinary C++"
    sass = "not disassembled" if route.sass is None else _counted(route.sass)
    return (
        f"**{intrinsic.role[0].upper()}{intrinsic.role[1:]}** `{intrinsic.name}`<br><small>{details}</small>",
        _codes(intrinsic.calls) or "plain stores",
        f"{printed}<br>NVVM: `{route.nvvm}`" if route.nvvm else printed,
        f"{_counted(route.ptx)}<br>SASS: {sass}" if route.ptx else "ordinary instructions",
    )


def _other_layouts(multiply: Intrinsic, registered: Sequence[Intrinsic]) -> str:
    prefix = f"{multiply.name}_"
    endings = [each.name.removeprefix(multiply.name) for each in registered if each.name.startswith(prefix)]
    return f"Also with {_codes(endings)}" if endings and multiply.role is IntrinsicRole.MULTIPLY else ""


def _our_types(case: Case) -> str:
    cases = expand([str(case.arch)], ["16"], ["all"], path=case.path)
    return f"Input types on {case.arch}: {', '.join(str(each.gemm.dtype) for each in cases if not each.obstacle)}"


def mapping_table(found: Mapping[Case | None, Findings]) -> str:
    stock, groups = found[None], dict[str, list[tuple[str, ...]]]()
    for route in sorted(stock.routes, key=lambda each: list(_STOCK_FAMILIES).index(each.intrinsic.family)):
        title, about = _STOCK_FAMILIES[route.intrinsic.family]
        row = _row(route, _other_layouts(route.intrinsic, stock.intrinsics))
        groups.setdefault(f"**{title}.** {about}", []).append(row)
    for case in OUR_BUILDS:
        title = f"**Ours for [{case.path}](/stages/tensorize_{case.path}.md).** {_OUR_FAMILIES[case.path]}"
        groups.setdefault(title, []).extend(_row(route, _our_types(case)) for route in found[case].routes)
    header = ("Tensor intrinsic, with its operands' shapes, types and scopes", "TIR call", "CUDA C++", "PTX and SASS")
    return markup.paragraphs(
        "Each row follows one tensor intrinsic to machine code, and comes from compiling a kernel that uses it once. "
        f"TVM's intrinsics were compiled for {stock.routes[0].target}, those in `warp` scope with "
        "`tirx.disable_cse_tir` set. An NVVM name is that of the LLVM intrinsic "
        "which compiles to the very same PTX instruction. In a PTX opcode, `.row` and `.col` give the layouts of A and "
        "then B, and the types are those of the result, A, B and the running sum. "
        "For f16 inputs, `wmma` omits the middle two, and `wgmma` always omits the last.",
        wide_table("mapping", header, groups),
    )


def _listing(title: str, intrinsics: Iterable[Intrinsic]) -> str:
    rows = [
        (f"`{each.name}`", "<br>".join(_operands(each)), _codes(each.calls) or "plain stores") for each in intrinsics
    ]
    table = wide_table("intrinsics", ("Tensor intrinsic", "Operands", "TIR call"), {"": rows})
    return markup.nested(f'??? abstract "{title}: {len(rows)} intrinsics"', table)


def all_intrinsics(found: Mapping[Case | None, Findings]) -> str:
    stock = (
        _listing(title, (each for each in found[None].intrinsics if each.family == family))
        for family, (title, _) in _STOCK_FAMILIES.items()
    )
    ours = dict.fromkeys(each for case in OUR_BUILDS for each in found[case].intrinsics)
    return markup.paragraphs(*stock, _listing("Ours, for f16 at 16x16x16", ours))
