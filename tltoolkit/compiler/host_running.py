"""Run a recorded host program for given shapes and numbers, and list what it allocates and launches.

Host code never reads a tensor, so this needs neither memory nor addresses. The result is carried out by
`host_simulating.py` on the CPU executor and by `host_calling.py` on a GPU, and `host_code.py` writes it down.
"""

import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import prod
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from tltoolkit.compiler.host_program import ELEMENT_FIELD, HostProgram, Node, Parameter
from tltoolkit.errors import InputError, UndecidedError
from tltoolkit.evidence.launch import Launch
from tltoolkit.isa.arrays import numpy_dtype
from tltoolkit.isa.descriptors import (
    TENSOR_MAP_L2_PROMOTIONS,
    TENSOR_MAP_SWIZZLES,
    TENSOR_MAP_TYPES,
    TiledMap,
    tensor_map_type,
)

# How TVM's calling convention describes a value: the codes of its kinds, and the numbers of the fields.
_INTEGER, _BOOLEAN, _FLOAT, _TENSOR = 1, 2, 3, 7
_DATA, _SHAPE, _STRIDES, _RANK = 1, 2, 3, 4
_BYTE_OFFSET, _DEVICE, _DEVICE_KIND, _KIND, _VALUE = 8, 9, 10, 13, 15
_CUDA = 2

# The tags of a launch, in TVM's spelling.
_SHARED_BYTES = "tirx.use_dyn_shared_memory"
_PROGRAMMATIC = "tirx.use_programtic_dependent_launch"
_COOPERATIVE = "tirx.use_cooperative_launch"


class TensorLayout(NamedTuple):
    """All that host code sees of a tensor."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None = None
    """In elements. None for a dense row-major tensor."""


@dataclass(frozen=True)
class Pointer:
    buffer: int
    """The position of a parameter. The workspaces count on from the last of those."""
    offset_bytes: int = 0

    def __add__(self, offset_bytes: int) -> "Pointer":
        return Pointer(self.buffer, self.offset_bytes + offset_bytes)


class MapArgument(NamedTuple):
    data: Pointer
    tiled: TiledMap


class Workspace(NamedTuple):
    name: str
    size_bytes: int


class Step(NamedTuple):
    launch: Launch
    """Its kernel, sizes and flags. The arguments are in `values` instead."""
    values: tuple[Any, ...]
    """Each is a Pointer, a MapArgument or a number."""
    other_flags: frozenset[str]
    """Those of TVM's flags for which `Launch` has no field."""


@dataclass
class HostRun:
    workspaces: list[Workspace] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)


def _towards_zero(a: Any, b: Any) -> Any:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if isinstance(a, int) else a / b


def _cast(dtype: str, value: Any) -> Any:
    """Integers are Python's, so that no product of sizes overflows. Floats are NumPy's, which know their width."""
    if dtype == "bool":
        return bool(value)
    if not dtype.startswith(("int", "uint")):
        return numpy_dtype(dtype).type(float(value) if isinstance(value, str) else value)
    bits = int(dtype.lstrip("uint"))
    least = 0 if dtype.startswith("u") else -(1 << bits - 1)
    return (int(value) - least) % (1 << bits) + least


def _narrowed(dtype: str, name: str, value: int) -> int:
    if _cast(dtype, value) != value:
        raise InputError(f"with these arguments {name} is {value}, which its type {dtype} cannot hold")
    return value


def _require(holds: bool, message: str) -> None:
    if not holds:
        raise InputError(message)


def _refuse(text: str) -> None:
    raise UndecidedError(f"the function's host code does something that tltoolkit cannot follow: {text}")


def _encode_tiled(options: Sequence[Any], data: Pointer, *numbers: int) -> MapArgument:
    dtype, rank, interleave, swizzle, promotion, fill, forced_type = options
    if forced_type >= len(TENSOR_MAP_TYPES) or swizzle >= len(TENSOR_MAP_SWIZZLES):
        _refuse("a tensor map with a packed type, or with a swizzle of atoms")
    tiled = TiledMap(
        dtype=tensor_map_type(dtype, numpy_dtype(dtype).itemsize) if forced_type < 0 else TENSOR_MAP_TYPES[forced_type],
        dims=numbers[:rank],
        strides=numbers[rank : 2 * rank - 1],
        box=numbers[2 * rank - 1 : 3 * rank - 1],
        element_strides=numbers[3 * rank - 1 :],
        interleave=16 * interleave,
        swizzle=TENSOR_MAP_SWIZZLES[swizzle],
        l2_promotion=TENSOR_MAP_L2_PROMOTIONS[promotion],
        nan_fill=bool(fill),
    )
    return MapArgument(data, tiled)


_PURE: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name.lower()) for name in ("Add", "Sub", "Mul", "FloorDiv", "LShift", "RShift")},
    **{name: getattr(operator, name.lower()) for name in ("EQ", "NE", "LT", "LE", "GT", "GE")},
    "Div": _towards_zero,
    "Mod": lambda a, b: a - b * _towards_zero(a, b),
    "FloorMod": operator.mod,
    "Min": min,
    "Max": max,
    "Not": operator.not_,
    "BitwiseAnd": operator.and_,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
    "isnullptr": lambda pointer: pointer is None,
    "handle_add_byte_offset": operator.add,
    "tvm_struct_get": lambda struct, index, field: struct[index] if field == ELEMENT_FIELD else struct[index][field],
    "sequence": lambda *values: values[-1] if values else None,
    "cast": _cast,
    "narrowed": _narrowed,
    "encode_tiled": _encode_tiled,
    "require": _require,
    "unknown": _refuse,
}


