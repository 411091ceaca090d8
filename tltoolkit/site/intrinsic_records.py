"""What a survey of tensor intrinsics finds. These records cross from its workers to a process without TVM."""

from dataclasses import dataclass
from enum import StrEnum


class IntrinsicRole(StrEnum):
    LOAD_A = "load A"
    LOAD_B = "load B"
    FILL = "fill"
    MULTIPLY = "multiply"
    STORE = "store"


@dataclass(frozen=True)
class IntrinsicOperand:
    dtype: str
    shape: tuple[int, ...]
    scope: str

    @property
    def is_in_memory(self) -> bool:
        return self.scope.startswith(("shared", "global"))


@dataclass(frozen=True)
class Intrinsic:
    name: str
    operands: tuple[IntrinsicOperand, ...]
    calls: tuple[str, ...]
    """The Tensor Core calls of its implementation, such as `T.tvm_mma_sync`."""

    @property
    def fragments(self) -> tuple[IntrinsicOperand, ...]:
        """The operands that live in registers."""
        return tuple(each for each in self.operands if not each.is_in_memory)

    @property
    def reaches_memory(self) -> bool:
        """True of loads and stores, and of a multiply that loads its own operands."""
        return any(each.is_in_memory for each in self.operands)

    @property
    def family(self) -> str:
        """`wmma`, `warp`, `m16n8k8` or `local`: intrinsics work together if their fragments share this scope."""
        return self.fragments[0].scope.partition(".")[0]

    @property
    def role(self) -> IntrinsicRole:
        """Only the name tells a load of A from one of B, since in `warp` scope they have the same operands."""
        words = set(self.name.lower().replace(".", "_").split("_"))
        if len(self.operands) != 2:
            return IntrinsicRole.FILL if len(self.operands) == 1 else IntrinsicRole.MULTIPLY
        return (
            IntrinsicRole.STORE if "store" in words else IntrinsicRole.LOAD_A if "a" in words else IntrinsicRole.LOAD_B
        )


@dataclass(frozen=True)
class Route:
    """What each compiler made of one intrinsic, in a kernel that uses it once."""

    intrinsic: Intrinsic
    target: str
    cpp: str | None
    """The function of the C++ WMMA API, unless it is printed as inline PTX or as ordinary C++."""
    nvvm: str | None
    ptx: dict[str, int]
    """How often each opcode occurs."""
    sass: dict[str, int] | None
    """None if nothing here disassembles the target."""
