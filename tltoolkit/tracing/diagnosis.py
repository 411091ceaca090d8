"""Say why a function has no Tensor Core instruction, from the function itself and the table in `isa/`."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, tirx
from tvm.s_tir.dlight.gpu.matmul import check_sm_version

from tltoolkit.compiler.tensorize import variants_for
from tltoolkit.errors import InputError
from tltoolkit.isa.archs import Arch, features_of, parse_arch, targets_with
from tltoolkit.isa.dtypes import INPUT_TYPES, TF32
from tltoolkit.isa.instructions import INSTRUCTIONS, UNTABLED_TYPES, TensorInstruction
from tltoolkit.stages.selection import Plan
from tltoolkit.stages.tensorize_matmuls import main_plan
from tltoolkit.tir.contractions import NO_MATMULS, Contraction, find_contractions
from tltoolkit.tir.ir import collect, op_name
from tltoolkit.tir.tensor_cores import multiplies
from tltoolkit.tracing.record import Cause, Diagnosis, Reason
from tltoolkit.tracing.scheduling import DlightCall, Refusal, Scheduling

# The conditions in dlight's Matmul.apply, which keeps them in local variables.
_DLIGHT_SHORT_SIDE = 64
_DLIGHT_TYPES = {("float16", "float16"), ("float16", "float32"), ("int8", "int32")}
_DLIGHT_OPT_OUT = "dlight.do_not_tensorize"


def diagnose(mod: tvm.IRModule, target: str, scheduling: Scheduling) -> Diagnosis:
    """What keeps each function of a module off the Tensor Cores. The most specific reasons come first."""
    for refusal in (each for each in scheduling.refusals if each.mod.same_as(mod)):
        return Diagnosis(tuple(_explain_refusal(refusal)))  # the schedule is half made, so nothing else in it counts
    reasons: list[Reason] = []
    suggestions = []
    functions = {str(name.name_hint): func for name, func in mod.functions.items() if isinstance(func, tirx.PrimFunc)}
    for name, func in sorted(functions.items()):
        found = _diagnose_function(func, target, scheduling.dlight_calls)
        prefix = f"In {name}: " if len(functions) > 1 else ""
        reasons += [Reason(each.kind, prefix + each.message) for each in found.reasons]
        suggestions += [prefix + found.suggestion] if found.suggestion else []
    if not multiplies(mod):
        # The file may have caught a refusal, and carried on without.
        reasons[:0] = [reason for refusal in scheduling.refusals for reason in _explain_refusal(refusal)]
        reasons = reasons or _why_no_matmul(functions.values(), scheduling.dlight_calls)
    return Diagnosis(tuple(dict.fromkeys(reasons)), "\n".join(suggestions) or None)


def _why_no_matmul(functions: Iterable[Any], dlight_calls: list[DlightCall]) -> list[Reason]:
    plain = [call.before if (call := _made_by(func, dlight_calls)) else func for func in functions]
    messages = [
        f"{each.total} += {each.a.name} * {each.b.name} is {NO_MATMULS[each.matrices]}. Tensor Cores multiply two "
        "matrices, each with an index of the result that the other lacks."
        for func in plain
        for each in find_contractions(func)
    ]
    nothing = "No statement sums products of two buffers over a shared index, and Tensor Cores do nothing else."
    return [Reason(Cause.NO_MATMUL, message) for message in messages or [nothing]]


def _made_by(func: Any, dlight_calls: list[DlightCall]) -> DlightCall | None:
    """dlight pads and reindexes, so the function that it was given is the one to talk about."""
    return next((each for each in dlight_calls if _same_body(each.after, func)), None)


def _diagnose_function(func: Any, target: str, dlight_calls: list[DlightCall]) -> Diagnosis:
    if multiplies(func):
        return Diagnosis(tuple(_missing_on(func, target)))
    arch = parse_arch(target)
    reasons: list[Reason] = []
    call = _made_by(func, dlight_calls)
    plain = call.before if call else func
    remedy = _remedy(plain, target)
    is_taken, has_instruction = isinstance(remedy, Plan), False
    matmuls = [each for each in find_contractions(plain) if each.matrices not in NO_MATMULS]
    for each in matmuls:
        if call:
            reasons += _why_dlight_declined(call, each)
        elif func.attrs.get("tirx.is_scheduled") and check_sm_version(target) < 0:
            reasons.append(Reason(Cause.DLIGHT, f"If dlight made this schedule: {_dlight_misreads(target)}"))
        # Where no instruction has the function's own types, `tensorize` may still find wider ones that hold them.
        if not is_taken and (obstacles := list(_no_instruction(each, arch))):
            reasons += obstacles
        else:
            has_instruction = True
            reasons += [_never_tensorized(str(each)), *_misfits(each, arch, is_taken)]
    if is_taken and not matmuls:  # as with a single row, whose index TVM writes as 0
        reasons.append(_never_tensorized("The sum"))
    what = "the function that dlight was given" if call else "it"
    return Diagnosis(tuple(reasons), _suggest(remedy, target, what) if is_taken or has_instruction else None)


def _never_tensorized(what: str) -> Reason:
    message = f"{what} is still scalar arithmetic: no tensorize replaced it, and no lowering pass does."
    return Reason(Cause.NEVER_TENSORIZED, message)


def _same_body(left: Any, right: Any) -> bool:
    return bool(left.body.same_as(right.body) or tvm_ffi.structural_equal(left.body, right.body, map_free_vars=True))


def _remedy(func: Any, target: str) -> Plan | InputError:
    try:
        return main_plan(variants_for(func, target))
    except InputError as error:
        return error


def _suggest(remedy: Plan | InputError, target: str, what: str) -> str:
    if isinstance(remedy, InputError):
        return f"tltoolkit.tensorize refuses {what}, because {remedy}."
    truncated = " That truncates the factors to tf32." if remedy.gemm.dtype == TF32 else ""
    return f'tltoolkit.tensorize(func, "{target}") schedules {what} onto {remedy.opcode}.{truncated}'


def _instructions(each: Contraction) -> list[TensorInstruction]:
    return [known for known in INSTRUCTIONS if (known.dtype.storage, known.acc.storage) == (each.a.dtype, each.acc)]


def _no_instruction(each: Contraction, arch: Arch) -> Iterator[Reason]:
    a, b = each.a, each.b
    accumulators = dict.fromkeys(known.acc.storage for known in INSTRUCTIONS if known.dtype.storage == a.dtype)
    needs = {UNTABLED_TYPES[a.dtype]} if a.dtype in UNTABLED_TYPES else {known.needs for known in _instructions(each)}
    # The signed and unsigned integers of one width mix, and so do the two fp8 types.
    if len({re.sub(r"^u|_e\dm\d.*", "", factor.dtype) for factor in (a, b)}) > 1:
        message = f"{a.name} is {a.dtype} and {b.name} is {b.dtype}. No instruction mixes them; convert one first."
        yield Reason(Cause.TYPE, message)
    elif not needs and accumulators:
        sums = " or ".join(accumulators)
        yield Reason(Cause.TYPE, f"No instruction sums {a.dtype} in {each.acc}, as {each.total} does; sum in {sums}.")
    elif not needs:
        known = ", ".join(dtype.storage for dtype in INPUT_TYPES)
        yield Reason(Cause.TYPE, f"No instruction multiplies {a.dtype}, the type of {a.name}; use one of {known}.")
    elif not any(map(arch.has, needs)):
        as_tf32 = ", as tf32" if a.dtype == TF32.storage else ""
        able = targets_with(*needs)
        message = f"{a.name} is {a.dtype}, which Tensor Cores multiply on {able}{as_tf32}, and not on {arch}."
        yield Reason(Cause.ARCHITECTURE, message)


def _misfits(each: Contraction, arch: Arch, is_taken: bool) -> Iterator[Reason]:
    """What would stop TVM's `Schedule.tensorize`, though the hardware has an instruction."""
    usable = [known for known in _instructions(each) if known.exists_on(arch)]

    def ragged(known: TensorInstruction) -> list[str]:
        sides = zip(each.sides.items(), known.tile, strict=True)
        return [f"{side} = {size}" for (side, size), unit in sides if size and size % unit]

    if usable and ragged(nearest := min(usable, key=lambda known: len(ragged(known)))):
        yield Reason(
            Cause.SHAPE,
            f"No instruction's tile divides {' and '.join(ragged(nearest))}; the nearest is {nearest.path} "
            f"{nearest.shape_name}. The loops need padding.",
        )
    needs_k_major = bool(usable) and not any(known.transposes for known in usable)
    for factor in (each.a, each.b):
        if factor.mixed_index:
            problem, need = f"is indexed by `{factor.mixed_index}`, so it is not a matrix in memory", "gathered"
        elif factor.contiguous is None:
            problem, need = "is read with a stride on every side, and fragments load whole rows", "copied densely"
        elif needs_k_major and factor.contiguous != "K":
            problem = f"has {factor.contiguous} contiguous, and every {factor.dtype} instruction needs K"
            need = "transposed"
        else:
            continue
        ours = ", which tltoolkit.tensorize does in the kernel" if is_taken else ""
        yield Reason(Cause.LAYOUT, f"{factor.name} {problem}. Its tiles must be {need}{ours}.")


