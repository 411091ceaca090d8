"""The registers in which a thread's results wait for their store, while the accumulator takes the next tile."""

from dataclasses import dataclass
from typing import Any

from tvm.script import tirx as T

from tltoolkit.gemm import Gemm
from tltoolkit.isa.dtypes import DType
from tltoolkit.kernels.hopper.tiles import HopperTiles, holds_pairs
from tltoolkit.tir.compat.decorators import inline


@dataclass(frozen=True)
class Output:
    """Where one thread's results go. `warp` counts consumer warps."""

    tensor_map: Any
    staging: Any
    warp: Any
    lane: Any


def _unpacked(registers: Any, number: Any, dtype: DType) -> Any:
    if dtype.per_register == 1:
        return registers[number] if dtype.register == dtype.storage else T.reinterpret(dtype.storage, registers[number])
    bits = T.cast(registers[number // 2] >> T.cast(number % 2 * 16, "uint32"), "uint16")
    return T.reinterpret(dtype.storage, bits)


class Results:
    """They hold the sums at first. An epilogue replaces each by its result, whose type is `finished_type`.

    A register holds two 16-bit floats, or else one value that is widened to f32 or s32.
    """

    def __init__(self, gemm: Gemm, tiles: HopperTiles, finished_type: str) -> None:
        self._gemm, self.in_pairs = gemm, tiles.tma_store and holds_pairs(gemm)
        self._is_integer = gemm.acc.is_integer if gemm.fused is None else "float" not in finished_type
        self.count = tiles.width // 2 // (2 if self.in_pairs else 1)
        self.dtype = "uint32" if self.in_pairs else "float32"

        @inline
        def take(acc: Any, registers: Any) -> None:
            for pair in T.serial(tiles.width // 4, unroll=True):
                self._take_pair(acc, registers, 2 * pair)

        self.take = take

    def _take_pair(self, acc: Any, registers: Any, first: Any) -> None:
        gemm = self._gemm
        sums = [_unpacked(acc, first + each, gemm.acc) for each in range(2)]
        self._put(registers, first, sums, gemm.fused.sums if gemm.fused else gemm.out, gemm.acc.is_integer)

    def _put(self, registers: Any, first: Any, pair: list[Any], half: DType, is_integer: bool) -> None:
        if self.in_pairs:
            low, high = (T.cast(each, "float32") for each in pair)
            T.evaluate(T.ptx[f"cvt.rn.{half}x2.f32"](registers[first // 2], high, low))
            return
        wide = [
            T.reinterpret("float32", T.cast(each, "int32")) if is_integer else T.cast(each, "float32") for each in pair
        ]
        for offset, value in enumerate(wide):
            T.buffer_store(registers, value, [first + offset])

    def _get(self, registers: Any, number: Any, half: DType, is_integer: bool) -> Any:
        if self.in_pairs:
            return _unpacked(registers, number, half)
        return T.reinterpret("int32", registers[number]) if is_integer else registers[number]

    def value(self, registers: Any, number: Any) -> Any:
        """A sum, before the epilogue."""
        assert self._gemm.fused is not None
        return self._get(registers, number, self._gemm.fused.sums, self._gemm.acc.is_integer)

    def put_pair(self, registers: Any, first: Any, *pair: Any) -> None:
        """Replace two neighbouring sums by their results."""
        self._put(registers, first, list(pair), self._gemm.out, self._is_integer)

    def finished(self, registers: Any, number: Any) -> Any:
        """A result, perhaps in a wider type."""
        return self._get(registers, number, self._gemm.out, self._is_integer)
