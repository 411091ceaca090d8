"""Evaluate a user's expression for a run of neighbouring elements, with as few loads as possible.

TVM's vectoriser would turn the arithmetic into vectors too, and CUDA has no vector form of most of it. So only the
loads are vectors here. They go to registers first, which also lets a kernel start them long before it needs them.
"""

import operator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx
from tvm.script import tirx as T

from tltoolkit.isa.archs import VECTOR_BYTES
from tltoolkit.tir.expressions import map_loads, zero_unless
from tltoolkit.tir.ir import as_type_of, collect, identity, mentions, sequence, substitute
from tltoolkit.tir.vectors import dtype_of, is_cuda_vector, known_divisor, zero_filled

EXPLICIT_UNROLL = "pragma_unroll_explicit"
_REGISTERS = {16: ("unsigned short", "h"), 32: ("unsigned", "r")}
"""By its bits, the C++ type of a register and its constraint in inline PTX."""


def unrolled_loop(variable: Any, extent: int, body: Any) -> Any:
    """Printed under `#pragma unroll`."""
    start, end = as_type_of(variable, 0), as_type_of(variable, extent)
    return tirx.For(variable, start, end, tirx.ForKind.UNROLLED, body, None, {EXPLICIT_UNROLL: 0})


def vector_loop(variable: Any, extent: int, body: Any) -> Any:
    return tirx.For(variable, as_type_of(variable, 0), as_type_of(variable, extent), tirx.ForKind.VECTORIZED, body)


@dataclass(frozen=True)
class RunInput:
    """One load of the expression, from a flat buffer."""

    load: Any
    guards: list[Any]
    count: int
    """The different elements that a run reads. Neighbours share one, where values are packed or broadcast."""
    width: int
    """How many of them one instruction loads."""

    @property
    def dtype(self) -> str:
        return str(self.load.ty.dtype)


