"""Tile sizes for the tensorized kernels. Plain arithmetic: nothing here needs TVM."""

from dataclasses import dataclass, replace
from math import gcd, prod
from typing import Any

from tltoolkit.gemm import Gemm, Shape
from tltoolkit.gemm.access import GATHERED_LANES, Access, Storage
from tltoolkit.isa.archs import VECTOR_BYTES, Arch
from tltoolkit.isa.features import Feature
from tltoolkit.isa.instructions import TensorInstruction, TensorPath

STAGING_PAD = 8
"""Elements added to each row of the block tile of C, which leaves through shared memory."""
_SMALLEST_ASYNC_COPY_BYTES = _REGISTER_BYTES = 4
_BLOCKS_TO_FILL_A_GPU = 96
_COMPUTING_BLOCKS = ((128, 10 * _BLOCKS_TO_FILL_A_GPU), (64, 2 * _BLOCKS_TO_FILL_A_GPU), (32, 1))
"""A block's extent in the computed operand, and how many blocks that needs: several must share a multiprocessor."""
_PRODUCTS_PER_FETCH = 64
"""A 128x128 block is taken to spend as long on its copies as on its multiplies."""
_SHORTEST_SWIZZLED_ROW = 32
_STEP_BYTES, _LONG_STEP_BYTES = 64, 128
_LONGEST_STEP_IN_REGISTERS, _B_ELEMENTS_PER_STEP = 128, 4096
_DATA_REGISTERS = 192
"""Of a thread's 255: for its sums and what it has fetched ahead. Fragments and addresses take the rest."""


@dataclass(frozen=True)
class Tiles:
    """How a tensorized kernel divides its work."""

    block: Shape
    """What one thread block multiplies per step of its loop over K."""
    team: tuple[int, int]
    """The piece of C that one warp, or one warpgroup for wgmma, keeps in registers."""
    stages: int
    """Steps of K that shared memory holds at once. With more than one, cp.async fetches ahead."""
    swizzle: bool = False
    """Whether the tiles of A and B avoid bank conflicts by a swizzle, rather than by padded rows."""
    through_registers: bool = False
    """Whether threads fetch the next step into registers while this one is multiplied, where cp.async cannot."""

    @property
    def teams(self) -> int:
        return self.block.m // self.team[0] * (self.block.n // self.team[1])


def ceil_div(amount: Any, unit: int) -> Any:
    """Of an int, or of one of TVM's expressions."""
    return (amount + (unit - 1)) // unit


def cover(extent: int, smallest: int, largest: int) -> int:
    """The least power of two that reaches `extent`, kept within the bounds."""
    return max(smallest, min(largest, 1 << (extent - 1).bit_length()))


def vector_bytes(row_bytes: int) -> int:
    """The widest access that stays aligned in every row of a matrix."""
    return gcd(row_bytes, VECTOR_BYTES)


def needs_transpose(instruction: TensorInstruction, k_major: bool) -> bool:
    """Whether an operand has to be turned K-major on its way into shared memory."""
    return not (k_major or instruction.transposes)


