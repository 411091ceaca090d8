"""What TIR statements and calls do to shared memory, in the terms of `isa.ordering`."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any

import tvm
from tvm import tirx

from tltoolkit.isa.ordering import ASYNC_PROXY, MNEMONICS, Effect, Queue, ordering_of
from tltoolkit.tir.addresses import REMOTE, UNKNOWN, Allocations, SharedAddresses, maps_to_other_blocks, ptx_operands
from tltoolkit.tir.ir import collect, is_pure, is_shared, op_name


class TirEffect(Enum):
    """The effects of `isa.ordering` as far as the fence pass tells them apart. Its queue is that of cp.async."""

    WRITE = auto()
    """An ordinary write, through the generic proxy."""
    ASYNC_ACCESS = auto()
    """A read or write through the asynchronous proxy."""
    PROXY_FENCE = auto()
    COPY = auto()
    COPY_COMMIT = auto()
    COPY_WAIT_GROUP = auto()
    COPY_WAIT_ALL = auto()
    COPY_SIGNAL = auto()
    BARRIER = auto()
    """Threads meet at this very statement."""
    SIGNAL = auto()
    AWAIT = auto()


_EFFECTS: dict[Effect, tuple[TirEffect, ...]] = {
    **dict.fromkeys((Effect.WRITE, Effect.ATOMIC, Effect.ASYNC_STORE), (TirEffect.WRITE,)),
    **dict.fromkeys(ASYNC_PROXY, (TirEffect.ASYNC_ACCESS,)),
    Effect.PROXY_FENCE: (TirEffect.PROXY_FENCE,),
    Effect.COPY: (TirEffect.COPY,),
    Effect.COMMIT: (TirEffect.COPY_COMMIT,),
    Effect.WAIT: (TirEffect.COPY_WAIT_GROUP,),
    Effect.WAIT_ALL: (TirEffect.COPY_WAIT_ALL,),
    Effect.COPY_SIGNAL: (TirEffect.COPY_SIGNAL,),
    Effect.WARP_BARRIER: (TirEffect.BARRIER,),
    Effect.BARRIER: (TirEffect.SIGNAL, TirEffect.AWAIT),  # a numbered barrier may be met from several statements
    Effect.SIGNAL: (TirEffect.SIGNAL,),
    Effect.AWAIT: (TirEffect.AWAIT,),
}


def _effects_of(opcode: str) -> tuple[TirEffect, ...]:
    ordering = ordering_of(opcode)
    if ordering is None or (ordering.effect in (Effect.COMMIT, Effect.WAIT) and ordering.queue is not Queue.COPY):
        return ()
    return _EFFECTS.get(ordering.effect, ())


_BUILTINS = {
    "tvm_storage_sync": (TirEffect.BARRIER,),
    "s_tir.cp_async_raw": (TirEffect.COPY,),
    **{f"cuda.{name}": (TirEffect.BARRIER,) for name in ("warp_sync", "cta_sync", "syncthreads_and", "syncthreads_or")},
    **{f"cuda.{name}": (TirEffect.SIGNAL, TirEffect.AWAIT) for name in ("warpgroup_sync", "cluster_sync", "grid_sync")},
    **{f"cuda.{name}": (TirEffect.AWAIT,) for name in ("mbarrier_wait", "mbarrier_wait_acquire_cluster", "wait_until")},
}
# Builtins that are handed a shared address and do not write there. Any other call that is not pure is taken to.
_READERS = {
    "tvm_load_matrix_sync",
    "ptx_legacy.ldmatrix",
    "cuda.cvta_generic_to_shared",
    "cuda.smem_addr_from_uint64",
    "cuda.wgmma_encode_matrix_descriptor",
    "cuda.printf",
    "tvm_builtin_pointer_offset",
}
_LAUNCHES = {"thread_extent", "tirx.device_entry"}
_PUBLISHING = {TirEffect.BARRIER, TirEffect.SIGNAL}
_TAKES_SHARED_ADDRESS = re.compile(r"\.shared|^(?:wgmma\.mma_async|ldmatrix|stmatrix|mbarrier)")
_STORE = re.compile(r"(?:\]|->\s*\w+|[;{]\s*\*[^;=]+)\s*[-+*|&^]?=(?!=)")
_BRANCH = re.compile(r"\b(?:if|for|while|switch)\b")
_INLINE_OPCODE = re.compile(rf"(?<![\w.])(?:{'|'.join(sorted(MNEMONICS))})(?:\.[\w:]+)+")
_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?\*/|"((?:[^"\\]|\\.)*)"', re.DOTALL)


@dataclass(frozen=True)
class TirEvent:
    effect: TirEffect
    memory: Allocations = frozenset()
    """What is accessed. For a fence, `REMOTE` if it also covers other blocks' memory."""
    groups_left: int | None = None
    """For a wait: how many of the newest groups may stay pending; None if that is not a constant."""


