"""Which shared-memory allocations an expression may point into."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import tvm
from tvm import s_tir, tirx
from tvm.backend.cuda.ptx import table as ptx_table

from tltoolkit.tir.ir import collect, identity, is_pure, is_shared, op_name

Allocations = frozenset[int]
UNKNOWN: Allocations = frozenset({-1})
"""The origin of a value that was not made from an allocation's address. As an address, it may point anywhere."""
REMOTE: Allocations = frozenset({-2})
"""Marks allocations that may be those of another block of the cluster."""
NO_REMOTE_ASYNC = "tltoolkit.no_remote_async"
"""An attribute that promises: what its body writes in another block, no wgmma or bulk copy touches afterwards."""
_DYNAMIC = 0
"""All `shared.dyn` buffers are one allocation: CUDA has a single dynamic block, and TVM reuses its bytes."""

# Calls and instructions whose result is an address among their inputs, moved or written in another form.
_CONVERSIONS = {
    "cuda.cvta_generic_to_shared",
    "cuda.smem_addr_from_uint64",
    "cuda.wgmma_encode_matrix_descriptor",
    "tvm_builtin_pointer_offset",
}
_ARITHMETIC = {"add", "and", "cvt", "cvta", "mad", "mapa", "mov", "or", "shl", "shr", "sub", "xor"}
_MAPPING = re.compile(r"mapa\.|map_shared_rank")


def may_overlap(left: Allocations, right: Allocations) -> bool:
    return bool((left & right) - REMOTE) or left | right >= UNKNOWN


def maps_to_other_blocks(call: Any) -> bool:
    """Whether it is inline code that makes an address in another block, in assembly or in CUDA C++."""
    return op_name(call) == "cuda.func_call" and bool(_MAPPING.search(call.args[-1].value))


def ptx_operands(call: Any) -> list[tuple[ptx_table.OperandSlot, Any]]:
    """The arguments of a `T.ptx` instruction, each with its role in TVM's table. Empty for any other call."""
    dialect, _, name = op_name(call).partition(".")
    if dialect != "ptx" or (entry := ptx_table.TABLE.get(name)) is None:
        return []
    *arguments, flags = call.args
    modifiers = ptx_table.mods(entry, [each.value for each in arguments[len(arguments) - len(entry.slots) :]])
    slots = [slot for slot, _, lanes in ptx_table.operand_layout(entry, modifiers) for _ in range(lanes)]
    # The flag `sN` says that the result at position N is discarded, and has no argument.
    passed = [slot for position, slot in enumerate(slots) if f"s{position}" not in flags.value.split(",")]
    return list(zip(passed, arguments, strict=False))


