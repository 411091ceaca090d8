"""What the core's scheduler and observers are told about each instruction."""

from collections.abc import Set
from functools import lru_cache

from tltoolkit.isa.descriptors import CORE_ROW_BYTES
from tltoolkit.isa.memory_model import Scope, semantics_of
from tltoolkit.isa.ordering import ASYNC_PROXY, Effect, effect_of, ordering_of
from tltoolkit.ptx.layout import space_of, type_bits, types_in, vector_length
from tltoolkit.ptx.linking import Op
from tltoolkit.ptx.uses import Uses
from tltoolkit.ptx.wgmma_registers import is_move, number_wgmma_registers, wgmma_registers
from tltoolkit.sim.native import vocabulary

_UNCACHED = ("volatile", "relaxed", "acquire", "cv")


class Traits:
    """`core/enumerations.h` says what each trait means. `steering` are the registers that a loop depends on."""

    def __init__(self, ops: list[Op], uses: Uses, steering: Set[str]) -> None:
        self._uses, self._steering, opcodes = uses, steering, {op.opcode: op for op in ops}
        self._has_swaps = any("cas" in op.has for op in opcodes.values())
        self._watched = {name: bit.bit_length() - 1 for name, bit in number_wgmma_registers(ops).items()}
        self._by_opcode = {opcode: _bits(*_of_opcode(op)) for opcode, op in opcodes.items()}
        self.smallest_access = max(each for each in (1, 2, 4, 8, 16) if each <= max(1, min(map(_shared_access, ops))))
        """The race detector tells no smaller parts of shared memory apart."""

    def of(self, op: Op) -> tuple[int, tuple[int, ...]]:
        """Its traits as bits, and the registers of wgmmas that it reads and writes, as the core takes them."""
        traits = self._by_opcode[op.opcode]
        if op.mnemonic in ("ld", "atom"):
            traits |= _bits(*self._of_result(op))
        if not self._watched:
            return traits, ()
        is_wgmma = effect_of(op.opcode) is Effect.WGMMA
        sources = wgmma_registers(op)[len(op.writes) :] if is_wgmma else op.reads
        reads, writes = (
            [self._watched[each] for each in some if each in self._watched] for some in (sources, op.writes)
        )
        if not (reads or writes):
            return traits, ()
        if not is_wgmma:
            traits |= _bits("watched", "move") if is_move(op) else _bits("watched")
        return traits, (len(reads), *reads, *writes)

    def _of_result(self, op: Op) -> list[str]:
        is_strong = semantics_of(op.opcode).is_strong
        is_used = is_strong and any(self._uses.of(op, is_move))
        is_guess = self._has_swaps and self._is_guess(op)
        is_word = vector_length(op) * max(map(type_bits, types_in(op.modifiers)), default=0) == 32
        holds = {
            "strong": is_guess,
            "widened": is_word and (is_guess or "cas" in op.has),
            "observes": is_used,
            "lockstep": "volatile" in op.has and self._steering.isdisjoint(op.writes),
        }
        return [name for name, is_so in holds.items() if is_so]

    def _is_guess(self, op: Op) -> bool:
        """A loop of compare-and-swap starts from a guess, which may be stale."""
        return any("cas" in user.has and user.operands[2:3] == [name] for user, name in self._uses.of(op, is_move))


def _of_opcode(op: Op) -> list[str]:
    ordering, effect, semantics = ordering_of(op.opcode), effect_of(op.opcode), semantics_of(op.opcode)
    is_fence = effect is Effect.MEMORY_FENCE
    holds = {
        "strong": semantics.is_strong,
        "sets_flag": semantics.is_strong and op.mnemonic in ("st", "atom", "red"),
        "releases": semantics.releases,
        "acquires": semantics.acquires,
        "orders": (is_fence or semantics.is_strong) and (semantics.releases or semantics.acquires),
        "block_scope": semantics.scope is Scope.BLOCK,
        "cluster_scope": semantics.scope is Scope.CLUSTER,
        "polls": op.mnemonic == "atom" or (op.mnemonic == "ld" and not op.has.isdisjoint(_UNCACHED)),
        "read_only": op.mnemonic == "ldu" or "nc" in op.has,
        "async_proxy": effect in ASYNC_PROXY or effect is Effect.WGMMA_FENCE or "bulk" in op.has,
        "copy": effect is Effect.COPY,
        "bulk_load": effect is Effect.BULK_LOAD,
        "bulk_store": effect is Effect.BULK_STORE,
        "mbarrier": op.mnemonic == "mbarrier",
        "relaxed_signal": effect in (Effect.SIGNAL, Effect.AWAIT) and "relaxed" in op.has,
        "awaits_grids": op.mnemonic == "griddepcontrol" and "wait" in op.has,
        "aligned": bool(ordering and ordering.is_aligned),
        "store": op.mnemonic == "st" and "async" not in op.has and space_of(op) not in ("local", "param"),
    }
    return [name for name, is_so in holds.items() if is_so]


@lru_cache(maxsize=256)
def _bits(*names: str) -> int:
    return sum(1 << vocabulary().traits[name] for name in names)


def _shared_access(op: Op) -> int:
    if op.mnemonic == "cp" and "bulk" not in op.has and op.operands[2:] and isinstance(op.operands[2], int):
        return op.operands[2]
    if op.mnemonic in ("ld", "ldu", "st", "atom", "red", "wmma") and space_of(op) in ("shared", None) and op.address():
        return vector_length(op) * min(map(type_bits, types_in(op.modifiers)), default=8) // 8
    return CORE_ROW_BYTES
