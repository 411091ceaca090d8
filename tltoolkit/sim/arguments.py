"""A launch's arguments as the bytes of its parameters."""

import ctypes
import sys
from collections.abc import Callable, Sequence

import numpy as np

from tltoolkit.errors import InputError
from tltoolkit.isa.arrays import Array
from tltoolkit.ptx.layout import size_bytes
from tltoolkit.ptx.model import Variable
from tltoolkit.sim import tensor_maps
from tltoolkit.sim.host_arrays import in_place
from tltoolkit.sim.launch import TensorMap
from tltoolkit.sim.memory import Memory
from tltoolkit.sim.program import Program

_POINTER_BYTES = 8
_MAX_PARAMETER_BYTES = 32764


def require_list(arguments: Sequence[object]) -> None:
    if isinstance(arguments, str | bytes) or not isinstance(arguments, Sequence):
        raise InputError("give the kernel's arguments as a list")


def pack_arguments(
    program: Program, memory: Memory, place: Callable[[str, bytes], int], arguments: Sequence[object]
) -> tuple[Array, dict[int, Array]]:
    """The bytes of the parameters, and each buffer by its argument's position. Arrays get mapped in place."""
    kernel = program.linked.kernel
    if len(arguments) != len(kernel.parameters):
        kinds = ", ".join(_describe(each) for each in kernel.parameters) or "none"
        raise InputError(f"{kernel.name} takes {len(kernel.parameters)} arguments ({kinds}), not {len(arguments)}")
    if misplaced := [each for each in kernel.parameters if each.space != "param"]:
        raise InputError(f"line {misplaced[0].line}: the parameter {misplaced[0].name} must be declared .param")
    if program.parameters.size > _MAX_PARAMETER_BYTES:
        raise InputError(f"the parameters of {kernel.name} are over the limit of {_MAX_PARAMETER_BYTES} bytes")
    packed, buffers = np.zeros(program.parameters.size, np.uint8), {}
    for position, (argument, parameter) in enumerate(zip(arguments, kernel.parameters, strict=True)):
        name, size = f"argument {position}", size_bytes(parameter) or 0
        array = in_place(argument.array if isinstance(argument, TensorMap) else argument, name)
        if array is None:
            data, given = _by_value(argument, parameter, name), ""
        else:
            buffers[position], address = array, memory.address_of(array, name)
            data, given = address.to_bytes(_POINTER_BYTES, "little"), "a buffer"
            if isinstance(argument, TensorMap):
                data, given = tensor_maps.encode(argument, array, address, name), "a tensor map"
        if isinstance(data, tensor_maps.EncodedMap) and size == _POINTER_BYTES:
            data = place(f"the tensor map of {name}", data).to_bytes(_POINTER_BYTES, "little")
        if len(data) != size:
            given = given or f"{len(data)} bytes"
            raise InputError(f"{name} of {kernel.name} is {_describe(parameter)}, and was given {given}")
        start = program.parameters.offsets[parameter.name]
        packed[start : start + size] = np.frombuffer(data, np.uint8)
    return packed, buffers


def _by_value(argument: object, parameter: Variable, name: str) -> bytes:
    size = size_bytes(parameter) or 0
    if isinstance(argument, bytes):
        return argument
    if isinstance(argument, np.generic | np.ndarray):
        if argument.dtype.kind in "iu" and parameter.dtype.startswith("f"):
            raise InputError(f"{name} is {_describe(parameter)}, and was given an integer")
        return argument.tobytes()
    if isinstance(argument, bytearray | ctypes.Structure | ctypes.Union | ctypes.Array | ctypes._SimpleCData):
        return bytes(argument)
    if isinstance(argument, int) and not parameter.dtype.startswith("f"):
        if not -(256**size) // 2 <= argument < 256**size:
            raise InputError(f"{name} is {_describe(parameter)}, which cannot hold {argument}")
        return int(argument % 256**size).to_bytes(size, "little")
    if isinstance(argument, int | float) and parameter.dtype[0] in "fb" and size in (4, 8):
        if isinstance(argument, int) and abs(argument) > sys.float_info.max:
            raise InputError(f"{name} is {_describe(parameter)}, which cannot hold so large a number")
        return np.array(argument, f"f{size}").tobytes()
    raise InputError(f"{name} is {_describe(parameter)}, and cannot be given a {type(argument).__name__}")


def _describe(parameter: Variable) -> str:
    return f".{parameter.dtype}" if parameter.elements == 1 else f"{size_bytes(parameter)} bytes"