class _Returned(Exception):
    pass


class _Interpreter:
    def __init__(self, arguments: Sequence[object]) -> None:
        self.run = HostRun()
        self._variables: dict[str, Any] = {"arguments": arguments, "count": len(arguments)}
        self._operations: dict[str, Callable[..., Any]] = {**_PURE, "allocate": self._allocate, "launch": self._launch}

    def value(self, node: Node) -> Any:
        match node[0]:
            case "constant":
                return node[1]
            case "variable":
                name = node[1]
                return (
                    self._variables[name] if name in self._variables else _refuse(f"it uses {name.partition('#')[0]}")
                )
            case "bind":
                self._variables[node[1]] = self.value(node[2])
            case "if_then_else":
                return self.value(node[2] if self.value(node[1]) else node[3])
            case "And":
                return self.value(node[1]) and self.value(node[2])
            case "Or":
                return self.value(node[1]) or self.value(node[2])
            case "for":
                name, start, extent, step, body = node[1:]
                first = self.value(start)
                for index in range(first, first + self.value(extent), self.value(step)):
                    self._variables[name] = index
                    self.value(body)
            case "return":
                raise _Returned
            case name if name in self._operations:
                return self._operations[name](*map(self.value, node[1:]))
            case name:
                _refuse(name)
        return None

    def _allocate(self, name: str, *factors: int) -> Pointer:
        self.run.workspaces.append(Workspace(name, max(prod(factors), 0)))
        return Pointer(self._variables["count"] + len(self.run.workspaces) - 1)

    def _launch(self, kernel: str, tags: Sequence[str], flags: Sequence[str], *values: Any) -> None:
        arguments = values[: len(values) - len(tags)]
        sizes = dict(zip(tags, values[len(arguments) :], strict=True))
        # Like TVM's runtime, it launches one block where a dynamic shape asks for none.
        grid, block, cluster = (
            tuple(sizes.get(f"{tag}.{axis}") or 1 for axis in "xyz")
            for tag in ("blockIdx", "threadIdx", "clusterCtaIdx")
        )
        modes = _PROGRAMMATIC in flags, _COOPERATIVE in flags
        launch = Launch(kernel, grid, block, cluster, sizes.get(_SHARED_BYTES, 0), (), (), *modes)
        self.run.steps.append(Step(launch, arguments, frozenset(flags) - {_PROGRAMMATIC, _COOPERATIVE}))


def require_count(program: HostProgram, arguments: Sequence[object]) -> None:
    if len(arguments) != len(program.parameters):
        names = ", ".join(each.name for each in program.parameters)
        raise InputError(f"{program.name} takes {len(program.parameters)} arguments ({names}), not {len(arguments)}")


def run_host_program(program: HostProgram, arguments: Sequence[Any]) -> HostRun:
    """`arguments` has a TensorLayout for each buffer, and a number for each other parameter."""
    interpreter = _Interpreter(
        [
            _tensor(argument, parameter, at) if parameter.is_buffer else _scalar(argument, parameter)
            for at, (argument, parameter) in enumerate(zip(arguments, program.parameters, strict=True))
        ]
    )
    try:
        interpreter.value(program.body)
    except _Returned:
        pass
    except ZeroDivisionError:
        raise InputError(f"with these arguments, the host code of {program.name} divides by zero") from None
    except InputError as error:
        raise InputError(f"{error}{_what_was_given(str(error), program, arguments)}") from None
    return interpreter.run


def _what_was_given(message: str, program: HostProgram, arguments: Sequence[Any]) -> str:
    """TVM's messages say only what it expected."""
    number = re.search(r"on argument #(\d+)", message)
    if not number or not isinstance(given := arguments[int(number[1])], TensorLayout):
        return ""
    strides = f" and strides {given.strides}" if given.strides else ""
    return f"; {program.parameters[int(number[1])].name} has shape {given.shape}{strides}"


def _tensor(layout: TensorLayout, parameter: Parameter, position: int) -> dict[int, Any]:
    if layout.dtype != parameter.dtype:
        raise InputError(f"{parameter.name} is a buffer of {parameter.dtype}, and was given one of {layout.dtype}")
    fields = {_DATA: Pointer(position), _SHAPE: layout.shape, _STRIDES: layout.strides, _RANK: len(layout.shape)}
    return {_KIND: _TENSOR, _VALUE: [fields | {_BYTE_OFFSET: 0, _DEVICE: 0, _DEVICE_KIND: _CUDA}]}


def _scalar(argument: Any, parameter: Parameter) -> dict[int, Any]:
    if isinstance(argument, bool | np.bool_):
        return {_KIND: _BOOLEAN, _VALUE: int(argument)}
    if isinstance(argument, Integral):
        if parameter.dtype.startswith(("int", "uint")) and _cast(parameter.dtype, argument) != argument:
            raise InputError(f"{parameter.name} is {parameter.dtype}, which cannot hold {argument}")
        return {_KIND: _INTEGER, _VALUE: int(argument)}
    if isinstance(argument, Real | np.generic):
        return {_KIND: _FLOAT, _VALUE: float(argument)}
    raise InputError(f"{parameter.name} is {parameter.dtype}, and cannot be given a {type(argument).__name__}")
