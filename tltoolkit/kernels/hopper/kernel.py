"""The pipelined Hopper GEMM, in TIRx: schedule primitives cannot give warps different jobs.

Each block stays resident and takes tile after tile. One producer thread keeps a ring of shared-memory stages
filled by TMA, and consumer warpgroups empty it with wgmma. Two mbarriers per stage pass it back and forth:
`full` completes when the stage's bytes have landed, `empty` when every warp that reads them is done.

`tiles.py` lists the options, and `tuner.py` sets them.
"""

from dataclasses import dataclass, replace
from typing import Any

from tvm.script import tirx as T

from tltoolkit.gemm import Shape
from tltoolkit.isa.archs import WARP_THREADS, WARPGROUP_THREADS
from tltoolkit.isa.instructions import TensorInstruction
from tltoolkit.kernels.hopper.early_start import wait_for_earlier_kernels
from tltoolkit.kernels.hopper.finishing import Finishing, Waiting
from tltoolkit.kernels.hopper.operands import Maps, staged_operands
from tltoolkit.kernels.hopper.results import Output
from tltoolkit.kernels.hopper.split_k_cluster import define_reduction, owner
from tltoolkit.kernels.hopper.split_k_workspace import define_addition, workspace_map, workspace_shape
from tltoolkit.kernels.hopper.tensor_maps import prefetch
from tltoolkit.kernels.hopper.tile_order import launched_clusters, output_origin, tile_origin, walk_along_k
from tltoolkit.kernels.hopper.tiles import BARRIER_BYTES, CONSUMER_ROWS, REGISTERS, ROW_BYTES, HopperTiles
from tltoolkit.kernels.wgmma import pin, register_count, wgmma
from tltoolkit.tir.compat import decorators
from tltoolkit.tir.matmul import Matmul, SizedGemm

_WARPS = WARPGROUP_THREADS // WARP_THREADS
_PREFETCH_STEPS = 8
"""This long before a tile ends, the inputs of its epilogue start on their way to L2."""


@dataclass(frozen=True)
class Ring:
    """Shared addresses: the stages, then the staging area for C, then the barriers."""

    base: Any
    tiles: HopperTiles

    def stage(self, index: Any) -> Any:
        return self.base + T.cast(index * self.tiles.stage_bytes, "uint32")

    def staging(self) -> Any:
        return self.stage(self.tiles.stages)

    def full(self, index: Any) -> Any:
        return self.staging() + T.cast(self.tiles.staging_bytes + index * BARRIER_BYTES, "uint32")

    def empty(self, index: Any) -> Any:
        return self.full(self.tiles.stages + index)


def computed_once(*values: Any) -> tuple[Any, ...]:
    """Hold integers in variables. TVM would copy a `T.let` into each use, and NVRTC would leave it in the loop."""
    held = T.alloc_local((len(values),), "int32")
    for index, value in enumerate(values):
        T.buffer_store(held, value, [index])
    return tuple(held[index] for index in range(len(values)))


def _in_32_bits(gemm: SizedGemm) -> SizedGemm:
    """TMA's coordinates have 32 bits, and so has all that counts tiles."""
    batch, *shape = (each if isinstance(each, int) else T.cast(each, "int32") for each in (gemm.batch, *gemm.shape))
    return replace(gemm, batch=batch, shape=Shape(*shape))


