"""Hold a built kernel against what selection promised."""

from collections.abc import Sequence

from tltoolkit import ptx
from tltoolkit.evidence import folder
from tltoolkit.evidence.launch import LaunchPlan
from tltoolkit.evidence.record import Check, Line, Verdict
from tltoolkit.findings import Finding
from tltoolkit.hazards import RULES, find_hazards
from tltoolkit.isa.instructions import SASS_MULTIPLIES, TensorPath
from tltoolkit.stages.selection import Plan
from tltoolkit.toolchain.nvdisasm import SassInstruction, read_sass

_MOST_LINES = 8


def _lines(file: str, instructions: Sequence[ptx.Instruction | SassInstruction]) -> tuple[Line, ...]:
    return tuple(Line(file, each.line, each.text) for each in instructions[:_MOST_LINES])


def _present(name: str, module: ptx.Module, pattern: str) -> Check:
    found = ptx.find(module, pattern)
    return Check.of(
        name, bool(found), f"{len(found)} x {pattern}" if found else f"no {pattern}", _lines(folder.PTX, found)
    )


def check_ptx(plan: Plan, module: ptx.Module) -> list[Check]:
    # Equality, not a pattern: `row.col` and `col.row` have the same parts.
    multiplies = ptx.find(module, plan.path.opcode)
    wrong = [each for each in multiplies if each.opcode != plan.opcode]
    if wrong or not multiplies:
        detail = f"expected {plan.opcode}, found {wrong[0].opcode if wrong else 'none'}"
    else:
        detail = f"{len(multiplies)} x {plan.opcode}"
    checks = [Check.of("instruction", bool(multiplies) and not wrong, detail, _lines(folder.PTX, wrong or multiplies))]

    if plan.instruction.uses_ldmatrix:
        checks.append(_present("ldmatrix", module, "ldmatrix"))
    if plan.kernel == "pipelined":
        checks.append(_present("tma", module, "cp.async.bulk.tensor"))
    if plan.writes_before_async_access:
        checks.append(_present("proxy-fence", module, "fence.proxy.async"))

    in_memory = ptx.find(module, "ld.local", "st.local")
    detail = "an array lives in local memory" if in_memory else "accumulators and fragments are in registers"
    checks.append(Check.of("registers", not in_memory, detail, _lines(folder.PTX, in_memory)))

    others = [path for path in TensorPath if path is not plan.path]
    strays = ptx.find(module, *others)
    detail = f"found {strays[0].opcode}" if strays else f"no {' and no '.join(others)}"
    return [*checks, Check.of("other-paths", not strays, detail, _lines(folder.PTX, strays))]


def lines_of(findings: Sequence[Finding]) -> tuple[Line, ...]:
    return tuple(Line(folder.PTX, site.line, site.text) for each in findings for site in each.sites)[:_MOST_LINES]


def check_hazards(module: ptx.Module, launch_plan: LaunchPlan) -> Check:
    """Our own kernels may not even get a warning."""
    found = find_hazards(module, {each.kernel: each.block for each in launch_plan.launches})
    detail = "; ".join(f"{each.rule}: {each.message}" for each in found) or f"none of {len(RULES)} rules finds a fault"
    return Check.of("hazards", not found, detail, lines_of(found))


def check_sass(plan: Plan, listing: str) -> Check:
    expected = plan.instruction.sass(plan.arch)
    multiplies = [each for each in read_sass(listing) if each.mnemonic in SASS_MULTIPLIES]
    wrong = [each for each in multiplies if each.mnemonic != expected]
    if wrong or not multiplies:
        detail = f"expected {expected}, found {wrong[0].opcode if wrong else 'no Tensor Core instruction'}"
        return Check("sass", Verdict.FAILED, detail, _lines(folder.SASS, wrong))
    return Check("sass", Verdict.PASSED, f"{len(multiplies)} x {multiplies[0].opcode}", _lines(folder.SASS, multiplies))


def check_resources(plan: Plan, resources: dict[str, int], ptxas_notes: Sequence[str]) -> list[Check]:
    shared, limit = resources["shared_bytes"], plan.arch.block_shared_bytes
    checks = [Check.of("shared-memory", shared <= limit, f"{shared} of {limit} bytes")]
    # Elsewhere ptxas may trade a few spills for occupancy, so they are recorded and fail nothing.
    if plan.kernel == "pipelined":
        spilled = resources["spill_store_bytes"]
        if spilled and plan.gemm.epilogue:
            why = "which costs time but fails nothing, as the tuner can only estimate an epilogue's registers"
            checks.append(Check("spills", Verdict.SKIPPED, f"{spilled} bytes spilled, {why}"))
        else:
            checks.append(Check.of("spills", not spilled, f"{spilled} bytes spilled"))
    if plan.path is TensorPath.WGMMA:
        serialised = [note for note in ptxas_notes if "wgmma" in note or "setmaxnreg" in note]
        checks.append(Check.of("asynchrony", not serialised, "; ".join(serialised) or "ptxas left wgmma asynchronous"))
    return checks
