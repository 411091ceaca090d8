"""Run a recorded host program, with the CPU executor as its GPU."""

import operator
import re
from collections.abc import Callable, Sequence
from math import prod
from numbers import Integral, Real
from typing import Any

import numpy as np

from tltoolkit import ptx
from tltoolkit.compiler.host_program import HostProgram, Node, Parameter
from tltoolkit.errors import InputError, UndecidedError
from tltoolkit.isa.archs import parse_arch
from tltoolkit.isa.arrays import Array, numpy_dtype
from tltoolkit.isa.descriptors import TENSOR_MAP_L2_PROMOTIONS, TENSOR_MAP_SWIZZLES, TENSOR_MAP_TYPES
from tltoolkit.sim import tensor_maps
from tltoolkit.sim.executor import Executor, choose_kernel
from tltoolkit.sim.host_arrays import as_array, copy_arguments
from tltoolkit.sim.launch import LaunchShape
from tltoolkit.sim.memory import POISON, Memory
from tltoolkit.sim.options import RunOptions
from tltoolkit.sim.running import Simulation, UnfinishedError, in_sequence

# How TVM's calling convention describes a value: the codes of its kinds, and the numbers of the fields.
_INTEGER, _BOOLEAN, _FLOAT, _TENSOR = 1, 2, 3, 7
_DATA, _SHAPE, _STRIDES, _RANK, _BYTE_OFFSET, _DEVICE, _DEVICE_KIND, _KIND, _VALUE, _ELEMENT = (
    1,
    2,
    3,
    4,
    8,
    9,
    10,
    13,
    15,
    17,
)
_CUDA = 2


def _towards_zero(a: Any, b: Any) -> Any:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if isinstance(a, int) else a / b


def _cast(dtype: str, value: Any) -> Any:
    """Integers are Python's, so that no product of sizes overflows. Floats are NumPy's, which know their width."""
    if dtype == "bool":
        return bool(value)
    if not dtype.startswith(("int", "uint")):
        return numpy_dtype(dtype).type(value)
    bits = int(dtype.lstrip("uint"))
    least = 0 if dtype.startswith("u") else -(1 << bits - 1)
    return (int(value) - least) % (1 << bits) + least


def _require(holds: bool, message: str) -> None:
    if not holds:
        raise InputError(message)


def _refuse(text: str) -> None:
    raise UndecidedError(f"the function's host code does something that the CPU run cannot follow: {text}")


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
    "tvm_struct_get": lambda struct, index, field: struct[index] if field == _ELEMENT else struct[index][field],
    "sequence": lambda *values: values[-1] if values else None,
    "cast": _cast,
    "require": _require,
    "unknown": _refuse,
}


class _Ended(Exception):
    """The function has returned, or a launch has stopped at a fault."""