def ptx_opcodes(call: Any) -> list[str]:
    """The opcode of a `T.ptx` call, or those in the inline assembly of a `T.cuda.func_call`."""
    name = op_name(call)
    if name == "cuda.func_call":
        assembly = "".join(_COMMENT_OR_STRING.findall(call.args[-1].value.replace('"\n', '"')))
        return _INLINE_OPCODE.findall(re.sub(r"\\[nt]", " ", assembly))
    if name.startswith("ptx.") and name != "ptx.addr":
        mnemonic = str(call.op.get_attr("TScriptPrinterName")).removeprefix("ptx.")
        modifiers = [arg.value for arg in list(call.args)[:-1] if isinstance(arg, tvm.ir.StringImm) and arg.value]
        return [".".join([mnemonic, *modifiers])]
    return []


def constant(expression: Any) -> int | None:
    return int(expression.value) if isinstance(expression, tirx.IntImm) else None


def _wide_integers(call: Any) -> list[Any]:
    return [arg for arg in call.args if str(getattr(arg.ty, "dtype", "")) in ("uint64", "int64")]


def _is_device_function(func: tirx.PrimFunc) -> bool:
    """Whether it is private and starts no threads, so that only a kernel can be its caller."""
    if func.attrs and "global_symbol" in func.attrs:
        return False
    launches = any(each.attr_key in _LAUNCHES for each in collect(func.body, tirx.AttrStmt))
    return not (launches or any(each.thread_binding is not None for each in collect(func.body, tirx.For)))


