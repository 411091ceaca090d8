"""The one table of the instructions that the executor runs. Each family of them fills in its rows."""

import re
from collections.abc import Callable, Container
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from tltoolkit.ptx.layout import type_bits, types_in
from tltoolkit.ptx.linking import Op
from tltoolkit.sim.faults import Unsupported, malformed

if TYPE_CHECKING:
    from tltoolkit.sim.coder import Coder

Builder = Callable[["Coder", Op], None]
"""Writes the flat operations of one instruction. It may rely on all that its row says."""


class Row(NamedTuple):
    opcode: str
    """The mnemonic, and the modifiers that an instruction must have to be this one."""
    modifiers: str
    """The others that it may have, besides types. `*` stands for any text."""
    types: tuple[str, ...] | None
    """For each type that the opcode names, those that it may be. None leaves them to the builder."""
    operands: Container[int]
    """How many it may have."""
    build: Builder

    def takes(self, types: tuple[str, ...]) -> bool:
        return self.types is None or (
            len(types) == len(self.types) and all(map(list.__contains__, map(str.split, self.types), types))
        )


TABLE: dict[str, list[Row]] = {}
ANY_NUMBER = range(2**31)


def instruction(
    opcodes: str,
    modifiers: str = "",
    *,
    types: str | tuple[str, ...] | None = (),
    operands: int | Container[int],
) -> Callable[[Builder], Builder]:
    def register(build: Builder) -> Builder:
        slots = (types,) if isinstance(types, str) else types
        counts = (operands,) if isinstance(operands, int) else operands
        for opcode in opcodes.split():
            TABLE.setdefault(opcode.partition(".")[0], []).append(Row(opcode, modifiers, slots, counts, build))
        return build

    return register


def find_builder(op: Op) -> Builder:
    row = _find_row(op.mnemonic, op.modifiers)
    if len(op.operands) not in row.operands:
        raise malformed(f"it has {len(op.operands)}")
    return row.build


@lru_cache(maxsize=4096)
def _find_row(mnemonic: str, modifiers: tuple[str, ...]) -> Row:
    """No modifier is ever ignored: one that the row does not list makes the instruction unsupported."""
    rows = [row for row in TABLE.get(mnemonic, ()) if set(row.opcode.split(".")[1:]) <= set(modifiers)]
    if not rows:
        raise Unsupported("this instruction")
    types, longest = types_in(modifiers), max(row.opcode.count(".") for row in rows)
    rows = [row for row in rows if row.opcode.count(".") == longest]
    row = next((row for row in rows if row.takes(types)), rows[0])
    allowed = "|".join([*row.opcode.split("."), *(row.modifiers.replace("*", ".*").split())])
    if not row.takes(types) and len(rows) > 1:
        allowed = "|".join(each for row in rows for each in (allowed, *row.modifiers.replace("*", ".*").split()))
    if unknown := [each for each in modifiers if not type_bits(each) and not re.fullmatch(allowed, each)]:
        raise Unsupported(f"the modifier .{unknown[0]}")
    if not row.takes(types):
        raise Unsupported(f"it on .{'.'.join(types)}" if types else "it without a type")
    return row


def last_type(op: Op) -> str:
    return types_in(op.modifiers)[-1]


def one_of(op: Op, names: str, default: str | None = None) -> str:
    """The modifier among `names` that the instruction has. With no default it must have one."""
    choices = names.split()
    found = [each for each in op.modifiers if each in choices] or ([] if default is None else [default])
    if len(found) != 1:
        raise Unsupported(f"it without exactly one of .{', .'.join(choices)}")
    return found[0]
