"""What the PTX memory model makes of an instruction: whether it is strong, what it orders, and among whom."""

from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple


class Scope(IntEnum):
    BLOCK = 0
    CLUSTER = 1
    GPU = 2
    """`.sys` too: there is one card."""


class Semantics(NamedTuple):
    is_strong: bool = False
    """An access that does not race with other strong ones, if each lies in the scope of the other."""
    releases: bool = False
    acquires: bool = False
    scope: Scope = Scope.GPU


_SCOPES = {"cta": Scope.BLOCK, "cluster": Scope.CLUSTER} | dict.fromkeys(("gpu", "gl", "sys"), Scope.GPU)
_STRONG = frozenset({"relaxed", "acquire", "release", "acq_rel", "volatile", "mmio"})


@lru_cache(maxsize=4096)
def semantics_of(opcode: str) -> Semantics:
    """With the ISA's defaults filled in. Proxy fences and `fence.mbarrier_init` order no ordinary access."""
    mnemonic, *modifiers = opcode.split(".")
    has = set(modifiers)
    scope = next((_SCOPES[each] for each in modifiers if each in _SCOPES), None)
    if mnemonic in ("fence", "membar") and has.isdisjoint(("proxy", "mbarrier_init")):
        return Semantics(False, "acquire" not in has, "release" not in has, Scope.GPU if scope is None else scope)
    if mnemonic == "mbarrier" or (mnemonic == "barrier" and "cluster" in has):
        arrives, waits = has & {"arrive", "arrive_drop"}, has & {"wait", "try_wait", "test_wait"}
        orders = "relaxed" not in has
        return Semantics(False, orders and bool(arrives), orders and bool(waits), scope or Scope.BLOCK)
    if mnemonic == "st" and "async" in has:  # the store is weak, and its signal releases
        return Semantics(releases=True, scope=Scope.CLUSTER)
    if mnemonic in ("atom", "red") or (mnemonic in ("ld", "st") and has & _STRONG):
        releases, acquires = (bool(has & {each, "acq_rel"}) for each in ("release", "acquire"))
        return Semantics(True, releases, acquires, Scope.GPU if scope is None else scope)
    if mnemonic == "cp" and "mbarrier" in has:
        return Semantics(releases=True)
    return Semantics(is_strong=mnemonic == "cp" and "reduce" in has)