def _dlight_misreads(arch: str) -> str:
    return (
        f"dlight reads the target's arch as a number, and takes {arch!r} for {check_sm_version(arch)}, so it silently "
        f"skips Tensor Cores. Schedule under {arch.rstrip('af')}; you can still build for {arch}."
    )


def _why_dlight_declined(call: DlightCall, each: Contraction) -> Iterator[Reason]:
    if call.arch and check_sm_version(call.arch) < 0:
        yield Reason(Cause.DLIGHT, _dlight_misreads(call.arch))
    elif not features_of(call.arch):
        yield Reason(Cause.DLIGHT, f"dlight scheduled for arch {call.arch!r}, which has no Tensor Cores.")
    if short := [f"{side} = {size}" for side, size in each.sides.items() if size and size <= _DLIGHT_SHORT_SIDE]:
        limit = f"dlight tensorizes only if every side is over {_DLIGHT_SHORT_SIDE}"
        yield Reason(Cause.DLIGHT, f"{limit}, and here {', '.join(short)}.")
    if (each.a.dtype, each.acc) not in _DLIGHT_TYPES:
        limit = "dlight tensorizes only float16, and int8 into int32, which TVM then cannot lower"
        yield Reason(Cause.DLIGHT, f"{limit}; this is {each.a.dtype} into {each.acc}.")
    if call.before.attrs and _DLIGHT_OPT_OUT in call.before.attrs:
        yield Reason(Cause.DLIGHT, f"The function has the attribute {_DLIGHT_OPT_OUT}.")