class _Host:
    def __init__(self, text: str, target: str, options: RunOptions) -> None:
        self.module, self.options = ptx.parse(text), options
        self.executor = Executor(parse_arch(target), Memory(is_private=True))
        self.variables: dict[str, Any] = {}
        self.runs: list[Simulation] = []

    def value(self, node: Node) -> Any:
        match node:
            case "constant", value:
                return value
            case "variable", name:
                return self.variables[name] if name in self.variables else _refuse(f"it uses {name.partition('#')[0]}")
            case "bind", name, value:
                self.variables[name] = self.value(value)
            case "if_then_else", condition, *arms:
                return self.value(arms[not self.value(condition)])
            case "And", a, b:
                return self.value(a) and self.value(b)
            case "Or", a, b:
                return self.value(a) or self.value(b)
            case "for", name, start, extent, step, body:
                first = self.value(start)
                for index in range(first, first + self.value(extent), self.value(step)):
                    self.variables[name] = index
                    self.value(body)
            case ("return",):
                raise _Ended
            case name, *operands:
                return (_PURE.get(name) or getattr(self, name))(*map(self.value, operands))
        return None

    def allocate(self, name: str, *factors: int) -> int:
        workspace = self.executor.memory.allocate(name, max(prod(factors), 0))
        workspace[:] = POISON
        self.executor.memory.mark_unset(workspace)
        return self.executor.memory.address_of(workspace)

    def encode_tiled(self, options: Sequence[Any], address: int, *numbers: int) -> bytes:
        dtype, rank, interleave, swizzle, promotion, fill, forced_type = options
        return tensor_maps.encode_tiled(
            numbers[2 * rank - 1 : 3 * rank - 1],
            dtype=tensor_maps.element_type(numpy_dtype(dtype)) if forced_type < 0 else TENSOR_MAP_TYPES[forced_type],
            address=address,
            dims=numbers[:rank],
            strides=numbers[rank : 2 * rank - 1],
            element_strides=numbers[3 * rank - 1 :],
            interleave=16 * interleave,
            swizzle=TENSOR_MAP_SWIZZLES[swizzle],
            l2_promotion=TENSOR_MAP_L2_PROMOTIONS[promotion],
            nan_fill=bool(fill),
        )

    def launch(self, name: str, tags: Sequence[str], *values: Any) -> None:
        arguments, kernel = values[: len(values) - len(tags)], choose_kernel([self.module], name)[1]
        sizes = dict(zip(tags, values[len(arguments) :], strict=True))
        # Like TVM's runtime, it launches one block where a dynamic shape asks for none.
        grid, block, cluster = (
            [sizes.get(f"{tag}.{axis}") or 1 for axis in "xyz"] for tag in ("blockIdx", "threadIdx", "clusterCtaIdx")
        )
        shape = LaunchShape.of(kernel, grid, block, cluster, sizes.get("tirx.use_dyn_shared_memory", 0))
        try:
            self.runs.append(self.executor.launch(self.module, kernel, arguments, shape, self.options))
        except UnfinishedError as error:
            raise UnfinishedError(str(error), [*in_sequence(self.runs, {}).findings, *error.findings]) from None
        if not self.runs[-1].finished:
            raise _Ended


def run_host_program(
    program: HostProgram, text: str, target: str, arguments: Sequence[object], options: RunOptions
) -> Simulation:
    """`text` is the PTX of its kernels. Arrays are copied, as `simulate` does it."""
    if len(arguments) != len(program.parameters):
        names = ", ".join(each.name for each in program.parameters)
        raise InputError(f"{program.name} takes {len(program.parameters)} arguments ({names}), not {len(arguments)}")
    host = _Host(text, target, options)
    shapes = {
        at: _shape(each, program.parameters[at])
        for at, each in enumerate(arguments)
        if program.parameters[at].is_buffer
    }
    given = [
        np.atleast_1d(each) if isinstance(each, np.ndarray) and at in shapes else each
        for at, each in enumerate(arguments)
    ]
    copies: list[Any] = copy_arguments(host.executor.memory, given)
    buffers = {at: copies[at].reshape(shape) for at, shape in shapes.items()}
    host.variables["count"] = len(arguments)
    host.variables["arguments"] = [
        _tensor(buffers[at], host.executor.memory) if at in buffers else _scalar(arguments[at], each)
        for at, each in enumerate(program.parameters)
    ]
    try:
        host.value(program.body)
    except _Ended:
        pass
    except ZeroDivisionError:
        raise InputError(f"with these arguments, the host code of {program.name} divides by zero") from None
    return in_sequence(host.runs, buffers)


def _shape(argument: Any, parameter: Parameter) -> tuple[int, ...]:
    array = as_array(np.atleast_1d(argument) if isinstance(argument, np.ndarray) else argument, parameter.name)
    if array is None:
        raise InputError(
            f"{parameter.name} is a buffer of {parameter.dtype}, and was given a {type(argument).__name__}"
        )
    if re.search(r"(?:int|float)[1-7](?!\d)", parameter.dtype):
        raise InputError(
            f"{parameter.name} is a buffer of {parameter.dtype}, which TVM packs into fewer than 8 bits and NumPy does "
            "not; give its packed bytes and the launch to tltoolkit.simulate"
        )
    if array.dtype.name != parameter.dtype:
        raise InputError(f"{parameter.name} is a buffer of {parameter.dtype}, and was given one of {array.dtype.name}")
    return tuple(argument.shape)


def _tensor(array: Array, memory: Memory) -> dict[int, Any]:
    strides = None if array.flags.c_contiguous else [each // array.itemsize for each in array.strides]
    fields = {_DATA: memory.address_of(array), _SHAPE: array.shape, _STRIDES: strides, _RANK: array.ndim}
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
