"""Checks of what the ISA requires of an instruction's operands. Each reports once, and the run goes on."""

from tltoolkit.findings import Rule
from tltoolkit.findings.reports import Report
from tltoolkit.ptx.linking import Op
from tltoolkit.sim.addresses import GENERIC, WINDOWS, generic_offset
from tltoolkit.sim.coder import Coder, Reaction, Value
from tltoolkit.sim.rows import Rows
from tltoolkit.sim.scene import Reached

_WINDOW_SHIFT = 28


def _reporting(rule: Rule, what: str, fix: str) -> Reaction:
    def report(reached: Reached) -> None:
        signed = [(each + 2**31) % 2**32 - 2**31 for each in reached.values]
        reached.scene.log.add(rule, Report(reached.op, None, f"{reached.who} {what.format(*signed)}", fix))

    return report


def forbid(code: Coder, condition: Value, what: str, fix: str, *values: Value, rule: Rule = Rule.UNDEFINED) -> None:
    """`what` follows the thread's name in the message, and has a `{}` for each of `values`."""
    code.hand_over("report_if", _reporting(rule, what, fix), condition, *values)


def require_uniform(code: Coder, value: Rows, name: str, fix: str, warps: int = 1) -> None:
    """The threads of a warp, or of a warpgroup, must all give the same value."""
    what = f"gives another {name} than the first thread of its {'warp' if warps == 1 else 'warpgroup'}"
    code.hand_over("report_unequal", _reporting(Rule.UNDEFINED, what, fix), value, numbers=[warps])


def require_aligned(code: Coder, address: Rows, unit_bytes: int, fix: str) -> None:
    """A host array that is mapped in place may be less aligned than a GPU's would be. That is not reported."""

    def report(reached: Reached) -> None:
        low, high = reached.values
        buffer = reached.scene.memory.nearest(high << 32 | low)
        if buffer is None or buffer.address % unit_bytes == 0:
            message = f"{reached.who} has an address that is {low % unit_bytes} bytes over a multiple of {unit_bytes}"
            reached.scene.log.add(Rule.MISALIGNED, Report(reached.op, None, message, fix))

    code.hand_over("report_if", report, code.compute("and.u32", address[:1], unit_bytes - 1), address)


def require_shared(code: Coder, address: Rows, space: str, is_used: Value = 1) -> None:
    """For an instruction that takes a generic address, and works only on shared memory."""
    if space == "generic":
        window = code.compute("shr.u64", summed(code, address), _WINDOW_SHIFT)
        is_elsewhere = code.compute("ne.u64", window, code.constant(generic_offset("shared") >> _WINDOW_SHIFT, 2))
        what, fix = "needs an address in shared memory, and has another", "keep the data in a __shared__ array"
        forbid(code, code.compute("and.u32", is_elsewhere, is_used), what, fix, rule=Rule.ADDRESS_SPACE)


def forbid_spaces(code: Coder, address: Rows, space: str, first: str, verb: str) -> None:
    """For a generic access that may not reach the windows from `first` up to constant memory."""
    if space == "generic":
        within = code.compute("sub.u64", address[:2], code.constant(GENERIC + WINDOWS[first], 2))
        is_inside = code.compute("lt.u64", within, code.constant(WINDOWS["code"] - WINDOWS[first], 2))
        *others, last = (name for name, start in WINDOWS.items() if WINDOWS[first] <= start < WINDOWS["code"])
        fix = f"keep the variable in global{' or shared' * (first != 'shared')} memory"
        forbid(code, is_inside, f"{verb} {', '.join(others)} or {last} memory", fix, rule=Rule.ADDRESS_SPACE)


def require_distinct_results(code: Coder, op: Op) -> None:
    names = [each for each in op.writes if each != "_"]
    if len(set(names)) < len(names):
        forbid(code, 1, "has one register twice among its results", "give each result its own register, or `_`")


def summed(code: Coder, address: Rows) -> Rows:
    """The three rows of an address as one 64-bit value."""
    return code.compute("add.u64", address[:2], code.resized(address[2:], 2, is_signed=True))