class Run:
    """`value` at `lanes` neighbouring positions of the variable `along`, the first of which is a multiple of `lanes`.

    Loads whose address or guard depends on `late` stay in the expression. In the methods, `at` gives the variables
    by their `identity`, with `along` at the run's first position. `held` has a buffer for each input, with `count`
    elements for each `slot`.
    """

    def __init__(self, value: Any, along: Any, lanes: int, late: Any = None) -> None:
        self.along, self.lanes = along, lanes
        self.inputs: list[RunInput] = []
        self._stand_ins: list[Any] = []

        def stand_in(load: Any, guards: list[Any]) -> Any:
            if late is not None and mentions([load, guards], {identity(late)}):
                return load
            for known, variable in zip(self.inputs, self._stand_ins, strict=True):
                if tvm_ffi.structural_equal([known.load, known.guards], [load, guards]):
                    return variable
            self.inputs.append(self._input(load, guards))
            self._stand_ins.append(tirx.Var(load.source.name, load.ty))
            return self._stand_ins[-1]

        self._value = map_loads(value, stand_in)
        # A load gives zero where its guards fail, so a padded copy need not test them again.
        if any((copied := zero_filled(self._value)[0]).same_as(each) for each in self._stand_ins):
            self._value = copied

    def _input(self, load: Any, guards: list[Any]) -> RunInput:
        number, lane, analyzer = tirx.Var("run", self.along.ty), tirx.Var("lane", self.along.ty), tvm.sym.Analyzer()
        analyzer.bind(lane, tvm.ir.Range(as_type_of(lane, self.lanes)))
        analyzer.update(number, tvm.sym.ConstIntBound(0, 2**31 // self.lanes - 1))

        def simplified(expression: Any, position: Any) -> Any:
            return analyzer.simplify(substitute(expression, {identity(self.along): number * self.lanes + position}))

        if not any(mentions(simplified(each, lane), {identity(lane)}) for each in guards):
            (index,) = load.indices
            start, offset = simplified(index, 0), simplified(index, lane)
            for count in (2**power for power in range(self.lanes.bit_length())):
                if analyzer.can_prove_equal(offset, start + lane // (self.lanes // count)):
                    return RunInput(load, guards, count, _widest(dtype_of(load), count, known_divisor(analyzer, start)))
        return RunInput(load, guards, self.lanes, 1)

    @property
    def loads(self) -> int:
        """Instructions, for the whole run."""
        return sum(each.count // each.width for each in self.inputs)

    def _moved(self, at: dict[int, Any], lanes: Any) -> dict[int, Any]:
        return at | {identity(self.along): at[identity(self.along)] + as_type_of(self.along, lanes)}

    def fetch(self, held: list[Any], slot: Any, at: dict[int, Any]) -> Any:
        """The statement that loads a run's inputs."""
        loops = []
        for each, registers in zip(self.inputs, held, strict=True):
            part, lane = tirx.Var("part", "int32"), tirx.Var("lane", each.load.indices[0].ty)
            here = self._moved(at, part * (each.width * self.lanes // each.count))
            source = tirx.BufferLoad(each.load.source, [substitute(each.load.indices[0], here) + lane])
            guards = [substitute(guard, here) for guard in each.guards]
            value = _load_if(guards, source) if each.width == 1 else zero_unless(guards, source)
            place = as_type_of(lane, slot * each.count + part * each.width) + lane
            copy = vector_loop(lane, each.width, tirx.BufferStore(registers, value, [place]))
            loops.append(unrolled_loop(part, each.count // each.width, copy))
        return sequence(loops)

    def value(self, held: list[Any], slot: Any, at: dict[int, Any], lane: Any) -> Any:
        """The expression at one position of a run that has been fetched."""
        fetched = {
            identity(variable): tirx.BufferLoad(registers, [slot * each.count + lane // (self.lanes // each.count)])
            for each, variable, registers in zip(self.inputs, self._stand_ins, held, strict=True)
        }
        return substitute(self._value, self._moved(at, lane) | fetched)


def _load_if(guards: list[Any], load: Any) -> Any:
    """`load if all(guards) else 0`, as one predicated instruction. Given C++, NVRTC branches around each such load."""
    dtype, reads_more = dtype_of(load), collect([guards, load.indices], tvm.ir.TensorLoad)
    if not guards or reads_more or dtype.bits not in _REGISTERS or str(dtype) == "bool":
        return zero_unless(guards, load)
    (ctype, constraint), name = _REGISTERS[dtype.bits], f"tltoolkit_load_if_b{dtype.bits}"
    instruction = f"{{ .reg .pred p; setp.ne.u32 p, %2, 0; @p ld.global.b{dtype.bits} %0, [%1]; }}"
    body = f'{ctype} x = 0; asm volatile("{instruction}" : "+{constraint}"(x) : "l"(from), "r"(holds)); return x;'
    source = f"\n__forceinline__ __device__ {ctype} {name}(const void* from, unsigned holds) {{ {body} }}\n"
    holds = reduce(operator.and_, (tirx.Cast("uint32", each) for guard in guards for each in _conjuncts(guard)))
    bits = T.cuda.func_call(name, T.address_of(load), holds, source_code=source, return_type=f"uint{dtype.bits}")
    return T.reinterpret(str(dtype), bits)


def _conjuncts(condition: Any) -> list[Any]:
    return [*_conjuncts(condition.a), *_conjuncts(condition.b)] if isinstance(condition, tirx.And) else [condition]


def _widest(dtype: tvm.DataType, count: int, alignment: int) -> int:
    if str(dtype) == "bool" or dtype.bits < 8:
        return 1
    widths = (2**power for power in range(count.bit_length()))
    fitting = (each for each in widths if alignment % each == 0 and each * dtype.bits <= 8 * VECTOR_BYTES)
    return int(max(each for each in fitting if is_cuda_vector(dtype, each)))
