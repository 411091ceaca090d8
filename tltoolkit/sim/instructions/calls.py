"""Calls, `printf` and device asserts. Linking has put the body of every other call in its place."""

from tltoolkit.findings import Rule
from tltoolkit.ptx.layout import type_bits
from tltoolkit.ptx.linking import Op
from tltoolkit.ptx.operands import Address, Operand, Symbol
from tltoolkit.sim.addresses import GENERIC
from tltoolkit.sim.coder import Coder, elements
from tltoolkit.sim.faults import Fault, TooDeep, Unsupported
from tltoolkit.sim.instructions.loads import load_bytes
from tltoolkit.sim.printing import format_text, read_string
from tltoolkit.sim.rows import Rows
from tltoolkit.sim.scene import Reached
from tltoolkit.sim.table import ANY_NUMBER, instruction

_ASSERTS = {"__assertfail": 5, "__assert_fail": 4}
"""With the number of their arguments, which start with the condition, the file, the line and the function."""


@instruction("dispatch", operands=ANY_NUMBER[1:])
def call_by_pointer(code: Coder, op: Op) -> None:
    if not op.targets:
        raise Unsupported("this instruction")
    pointer = code.raw(op.operands[0], "u32")
    for function, target in zip(op.operands[1:], op.targets, strict=False):
        code.do("branch_if", code.compute("eq.u32", pointer, code.raw(function, "u32")), numbers=[target])
    code.do("branch", numbers=op.targets[-1:])


@instruction("call", "uni", operands=3)
def call(code: Coder, op: Op) -> None:
    def deepen(_: Reached) -> None:
        raise TooDeep(op)

    results, callee, arguments = op.operands
    if isinstance(callee, Symbol):
        code.stop_if(1, deepen)
    elif callee == "vprintf":
        text, values = (_argument(code, each, "b64") for each in elements(arguments, 2))
        places = (
            [code.raw(each, "b64") for each in results if isinstance(each, Symbol)] if isinstance(results, list) else []
        )
        code.hand_over("call_out", _print, text, values, *places[:1])
    elif isinstance(callee, str) and callee in _ASSERTS:
        types = zip(elements(arguments, _ASSERTS[callee]), ("b64", "b64", "b32", "b64"), strict=False)
        code.stop_if(1, _fail, *(code.resized(_argument(code, *each), 2) for each in types))
    else:
        raise Unsupported(f"a call of {callee}, which has no body here")


def _argument(code: Coder, operand: Operand, type_name: str) -> Rows:
    if not isinstance(operand, Symbol) or operand.variable is None or operand.variable.space != "param":
        return code.raw(operand, type_name)
    return load_bytes(code, code.address(Address(operand), "param"), "param", type_bits(type_name) // 8)


def _wide_values(reached: Reached) -> list[int]:
    return [high << 32 | low for low, high in zip(reached.values[::2], reached.values[1::2], strict=True)]


def _print(reached: Reached) -> None:
    """It returns how many arguments it used."""
    text, values, *result = _wide_values(reached)
    printed, used = format_text(reached, text, values)
    reached.scene.print(printed)
    for place in result:
        if len(room := reached.bytes_at(GENERIC + place)) >= 4 and place >> 32 == 0:
            room[:4] = used.to_bytes(4, "little", signed=True)


def _fail(reached: Reached) -> None:
    condition, file, line, function = _wide_values(reached)
    said, path, where = (read_string(reached, each) if each else "" for each in (condition, file, function))
    who = reached.scene.threads.name(reached.thread)
    raise Fault(
        Rule.ASSERTION,
        reached.op,
        f"{who} fails the assertion `{said}` at {path}:{line}" + f", in {where}" * bool(where),
    )
