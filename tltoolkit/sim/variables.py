"""Give every variable and function an address, and variables their initial values."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tltoolkit.errors import InputError, UndecidedError
from tltoolkit.ptx.layout import size_bytes, type_bits
from tltoolkit.ptx.linking import LinkedKernel
from tltoolkit.ptx.model import Module, Variable
from tltoolkit.ptx.operands import Operand, Real, Symbol, read_operand, split
from tltoolkit.sim.addresses import WINDOWS, generic_offset
from tltoolkit.sim.memory import Memory
from tltoolkit.sim.types import literal_bits

MAX_VARIABLE_BYTES = 1 << 30
_MAX_WINDOWED_BYTES = 1 << 24
_FUNCTION_BYTES = 16
_GENERIC = re.compile(r"generic\s*\((.*)\)(.*)")


def space_of_symbol(symbol: Symbol, linked: LinkedKernel) -> str:
    """The arguments of a call are `.param`, and lie in the frame."""
    if symbol.variable is None:
        return "code"
    is_argument = symbol.variable.space == "param" and symbol._replace(offset=0) not in linked.parameters
    return "local" if is_argument else symbol.variable.space


class Packing(NamedTuple):
    """Variables one after another in the window of one space."""

    offsets: dict[str, int]
    size: int

    @classmethod
    def of(cls, symbols: Iterable[Symbol], space: str) -> "Packing":
        offsets, top = {}, 0
        for name, variable, _ in symbols:
            assert variable
            offsets[name] = _aligned(top, variable)
            top = offsets[name] + _checked_size(variable, 0)
        if top >= _MAX_WINDOWED_BYTES:
            raise InputError(f"the kernel has {top} bytes of {space} memory, over the limit of {_MAX_WINDOWED_BYTES}")
        return cls(offsets, top)


class Statics:
    """A module's functions and its variables in global and constant memory. They last from one launch to the next."""

    def __init__(self, module: Module, memory: Memory) -> None:
        self._memory = memory
        self._functions = {
            each.name: WINDOWS["code"] + _FUNCTION_BYTES * at for at, each in enumerate(module.functions)
        }
        self._addresses: dict[Variable, int] = {}
        self.constant = np.zeros(0, np.uint8)

    @property
    def has_variables(self) -> bool:
        return bool(self._addresses)

    def address(self, symbol: Symbol, linked: LinkedKernel) -> int:
        """In its own space. A variable is placed when it is first asked for, and so are those that it points to."""
        if symbol.variable is None:
            return self._functions[symbol.name]
        pending, placed = [symbol.variable], dict[Variable, tuple[int, list[tuple[Operand, bool]]]]()
        homes = {}
        while pending:
            variable = pending.pop()
            if variable not in self._addresses and variable not in placed:
                values = _initial_values(linked, variable)
                size = _checked_size(variable, len(values))
                if variable.space == "const":
                    placed[variable] = self._place_constant(variable, size), values
                else:
                    homes[variable] = self._memory.allocate(variable.name, size)
                    placed[variable] = self._memory.address_of(homes[variable]), values
                pending += [each.variable for each, _ in values if isinstance(each, Symbol) and each.variable]
        self._addresses |= {variable: address for variable, (address, _) in placed.items()}
        for variable, (address, values) in placed.items():
            home = homes[variable] if variable in homes else self.constant[address - WINDOWS["const"] :]
            data = b"".join(self._bytes_of(*each, variable, linked) for each in values)[: size_bytes(variable)]
            home[: len(data)] = np.frombuffer(data, np.uint8)
        return self._addresses[symbol.variable]

    def _place_constant(self, variable: Variable, size: int) -> int:
        start = _aligned(len(self.constant), variable)
        if start + size >= _MAX_WINDOWED_BYTES:
            raise InputError(f"the variable {variable.name} does not fit in constant memory")
        self.constant = np.pad(self.constant, (0, start + size - len(self.constant)))
        return WINDOWS["const"] + start

    def _bytes_of(self, value: Operand, is_generic: bool, variable: Variable, linked: LinkedKernel) -> bytes:
        size = _element_bytes(variable)
        if isinstance(value, Symbol):
            offset = generic_offset(space_of_symbol(value, linked)) if is_generic else 0
            bits = self.address(value, linked) + value.offset + offset
        else:
            assert isinstance(value, int | Real)
            bits = literal_bits(value, variable.dtype)
        return int(bits % 256**size).to_bytes(size, "little")


def _element_bytes(variable: Variable) -> int:
    return max(1, type_bits(variable.dtype) // 8)


def _aligned(offset: int, variable: Variable) -> int:
    return offset + -offset % max(variable.align or 1, _element_bytes(variable) * variable.lanes)


def _checked_size(variable: Variable, values: int) -> int:
    size = size_bytes(variable) or _element_bytes(variable) * values
    if size > MAX_VARIABLE_BYTES or (variable.space != "global" and size >= _MAX_WINDOWED_BYTES):
        raise InputError(
            f"the variable {variable.name} has {size} bytes, which is over the limit for {variable.space} memory"
        )
    return size


def _initial_values(linked: LinkedKernel, variable: Variable) -> list[tuple[Operand, bool]]:
    """Each value, and whether it is an address that is to be generic."""
    values = []
    for text in split((variable.initializer or "").replace("{", "").replace("}", "")):
        generic = _GENERIC.fullmatch(text)
        value = read_operand((generic[1] + generic[2]).strip() or "_" if generic else text, str, linked.resolve)
        is_static = isinstance(value, Symbol) and space_of_symbol(value, linked) in ("global", "const", "code")
        if not is_static and not isinstance(value, int | Real):
            raise UndecidedError(
                f"line {variable.line}: the executor does not support the initialiser of {variable.name}"
            )
        values.append((value, bool(generic)))
    return values