def pipelined_gemm(matmul: Matmul, gemm: SizedGemm, instruction: TensorInstruction, tiles: HopperTiles) -> Any:
    """The statement that describes the matrices to TMA and launches the kernel."""
    gemm = _in_32_bits(gemm)
    a, b = staged_operands(matmul, gemm, tiles)
    left, right = tiles.turned(a, b)
    left_start, right_start = map(T.uint32, tiles.turned(0, a.bytes))
    depth = ROW_BYTES // gemm.dtype.bytes
    steps, tile_count = tiles.steps(gemm), tiles.count(gemm)
    clusters, blocks, sharers = launched_clusters(gemm, tiles), tiles.cluster_size, tiles.sharers
    pieces = tiles.width // instruction.n
    registers = pieces * register_count(instruction)
    finishing, stored = Finishing(matmul, gemm, tiles), tiles.stored(gemm)
    add_up = define_reduction(tiles.splits, registers, gemm.acc.register)

    @decorators.inline
    def wait(barrier: Any, parity: Any) -> None:
        done = T.alloc_local((1,), "uint32")
        done[0] = T.uint32(0)
        while done[0] == T.uint32(0):
            T.ptx["mbarrier.try_wait.parity.shared::cta.b64"](done[0], barrier, T.cast(parity, "uint32"))

    @decorators.inline
    def advance(slot: Any) -> None:
        """`slot` holds the stage, and the parity of the laps made around the ring."""
        slot[0] = slot[0] + 1
        if slot[0] == tiles.stages:
            slot[0] = 0
            slot[1] = slot[1] ^ 1

    @decorators.inline
    def produce(ring: Ring, slot: Any, a_maps: Maps, b_maps: Maps, first_tile: Any, rank: Any) -> None:
        evict_first = T.alloc_local((1,), "uint64")
        if tiles.streamed != "":
            T.ptx["createpolicy.fractional.L2::evict_first.b64"](evict_first[0])
        for tile in T.serial(first_tile, tile_count, step=clusters, unroll=False):
            row, col, batch = T.meta_var(computed_once(*tile_origin(gemm, tiles, tile, rank)))
            first_k, k_stride = T.meta_var(computed_once(*walk_along_k(gemm, tiles, tile, rank)))
            (arriving,) = T.meta_var(computed_once(a.arriving_bytes(row) + b.arriving_bytes(col)))
            for step in T.serial(steps, unroll=False):
                wait(ring.empty(slot[0]), slot[1] ^ 1)  # passes at once on the first lap
                full: T.let = ring.full(slot[0])
                T.ptx["mbarrier.arrive.expect_tx.shared::cta.b64"](full, T.cast(arriving, "uint32"))
                k: T.let = first_k + step * k_stride
                a.fetch(ring.stage(slot[0]), a_maps, (row, k, batch), full, rank, evict_first[0])
                b.fetch(ring.stage(slot[0]) + T.uint32(a.bytes), b_maps, (col, k, batch), full, rank, evict_first[0])
                advance(slot)
        if sharers > 1:
            # The other block's consumers signal our barriers, so this block must outlive their last signal.
            for _stage in T.serial(tiles.stages, unroll=False):
                wait(ring.empty(slot[0]), slot[1] ^ 1)
                advance(slot)

    @decorators.inline
    def release(barrier: Any, lane: Any) -> None:
        """Tell every producer that writes to a stage that this warp has finished reading it."""
        if lane < sharers:
            if sharers > 1:
                remote = T.alloc_local((1,), "uint32")
                T.ptx["mapa.shared::cluster.u32"](remote[0], barrier, T.cast(lane, "uint32"))
                T.ptx["mbarrier.arrive.shared::cluster.b64"](remote[0])
            else:
                T.ptx["mbarrier.arrive.shared::cta.b64"](barrier)

    @decorators.inline
    def multiply(ring: Ring, slot: Any, acc: Any, origin: Any, waiting: Waiting, output: Output) -> None:
        """One tile. With `overlap`, the tile that is `waiting` is finished while the Tensor Cores work."""
        previous = T.alloc_local((1,), "int32")
        previous[0] = 0
        for step in T.serial(steps, unroll=False):
            wait(ring.full(slot[0]), slot[1])
            left_tile: T.let = left.descriptor(ring.stage(slot[0]) + left_start, output.warp // _WARPS * CONSUMER_ROWS)
            right_tile: T.let = right.descriptor(ring.stage(slot[0]) + right_start, 0)
            T.ptx["wgmma.fence.sync.aligned"]()
            for part in T.serial(depth // instruction.k, unroll=True):
                for piece in T.unroll(pieces):
                    wgmma(
                        instruction,
                        acc,
                        (
                            left.moved(left_tile, 0, part * instruction.k),
                            right.moved(right_tile, piece * instruction.n, part * instruction.k),
                        ),
                        (left.k_major, right.k_major),
                        accumulate=step + part > 0,
                        first=piece * register_count(instruction),
                    )
            T.ptx["wgmma.commit_group.sync.aligned"]()
            if tiles.overlap:
                finishing.start_share(waiting, output, step)
            # This step stays in flight, so the Tensor Cores never wait for us. The one before it is done.
            T.ptx["wgmma.wait_group.sync.aligned"](1)
            if step > 0:
                release(ring.empty(previous[0]), output.lane)
            if tiles.overlap:
                finishing.finish_share(waiting, output, step)
            if stored.fused is not None and stored.fused.input_bytes > 0:
                if step == T.max(steps - _PREFETCH_STEPS, 0):
                    finishing.prefetch_inputs(origin, output)
            previous[0] = slot[0]
            advance(slot)
        T.ptx["wgmma.wait_group.sync.aligned"](0)
        release(ring.empty(previous[0]), output.lane)
        for number in T.serial(registers, unroll=True):
            pin(acc[number])

    @decorators.inline
    def consume(ring: Ring, slot: Any, output: Output, first_tile: Any, rank: Any) -> None:
        acc = T.alloc_local((registers,), gemm.acc.register)
        waiting = T.meta_var(finishing.declare())
        for tile in T.serial(first_tile, tile_count, step=clusters, unroll=False):
            origin = T.meta_var(output_origin(gemm, tiles, tile, rank))
            multiply(ring, slot, acc, origin, waiting, output)
            if tiles.splits > 1:
                add_up(acc, ring.base, rank, output.warp, output.lane)
            finishing.take(waiting, acc, origin)
            if not tiles.overlap:
                if rank == owner(output.warp, tiles.splits) if tiles.splits > 1 else True:
                    finishing.at_once(waiting, output)
                if stored.fused is not None and tiles.stays:
                    # To ptxas the next tile's first wgmma reads the old sums, and the epilogue needs their registers.
                    for number in T.serial(registers, unroll=True):
                        acc[number] = T.cast(0, gemm.acc.register)
                        pin(acc[number])
        if tiles.overlap:
            finishing.at_once(waiting, output)  # no tile follows to hide the last
        if tiles.tma_store:
            # Shared memory must outlive the stores that still read it.
            if output.lane == 0:
                T.ptx["cp.async.bulk.wait_group.read"](0)

    @decorators.inline
    def launch(workspace: Any) -> None:
        a_maps, b_maps = T.meta_var((a.describe("a"), b.describe("b")))
        c_map = T.meta_var(workspace_map(gemm, tiles, workspace) if tiles.parts > 1 else finishing.describe_output())

        with T.attr({"tirx.device_entry": True}):
            T.attr({"tirx.launch_bounds_min_blocks_per_sm": 1})
            block = T.cta_id([clusters * blocks])
            rank = T.meta_var(T.cta_id_in_cluster([blocks]) if blocks > 1 else 0)
            warp = T.warp_id([(1 + tiles.consumers) * _WARPS])
            lane = T.lane_id([WARP_THREADS])
            shared = T.alloc_buffer((tiles.shared_bytes,), "uint8", scope="shared.dyn", align=1024)
            T.attr({"tirx.dyn_smem_bytes": tiles.shared_bytes})
            base: T.let = T.cuda.cvta_generic_to_shared(shared.ptr_to([0]))
            ring = T.meta_var(Ring(base, tiles))
            slot = T.alloc_local((2,), "int32")
            slot[0] = 0
            slot[1] = 0

            if warp == 0 and lane == 0:
                prefetch(a_maps.whole, a_maps.edge, b_maps.whole, b_maps.edge, c_map)
                for stage in T.unroll(tiles.stages):
                    T.ptx["mbarrier.init.shared::cta.b64"](ring.full(stage), T.uint32(1))
                    T.ptx["mbarrier.init.shared::cta.b64"](
                        ring.empty(stage), T.uint32(tiles.consumers * _WARPS * sharers)
                    )
                T.ptx["fence.mbarrier_init.release.cluster"]()
            # Publishes the initialised barriers to every thread that will signal them.
            if blocks > 1:
                T.cuda.cluster_sync()
            else:
                T.cuda.cta_sync()
            if tiles.starts_early:
                wait_for_earlier_kernels()

            if warp < _WARPS:
                if tiles.consumers > 1:
                    T.ptx["setmaxnreg.dec.sync.aligned.u32"](REGISTERS[tiles.consumers][0])
                if warp == 0:
                    # Only after `elect` does ptxas know that one lane is left. Otherwise it loops around each copy.
                    if T.cuda.elect_sync():
                        produce(ring, slot, a_maps, b_maps, block // blocks, rank)
                if tiles.splits > 1:
                    # The two barriers of `add_up` count every warp of the cluster.
                    T.cuda.warp_sync()
                    T.cuda.cluster_sync()
                    T.cuda.cluster_sync()
            else:
                if tiles.consumers > 1:
                    T.ptx["setmaxnreg.inc.sync.aligned.u32"](REGISTERS[tiles.consumers][1])
                consume(ring, slot, Output(c_map, ring.staging(), warp - _WARPS, lane), block // blocks, rank)

    @decorators.statement
    def kernel() -> None:
        if tiles.parts > 1:
            sums = T.alloc_buffer(workspace_shape(gemm, tiles), gemm.acc.storage, scope="global")
            launch(sums)
            define_addition(matmul, gemm, tiles)(sums)
        else:
            launch(None)

    return kernel