class EventReader:
    def __init__(self, func: tirx.PrimFunc, mod: Any) -> None:
        self._addresses = SharedAddresses(func, is_device_function=_is_device_function(func))
        self._func, self._mod = func, mod

    def read(self, node: Any) -> list[TirEvent]:
        """The events of an expression, or of a statement without a body, in order."""
        if isinstance(node, tirx.TilePrimitiveCall):
            return self._of_tile_primitive(node)
        events = [event for call in collect(node, tvm.ir.Call) for event in self._of_call(call)]
        if isinstance(node, tirx.BufferStore):
            memory = self._addresses.behind(node.buffer)
            events += self._write((memory or UNKNOWN) if is_shared(node.buffer) else memory)
        return events

    def after_return(self) -> tuple[TirEvent, ...]:
        """A device function that publishes its writes itself must fence them itself, if its module needs fences."""
        if (self._func.attrs and "global_symbol" in self._func.attrs) or _PUBLISHING.isdisjoint(
            self._effects_in(self._func)
        ):
            return ()
        needed = any(TirEffect.ASYNC_ACCESS in self._effects_in(each) for each in self._mod.functions.values())
        return (TirEvent(TirEffect.ASYNC_ACCESS, UNKNOWN),) if needed else ()

    def _of_tile_primitive(self, call: Any) -> list[TirEvent]:
        """Its first region is the destination."""
        memories = [self._addresses.behind(arg.source) for arg in call.args if isinstance(arg, tvm.ir.TensorRegion)]
        if str(call.op.name).endswith("_async") and any(memories):
            return [TirEvent(TirEffect.ASYNC_ACCESS, frozenset().union(*memories))]
        return self._write(memories[0]) if memories else []

    def _of_call(self, call: Any) -> list[TirEvent]:
        name, opcodes = op_name(call), ptx_opcodes(call)
        events = [event for opcode in opcodes for event in self._of_instruction(call, opcode)]
        if name == "cuda.func_call":
            cpp = _COMMENT_OR_STRING.sub(" ", call.args[-1].value)
            if _BRANCH.search(cpp):  # not every thread need reach a fence in there
                events = [event for event in events if event.effect is not TirEffect.PROXY_FENCE]
            explained = call.args[0].value in _READERS or any(map(_TAKES_SHARED_ADDRESS.search, opcodes))
            if _STORE.search(cpp):
                return self._write(self._destination(call), by=call) + events
            return events if explained else self._handed(call) + events
        if opcodes:
            return events
        if name == "call_extern" and call.args[0].value in ("__syncthreads", "__syncwarp"):
            return [TirEvent(TirEffect.BARRIER)]
        if name in _BUILTINS:
            return [self._event(call, effect) for effect in _BUILTINS[name]]
        if name in _READERS or is_pure(call):
            return []
        inside = self._effects_in(self._mod[call.op]) if self._is_own_function(call.op) else set()
        if TirEffect.ASYNC_ACCESS in inside:
            events.append(TirEvent(TirEffect.ASYNC_ACCESS, self._addresses.among(call.args) or UNKNOWN))
        if inside & _PUBLISHING:
            events.append(TirEvent(TirEffect.BARRIER))
        return events + self._handed(call)

    def _write(self, memory: Allocations, by: Any = None) -> list[TirEvent]:
        """Through an address that may be to another block's memory, if it is unknown or the call `by` maps it."""
        if (memory >= UNKNOWN and self._meets_other_blocks) or (memory and maps_to_other_blocks(by)):
            memory |= REMOTE
        return [TirEvent(TirEffect.WRITE, memory)] if memory else []

    @cached_property
    def _meets_other_blocks(self) -> bool:
        """A block may use another's memory only after a barrier across their cluster."""
        calls = collect(self._func.body, tvm.ir.Call)
        names = (name for call in calls for name in ptx_opcodes(call) or [op_name(call)])
        return any(name.startswith(("cuda.cluster_sync", "barrier.cluster")) for name in names)

    def _handed(self, call: Any) -> list[TirEvent]:
        """Unknown code is ordinary: never asynchronous, and a write only to what it is handed that may be shared."""
        return self._write(self._addresses.among(call.args, writable=True), by=call)

    def _of_instruction(self, call: Any, opcode: str) -> list[TirEvent]:
        effects = _effects_of(opcode)
        if effects == (TirEffect.ASYNC_ACCESS,):
            return [TirEvent(TirEffect.ASYNC_ACCESS, self._operands(call, opcode))]
        if effects == (TirEffect.PROXY_FENCE,):
            if op_name(call).startswith("ptx.") and "pred" in call.args[-1].value:
                return []  # a predicated fence is not executed by every thread
            return [TirEvent(TirEffect.PROXY_FENCE, frozenset() if "shared::cta" in opcode else REMOTE)]
        if effects == (TirEffect.WRITE,):
            memory = self._destination(call)
            if "shared" not in opcode and not opcode.startswith("stmatrix"):
                return self._write(memory, by=call)
            memory = memory or UNKNOWN
            return [TirEvent(TirEffect.WRITE, memory | REMOTE if "shared::cluster" in opcode else memory - REMOTE)]
        return [self._event(call, effect) for effect in effects]

    def _event(self, call: Any, effect: TirEffect) -> TirEvent:
        if effect is TirEffect.COPY:
            return TirEvent(effect, self._destination(call) or UNKNOWN)
        return TirEvent(effect, groups_left=constant(call.args[0]) if effect is TirEffect.COPY_WAIT_GROUP else None)

    def _destination(self, call: Any) -> Allocations:
        """An instruction stores at its first address. Inline code may store at any argument wide enough to be one."""
        if addresses := [arg for slot, arg in ptx_operands(call) if slot.kind == "addr"]:
            return self._addresses.behind(addresses[0])
        wide = map(self._addresses.behind, _wide_integers(call))
        return self._addresses.among(call.args, writable=True).union(*wide)

    def _operands(self, call: Any, opcode: str) -> Allocations:
        """What a wgmma or bulk copy touches; unknown unless every one of its shared addresses can be traced."""
        if opcode.startswith("wgmma"):
            descriptors = _wide_integers(call)
            traced, needed = [self._addresses.among([arg]) for arg in descriptors or call.args], len(descriptors) or 1
        else:
            traced = [self._addresses.among([arg]) for arg in call.args]
            needed = opcode.count(".shared") + (".mbarrier" in opcode)
        return frozenset().union(*traced) if sum(map(bool, traced)) >= needed else UNKNOWN

    def _is_own_function(self, callee: Any) -> bool:
        return isinstance(callee, tvm.ir.GlobalVar) and callee in self._mod.functions

    def _effects_in(self, func: Any, callers: tuple[str, ...] = ()) -> set[TirEffect]:
        """Of a function of this module, and of those that it calls."""
        effects: set[TirEffect] = set()
        for call in collect(func, tvm.ir.Call):
            effects.update(_BUILTINS.get(op_name(call), ()), *map(_effects_of, ptx_opcodes(call)))
            if self._is_own_function(call.op) and call.op.name_hint not in callers:
                effects |= self._effects_in(self._mod[call.op], (*callers, call.op.name_hint))
        return effects
