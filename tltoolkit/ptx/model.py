"""A parsed PTX module."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple


class SourceLocation(NamedTuple):
    """From `.loc`; `file` is a key of `Module.files`."""

    file: int
    line: int
    inlined_at: "SourceLocation | None" = None
    """The call that this code took the place of."""


class Instruction(NamedTuple):
    opcode: str
    """The mnemonic with all its modifiers, such as `ld.shared::cta.v4.b32`."""
    operands: str
    guard: str | None
    """The predicate after `@`, with its `!` if it has one."""
    line: int
    scope: int
    source: SourceLocation | None

    @property
    def mnemonic(self) -> str:
        return self.opcode.partition(".")[0]

    @property
    def modifiers(self) -> list[str]:
        return self.opcode.split(".")[1:]

    @property
    def text(self) -> str:
        """The statement on one line."""
        return " ".join(f"{'@' + self.guard if self.guard else ''} {self.opcode} {self.operands}".split()) + ";"


@dataclass(frozen=True)
class Variable:
    """A register, a parameter or a variable in memory."""

    name: str
    space: str
    dtype: str
    line: int
    scope: int = 0
    elements: int | None = 1
    """None for an array declared without a size, such as dynamic shared memory."""
    align: int | None = None
    numbered: int | None = None
    """N for `%r<N>`, which declares `%r0` up to `%r(N-1)`."""
    initializer: str | None = None
    lanes: int = 1
    """Of a vector type, such as `.v4 .f32`. They count among the elements."""


@dataclass
class Function:
    """A kernel (`.entry`) or a device function. Scope 0 is its body; braces open further ones."""

    name: str
    is_kernel: bool
    line: int
    parameters: list[Variable]
    results: list[Variable]
    directives: dict[str, tuple[int, ...]]
    """`maxntid` and the like."""
    variables: list[Variable] = field(default_factory=list)
    instructions: list[Instruction] = field(default_factory=list)
    labels: dict[tuple[int, str], int] = field(default_factory=dict)
    """From scope and name to the index of the instruction that follows."""
    target_lists: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """What each `.branchtargets` or `.calltargets` names."""
    scope_parents: list[int | None] = field(default_factory=lambda: [None])


@dataclass
class Module:
    version: str = ""
    target: str = ""
    is_debug: bool = False
    functions: list[Function] = field(default_factory=list)
    """Those with a body."""
    variables: list[Variable] = field(default_factory=list)
    files: dict[int, str] = field(default_factory=dict)

    @property
    def kernels(self) -> list[Function]:
        return [function for function in self.functions if function.is_kernel]

    def instructions(self) -> Iterator[Instruction]:
        for function in self.functions:
            yield from function.instructions