def _explain_refusal(refusal: Refusal) -> list[Reason]:
    """Compare what `Schedule.tensorize` was given with the intrinsic's description."""
    description = s_tir.TensorIntrin.get(refusal.intrinsic).desc.body
    found = [
        Reason(kind, f"tensorize with {refusal.intrinsic} failed: {what} {ours}, and the intrinsic needs {theirs}.")
        for (kind, what, ours), (_, _, theirs) in zip(_traits(refusal.stmt), _traits(description), strict=False)
        if ours != theirs
    ]
    message = f"tensorize with {refusal.intrinsic} failed: {mismatch_in(refusal)}"
    return found or [Reason(Cause.LAYOUT, message)]


def mismatch_in(refusal: Refusal) -> str:
    """TVM's own words, without the listings around them."""
    text = str(refusal.error).rpartition("Error message:")[2]
    lines = [line.strip() for line in text.split("\n") if line.strip() and not line.startswith((" ", "#", "@", "def "))]
    return " ".join(lines)[:400]


def _traits(stmt: Any) -> Iterator[tuple[Cause, str, str]]:
    """What has to be equal on both sides, always in the same order. Copies and fills have only the first few."""
    extents = [str(loop.extent) for loop in reversed(collect(stmt, tirx.For)) if str(loop.extent) != "1"]
    yield Cause.SHAPE, "the loops are", "x".join(extents) or "absent"
    blocks = collect(stmt, s_tir.SBlock)
    yield Cause.LAYOUT, "the block has", "an init" if any(each.init is not None for each in blocks) else "no init"
    stores, contractions = collect(stmt, tirx.BufferStore), find_contractions(stmt)
    for buffer in [store.buffer for store in stores[-1:]]:
        yield Cause.TYPE, f"{buffer.name} is", str(buffer.dtype)
        yield Cause.LAYOUT, f"{buffer.name} is in scope", str(buffer.scope())
    for factor in (factor for each in contractions[:1] for factor in (each.a, each.b)):
        yield Cause.TYPE, f"{factor.name} is", factor.dtype
        yield Cause.LAYOUT, f"{factor.name} is in scope", factor.scope
        yield Cause.LAYOUT, f"{factor.name} has", f"{factor.contiguous or 'no side'} contiguous"


def _missing_on(func: Any, target: str) -> list[Reason]:
    """The multiplies of a tensorized function that the target does not have."""
    arch, reasons = parse_arch(target), []
    for name, candidates in _known_instructions(func):
        if candidates and not any(each.exists_on(arch) for each in candidates):
            needed = targets_with(*(each.needs for each in candidates))
            reasons.append(Reason(Cause.ARCHITECTURE, f"{name} needs {needed}, and the target is {target}."))
    return list(dict.fromkeys(reasons))


def _known_instructions(func: Any) -> Iterator[tuple[str, list[TensorInstruction]]]:
    """Each multiply, with the entries of the table that it may be."""
    for opcode in dict.fromkeys(multiplies(func)):
        parts = opcode.split(".")
        same_shape = [each for each in INSTRUCTIONS if each.path == parts[0] and each.shape_name in parts]
        yield opcode, [each for each in same_shape if set(each.opcode().split(".")[-3:]) <= set(parts)]
    for call in collect(func, tvm.ir.Call):
        if op_name(call) == "ptx_legacy.mma":
            shape, dtype = call.args[0].value, call.args[3].value
            fitting = [each for each in INSTRUCTIONS if dtype in (each.dtype.name, *each.dtype.aliases)]
            yield (
                f"mma {shape} on {dtype}",
                [each for each in fitting if (each.path, each.shape_name) == ("mma", shape)],
            )
    buffers = [region.source for block in collect(func, s_tir.SBlock) for region in block.reads]
    for dtype in dict.fromkeys(str(each.dtype) for each in buffers if each.scope() == "wmma.matrix_a"):
        yield f"wmma on {dtype}", [each for each in INSTRUCTIONS if (each.path, each.dtype.storage) == ("wmma", dtype)]