class SharedAddresses:
    """Follows addresses through views, casts, arithmetic, variables and memory, whatever the order of the statements.

    Each value has *origins*: the allocations, in any scope, from whose address it may have been made. An address plus
    a number keeps the origins of the address. A choice between two values has the origins of both.
    """

    def __init__(self, func: tirx.PrimFunc, *, is_device_function: bool) -> None:
        """A kernel's pointers come from the host. Those of a device function may be to shared memory."""
        self._shared = {_DYNAMIC}
        self._private: set[int] = set()
        """The local allocations, which hold only what this function is seen to put there."""
        self._variables: dict[int, set[int]] = {}
        self._contents: dict[int, set[int]] = defaultdict(set)
        for parameter in func.params:
            may_be_shared = is_device_function or _scope(parameter).startswith("shared")
            is_global = _is_pointer(parameter) and not may_be_shared
            self._variables[identity(parameter)] = {identity(parameter)} if is_global else set(UNKNOWN)
        kinds = (tirx.DeclBuffer, s_tir.MatchBufferRegion, tirx.Bind, tirx.Let)
        definitions = [_definition(node) for node in collect(func.body, kinds)]
        self._variables |= {identity(variable): set() for variable, _ in definitions}
        effects = collect(func.body, (tirx.BufferStore, tvm.ir.Call, tirx.TilePrimitiveCall))
        known = None
        while known != (known := sum(map(len, [*self._variables.values(), *self._contents.values()]))):
            for variable, value in definitions:
                self._variables[identity(variable)] |= self._origins(value)
            for node in effects:
                self._learn(node)

    def behind(self, address: Any) -> Allocations:
        """The shared memory that an address or buffer may reach. Empty only if it is known to lie elsewhere."""
        origins = self._origins(address) or UNKNOWN
        shared = frozenset(origins & (self._shared | UNKNOWN))
        return shared | (origins & REMOTE) if shared else shared

    def among(self, values: Iterable[Any], *, writable: bool = False) -> Allocations:
        """The same for values that need not be addresses. An integer of no known origin is taken for a number.

        `writable` leaves out pointers declared read-only.
        """
        found = [(each, self.behind(each)) for each in values if not (writable and _is_read_only(each))]
        return frozenset().union(*(memory for each, memory in found if memory != UNKNOWN or _is_pointer(each)))

    def _origins(self, node: Any) -> set[int]:
        if isinstance(node, tvm.ir.Var):
            return self._of_variable(node)
        if isinstance(node, tvm.ir.TensorLoad):
            return self._loaded_from(node.source)
        if isinstance(node, tvm.ir.Call):
            return self._of_call(node)
        if isinstance(node, tirx.Select):
            return self._any_of([node.true_value, node.false_value])
        if isinstance(node, tirx.Min | tirx.Max):
            return self._any_of([node.a, node.b])
        if isinstance(node, tirx.expr.BinaryOpExpr):
            return self._made_from([node.a, node.b])
        if isinstance(node, tirx.Cast | tirx.Broadcast):
            return self._origins(node.value)
        if isinstance(node, tirx.Let):
            return self._origins(node.body)
        return set(UNKNOWN)

    def _of_variable(self, variable: Any) -> set[int]:
        key, scope = identity(variable), _scope(variable)
        if key in self._variables:
            return self._variables[key]
        if not tirx.is_buffer_var(variable):
            return set(UNKNOWN)
        if is_shared(variable):
            self._shared.add(key)
        elif scope != "global":
            self._private.add(key)
        return {_DYNAMIC if scope == "shared.dyn" else key}

    def _of_call(self, call: Any) -> set[int]:
        name, arguments = op_name(call), list(call.args)
        if name == "address_of" and isinstance(arguments[0], tvm.ir.TensorLoad):
            return self._origins(arguments[0].source)
        if name == "if_then_else":
            return self._any_of(arguments[1:])
        if name == "tvm_access_ptr":
            return self._origins(arguments[1])
        if name == "masked_load":
            return self._loaded_from(arguments[0]) | UNKNOWN
        if arguments and (name in _CONVERSIONS or (is_pure(call) and not name.startswith("call_"))):
            return self._made_from(arguments)
        return self._any_of(arguments) | UNKNOWN | (REMOTE if maps_to_other_blocks(call) else set())

    def _any_of(self, values: Iterable[Any]) -> set[int]:
        return set().union(*map(self._origins, values))

    def _made_from(self, values: list[Any]) -> set[int]:
        """Arithmetic. If one operand is certainly an address, the others are numbers."""
        origins = [self._origins(each) for each in values]
        found = set().union(*origins)
        return found if all(each >= UNKNOWN for each in origins) else found - UNKNOWN

    def _loaded_from(self, address: Any) -> set[int]:
        places = self._origins(address)
        found = set().union(*(self._contents[place] for place in places))
        return found if places <= self._private else found | UNKNOWN

    def _store(self, address: Any, origins: set[int]) -> None:
        for place in self._origins(address):
            self._contents[place] |= origins

    def _learn(self, node: Any) -> None:
        """Note what a statement or call may leave in memory."""
        if isinstance(node, tirx.BufferStore):
            self._store(node.buffer, self._origins(node.value))
        elif isinstance(node, tirx.TilePrimitiveCall):
            buffers = [arg.source for arg in node.args if isinstance(arg, tvm.ir.TensorRegion)]
            for destination in buffers[:1]:
                self._store(destination, set(UNKNOWN).union(*map(self._loaded_from, buffers)))
        elif operands := ptx_operands(node):
            self._learn_instruction(op_name(node).removeprefix("ptx.").partition("_")[0], operands)
        elif op_name(node) == "cuda.wgmma_encode_matrix_descriptor":
            self._store(node.args[0], self._made_from(list(node.args)[1:]))
        elif not is_pure(node) and op_name(node) not in _CONVERSIONS:
            self._learn_unknown_code(node)

    def _learn_instruction(self, mnemonic: str, operands: list[tuple[ptx_table.OperandSlot, Any]]) -> None:
        results = [arg.source for slot, arg in operands if "w" in slot.rw and isinstance(arg, tvm.ir.TensorLoad)]
        if not results or "float" in str(results[0].dtype):
            return
        inputs = [arg for slot, arg in operands if slot.rw != "w" and slot.kind != "addr"]
        if mnemonic in _ARITHMETIC:
            origins = self._made_from(inputs)
        elif mnemonic == "wgmma":  # its sums are not made of its descriptors
            origins = set(UNKNOWN)
        else:
            loaded = [self._loaded_from(arg) for slot, arg in operands if slot.kind == "addr"]
            origins = self._any_of(inputs).union(UNKNOWN, *loaded)
        for buffer in results:
            self._store(buffer, origins | REMOTE if mnemonic == "mapa" else origins)

    def _learn_unknown_code(self, call: Any) -> None:
        """It may put anything in a variable that it gets by address or reference, such as another argument."""
        arguments = list(call.args)
        takes_references = op_name(call) == "cuda.func_call" and "&" in arguments[-1].value.partition("{")[0]
        for index, argument in enumerate(arguments):
            pointer = argument.source if takes_references and isinstance(argument, tvm.ir.TensorLoad) else argument
            if _is_pointer(pointer) and self._origins(pointer) & self._private:
                self._store(pointer, self._any_of(arguments[:index] + arguments[index + 1 :]) | UNKNOWN)


def _definition(node: Any) -> tuple[Any, Any]:
    """A variable or view, and what it stands for."""
    if isinstance(node, tirx.DeclBuffer):
        return node.buffer, node.data
    if isinstance(node, s_tir.MatchBufferRegion):
        return node.buffer, node.source.source
    return node.var, node.value


def _scope(variable: Any) -> str:
    return str(getattr(variable.ty, "storage_scope", ""))


def _is_pointer(value: Any) -> bool:
    return isinstance(value.ty, tvm.ir.PointerType | tirx.BufferType)


def _is_read_only(value: Any) -> bool:
    mask = value.args[4] if op_name(value) == "tvm_access_ptr" else None
    return isinstance(mask, tirx.IntImm) and mask.value == 1