def choose_tiles(gemm: Gemm, arch: Arch, instruction: TensorInstruction) -> Tiles:
    """Take the largest block that the problem fills and that still leaves a block for most multiprocessors."""
    m, n, k = gemm.shape
    if any(each.storage is Storage.COMPUTED for each in gemm.access[:2]) and k > _LONGEST_STEP_IN_REGISTERS:
        return _tiles_for_computing(gemm, arch, instruction)
    is_async = _copies_asynchronously(gemm, arch, instruction)
    through_registers = not is_async and k > _LONGEST_STEP_IN_REGISTERS
    for most_m, most_n in ((128, 128), (128, 64), (64, 64), (64, 32 if through_registers else 64)):
        block_m, block_n = cover(m, max(16, instruction.m), most_m), cover(n, 16, most_n)
        staging_bytes = _staging_bytes(gemm, block_m, block_n)
        fits = staging_bytes <= arch.block_shared_bytes
        if fits and gemm.batch * ceil_div(m, block_m) * ceil_div(n, block_n) >= _BLOCKS_TO_FILL_A_GPU:
            break
    if instruction.path is TensorPath.WGMMA:
        team = (instruction.m, block_n)
    else:
        # A C that is stored element by element needs more warps for that.
        widest = 64 if gemm.access[2].storage is Storage.STRIDED else 32
        team = (cover(block_m // 2, 16, 64), cover(block_n // 2, 16, widest))

    if k * gemm.dtype.bytes >= 4 * _LONG_STEP_BYTES and is_async:
        step_bytes, stages = _pipeline_that_fits(arch, block_m, block_n, staging_bytes)
        block = Shape(block_m, block_n, step_bytes // gemm.dtype.bytes)
        # WMMA knows only pitches, and TVM's InjectPermutedLayout only 16-bit values in rows that are not too short.
        swizzle = instruction.path is TensorPath.MMA and gemm.dtype.bits == 16 and min(block) >= _SHORTEST_SWIZZLED_ROW
        return Tiles(block, team, stages, swizzle)
    if through_registers:
        # A step waits once for memory, so narrow blocks take long ones.
        step = cover(_B_ELEMENTS_PER_STEP // block_n, _STEP_BYTES // gemm.dtype.bytes, _LONGEST_STEP_IN_REGISTERS)
        return _through_registers(gemm, arch, instruction, Shape(block_m, block_n, step), team)
    return Tiles(
        Shape(block_m, block_n, cover(k, _shortest_step(instruction), _STEP_BYTES // gemm.dtype.bytes)), team, 1
    )


def with_odd_rows(gemm: Gemm) -> Gemm:
    """For a symbolic length of row: its elements are reached one by one, like those of a convolution's input."""
    a, b, c = gemm.access
    odd = Access(Storage.STRIDED, 1)
    a, b = (
        Access(Storage.COMPUTED, GATHERED_LANES) if each == odd and gemm.dtype.bits == 16 else each for each in (a, b)
    )
    return replace(gemm, found=(a, b, Access(Storage.GATHERED, 1) if c == odd else c))


def _staging_bytes(gemm: Gemm, block_m: int, block_n: int) -> int:
    return block_m * (block_n + STAGING_PAD) * gemm.acc.bytes


def _shortest_step(instruction: TensorInstruction) -> int:
    return max(instruction.k, VECTOR_BYTES // instruction.dtype.bytes)


def _through_registers(
    gemm: Gemm, arch: Arch, instruction: TensorInstruction, block: Shape, team: tuple[int, int]
) -> Tiles:
    """With the longest step that fits, up to that of `block`."""
    tiles = Tiles(block, team, 1, through_registers=True)
    room = arch.block_shared_bytes - _staging_bytes(gemm, block.m, block.n)
    while tiles.block.k > _shortest_step(instruction) and not _step_fits(gemm, instruction, tiles, room):
        tiles = replace(tiles, block=tiles.block._replace(k=tiles.block.k // 2))
    return tiles


def _tiles_for_computing(gemm: Gemm, arch: Arch, instruction: TensorInstruction) -> Tiles:
    """Where an operand's elements take work, a block uses each as often as it can, and has more warps to do it."""
    m, n, k = gemm.shape
    for most, least_blocks in _COMPUTING_BLOCKS:
        most_m, most_n = (128, most) if gemm.access[1].storage is Storage.COMPUTED else (most, 128)
        block_m, block_n = cover(m, max(16, instruction.m), most_m), cover(n, 16, most_n)
        fits = 2 * _staging_bytes(gemm, block_m, block_n) <= arch.block_shared_bytes
        if fits and gemm.batch * ceil_div(m, block_m) * ceil_div(n, block_n) >= least_blocks:
            break
    if instruction.path is TensorPath.WGMMA:
        team = (instruction.m, block_n)
    else:
        team = (cover(block_m // 2, 16, 64 if block_n > 32 else 32), cover(block_n // 2, 16, 32))
    step_bytes = _LONG_STEP_BYTES * (1 if block_n > 32 else 2 if block_m > 16 else 4)
    block = Shape(block_m, block_n, cover(k, _shortest_step(instruction), step_bytes // gemm.dtype.bytes))
    return _through_registers(gemm, arch, instruction, block, team)


def relative_time(gemm: Gemm, tiles: Tiles) -> float:
    """Enough to rank tiles on one GEMM: each round of blocks multiplies whole tiles, and fetches their operands."""
    (m, n, _), block = gemm.shape, tiles.block
    rounds = max(1.0, gemm.batch * ceil_div(m, block.m) * ceil_div(n, block.n) / _BLOCKS_TO_FILL_A_GPU)
    return float(rounds * (block.m * block.n + _PRODUCTS_PER_FETCH * (block.m + block.n)))


def _pipeline_that_fits(arch: Arch, block_m: int, block_n: int, staging_bytes: int) -> tuple[int, int]:
    """Bytes of K per step, and stages. Long steps halve the barriers."""
    pitch = _LONG_STEP_BYTES + VECTOR_BYTES
    # A third stage is worth less than a second block on the multiprocessor, which hides this one's barriers.
    stages = 3 if 2 * 3 * (block_m + block_n) * pitch <= arch.block_shared_bytes else 2
    # TVM lays the tile of C over one operand's stages, but not always over both.
    fits = staging_bytes + stages * max(block_m, block_n) * pitch <= arch.block_shared_bytes
    return (_LONG_STEP_BYTES, stages) if fits else (_STEP_BYTES, 3)


def _step_fits(gemm: Gemm, instruction: TensorInstruction, tiles: Tiles, room: int) -> bool:
    """Whether threads have registers to load a step ahead, and its padded tiles take no more than `room` bytes."""
    (*extents, step), size, pad = tiles.block, gemm.dtype.bytes, VECTOR_BYTES // gemm.dtype.bytes
    # Each load takes a register, however narrow it is.
    register_bytes = (min(each, _REGISTER_BYTES) for each in copy_bytes(gemm, instruction))
    fetched = sum(extent * step * size // each for extent, each in zip(extents, register_bytes, strict=True))
    has_registers = prod(extents) + fetched <= _DATA_REGISTERS * tiles.teams * instruction.path.threads
    return has_registers and sum((extent + pad) * (step + pad) * size for extent in extents) <= room


def copy_bytes(gemm: Gemm, instruction: TensorInstruction) -> tuple[int, ...]:
    """How much of A and of B a thread copies to shared memory at a time."""
    operands = zip(gemm.access, (gemm.layout.a_k_major, gemm.layout.b_k_major), strict=False)
    return tuple(
        gemm.dtype.bytes if needs_transpose(instruction, k_major) else vector_bytes(access.alignment * gemm.dtype.bytes)
        for access, k_major in operands
    )


def _copies_asynchronously(gemm: Gemm, arch: Arch, instruction: TensorInstruction) -> bool:
    transposes = any(needs_transpose(instruction, each) for each in (gemm.layout.a_k_major, gemm.layout.b_k_major))
    return (
        arch.has(Feature.CP_ASYNC)
        and not transposes
        and all(each.storage is not Storage.COMPUTED for each in gemm.access[:2])
        and min(copy_bytes(gemm, instruction)) >= _SMALLEST_ASYNC_COPY_BYTES
    )
