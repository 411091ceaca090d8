"""Moves, comparisons and selections."""

from tltoolkit.ptx.layout import type_bits, types_in, vector_length
from tltoolkit.ptx.linking import Op
from tltoolkit.sim.coder import Coder, elements, result_pair
from tltoolkit.sim.faults import Unsupported, malformed
from tltoolkit.sim.floats import number, scalar_of, widened
from tltoolkit.sim.rows import Rows
from tltoolkit.sim.table import instruction, last_type, one_of
from tltoolkit.sim.types import BITS, FLOATS, HALVES, IN_MEMORY, INTEGERS, core_type, is_float, unsigned

_UNSIGNED = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_MIRRORED = {"gt": "lt", "ge": "le"}
_NEGATIONS = {"equ": "ne", "neu": "eq", "ltu": "ge", "leu": "gt", "gtu": "le", "geu": "lt", "num": "nan"}
_TESTS = " ".join(["eq ne lt le nan", *_MIRRORED, *_UNSIGNED, *_NEGATIONS])
_LOGIC = "and or xor"
_VALUES = f"{BITS} {INTEGERS} {FLOATS}"


@instruction("mov", "v2 v4", types=f"pred {IN_MEMORY}", operands=2)
def move(code: Coder, op: Op) -> None:
    (target, source), name, count = op.operands, last_type(op), vector_length(op)
    if count > 1:
        for each, value in zip(elements(target, count), elements(source, count), strict=True):
            code.write(each, code.raw(value, name))
    elif isinstance(source, list):
        code.write(target, code.vector(source, _part(name, len(source)), len(source)))
    elif isinstance(target, list):
        code.write_vector(target, code.raw(source, name), _part(name, len(target)), len(target))
    else:
        code.write(target, code.raw(source, name))


def _part(name: str, count: int) -> str:
    if count not in (1, 2, 4) or type_bits(name) < 8 * count:
        raise malformed(f"a .{name} has no {count} parts")
    return f"b{type_bits(name) // count}"


@instruction("selp", types=_VALUES, operands=4)
def select(code: Coder, op: Op) -> None:
    a, b = (code.raw(each, last_type(op)) for each in op.operands[1:3])
    code.write(op.operands[0], code.select(code.raw(op.operands[3], "pred"), a, b))


@instruction("slct", "ftz", types=(_VALUES, "s32 f32"), operands=4)
def select_by_sign(code: Coder, op: Op) -> None:
    name, tested = types_in(op.modifiers)
    a, b = (code.raw(each, name) for each in op.operands[1:3])
    (c,) = widened(code, op.operands[3], tested, flushes="ftz" in op.has)
    code.write(op.operands[0], code.select(code.compute(f"le.{tested}", 0, c), a, b))


def _holds(code: Coder, test: str, name: str, a: Rows, b: Rows) -> Rows:
    if test in _NEGATIONS:
        return code.negated(_holds(code, _NEGATIONS[test], name, a, b))
    if test in _UNSIGNED:
        return _holds(code, _UNSIGNED[test], name, a, b)
    if test in _MIRRORED:
        return _holds(code, _MIRRORED[test], name, b, a)
    if is_float(name) or test in ("lt", "le"):
        return code.compute(f"{test}.{core_type(name)}", a, b)
    if test == "nan":
        raise Unsupported(f"a test for NaN on .{name}")
    return code.compute(f"{test}.{unsigned(name)}", a, b)


def _outcomes(code: Coder, op: Op, wants_opposite: bool) -> list[Rows]:
    """Of the two halves of a pair, or of the test and maybe its opposite."""
    name, test, logic = last_type(op), one_of(op, _TESTS), one_of(op, _LOGIC, "")
    if len(op.operands) != 3 + bool(logic):
        raise malformed(f"it has {len(op.operands)}")
    lefts, rights = (
        widened(code, each, name, flushes="ftz" in op.has) if is_float(name) else [code.read(each, name)]
        for each in op.operands[1:3]
    )
    outcomes = [_holds(code, test, name, a, b) for a, b in zip(lefts, rights, strict=True)]
    if wants_opposite and len(outcomes) == 1:
        outcomes.append(code.negated(outcomes[0]))
    return [code.bitwise(logic, each, code.raw(op.operands[3], "pred")) for each in outcomes] if logic else outcomes


@instruction("setp", f"{_TESTS} {_LOGIC} ftz", types=_VALUES, operands=(3, 4))
def compare(code: Coder, op: Op) -> None:
    targets = result_pair(op.operands[0])
    for target, outcome in zip(targets, _outcomes(code, op, targets[1] != "_"), strict=False):
        code.write(target, outcome)


@instruction("set", f"{_TESTS} {_LOGIC} ftz", types=(f"s16 u16 s32 u32 f32 {HALVES}", _VALUES), operands=(3, 4))
def compare_to_value(code: Coder, op: Op) -> None:
    name, outcomes = types_in(op.modifiers)[0], _outcomes(code, op, wants_opposite=False)
    true = number(code, 1.0, scalar_of(name)) if is_float(name) else code.constant(-1)
    values = [code.select(each, true, code.constant(0)) for each in outcomes]
    code.write(op.operands[0], code.joined(values, 32 // len(values)))
