"""The pipelined Hopper GEMM, in TIRx: schedule primitives cannot give warps different jobs.

Each block stays resident and takes tile after tile. One producer thread keeps a ring of shared-memory stages
filled by TMA, and consumer warpgroups empty it with wgmma. Two mbarriers per stage pass it back and forth:
`full` completes when the stage's bytes have landed, `empty` when every warp that reads them is done.

`tiles.py` lists the options, and `tuner.py` sets them.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

from tvm import tirx
from tvm.script import tirx as T

from tltoolkit.gemm import Gemm
from tltoolkit.isa.archs import WARP_THREADS, WARPGROUP_THREADS
from tltoolkit.isa.instructions import TensorInstruction
from tltoolkit.kernels.hopper.epilogue import Output, define_epilogue
from tltoolkit.kernels.hopper.operands import Maps, prefetch, staged_operands, tensor_map
from tltoolkit.kernels.hopper.split_k_cluster import define_reduction, owner
from tltoolkit.kernels.hopper.split_k_workspace import define_addition, is_padded, padded_map, workspace_shape
from tltoolkit.kernels.hopper.tile_order import output_origin, tile_origin, walk_along_k
from tltoolkit.kernels.hopper.tiles import BARRIER_BYTES, CONSUMER_ROWS, REGISTERS, ROW_BYTES, WARP_ROWS, HopperTiles
from tltoolkit.kernels.matmul import index_dtype
from tltoolkit.kernels.wgmma import pin, register_count, wgmma
from tltoolkit.tir.compat import decorators

_WARPS = WARPGROUP_THREADS // WARP_THREADS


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


def pipelined_gemm(gemm: Gemm, instruction: TensorInstruction, tiles: HopperTiles) -> tirx.PrimFunc:
    a, b = staged_operands(gemm, tiles)
    depth = ROW_BYTES // gemm.dtype.bytes
    steps, tile_count = tiles.steps(gemm), tiles.count(gemm)
    clusters, blocks, sharers = tiles.clusters(gemm), tiles.cluster_size, tiles.sharers
    pieces = tiles.n // instruction.n
    registers = pieces * register_count(instruction)
    stored = tiles.stored(gemm)
    epilogue = define_epilogue(stored, tiles)
    add_up = define_reduction(tiles.splits, registers, gemm.acc.register)
    c_shape = [tirx.IntImm(index_dtype(gemm), extent) for extent in gemm.c_shape]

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
            row, col = T.meta_var(computed_once(*tile_origin(gemm, tiles, tile, rank)))
            first_k, k_stride = T.meta_var(computed_once(*walk_along_k(gemm, tiles, tile, rank)))
            (arriving,) = T.meta_var(computed_once(a.arriving_bytes(row) + b.arriving_bytes(col)))
            for step in T.serial(steps, unroll=False):
                wait(ring.empty(slot[0]), slot[1] ^ 1)  # passes at once on the first lap
                full: T.let = ring.full(slot[0])
                T.ptx["mbarrier.arrive.expect_tx.shared::cta.b64"](full, T.cast(arriving, "uint32"))
                k: T.let = first_k + step * k_stride
                a.fetch(ring.stage(slot[0]), a_maps, (row, k), full, rank, evict_first[0])
                b.fetch(ring.stage(slot[0]) + T.uint32(a.bytes), b_maps, (col, k), full, rank, evict_first[0])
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
    def multiply(ring: Ring, slot: Any, acc: Any, consumer: Any, lane: Any, meanwhile: Any) -> None:
        """One tile. `meanwhile(step)` runs while the Tensor Cores work on that step."""
        previous = T.alloc_local((1,), "int32")
        previous[0] = 0
        for step in T.serial(steps, unroll=False):
            wait(ring.full(slot[0]), slot[1])
            a_tile: T.let = a.descriptor(ring.stage(slot[0]), consumer * CONSUMER_ROWS)
            b_tile: T.let = b.descriptor(ring.stage(slot[0]) + T.uint32(a.bytes), 0)
            T.ptx["wgmma.fence.sync.aligned"]()
            for part in T.serial(depth // instruction.k, unroll=True):
                for piece in T.unroll(pieces):
                    wgmma(
                        instruction,
                        acc,
                        (
                            a.moved(a_tile, 0, part * instruction.k),
                            b.moved(b_tile, piece * instruction.n, part * instruction.k),
                        ),
                        (a.k_major, b.k_major),
                        accumulate=step + part > 0,
                        first=piece * register_count(instruction),
                    )
            T.ptx["wgmma.commit_group.sync.aligned"]()
            # This step stays in flight, so the Tensor Cores never wait for us. The one before it is done.
            T.ptx["wgmma.wait_group.sync.aligned"](1)
            if step > 0:
                release(ring.empty(previous[0]), lane)
            if tiles.overlap:
                meanwhile(step)
            previous[0] = slot[0]
            advance(slot)
        T.ptx["wgmma.wait_group.sync.aligned"](0)
        release(ring.empty(previous[0]), lane)
        for number in T.serial(registers, unroll=True):
            pin(acc[number])

    @decorators.inline
    def store_share(results: Any, origin: Any, output: Output, step: Any) -> None:
        """Store the tile before, if there is one, with its panels spread evenly over the steps."""
        if origin[0] >= 0:
            for panel in T.serial(epilogue.panels, unroll=True):
                if step == panel * steps // epilogue.panels:
                    epilogue.store(results, panel, origin, output)

    def stores_at_once(tile: Any, rank: Any, warp: Any) -> Any:
        if tiles.overlap:
            return tile + clusters >= tile_count  # no tile follows to hide it
        return rank == owner(warp, tiles.splits) if tiles.splits > 1 else True

    @decorators.inline
    def consume(ring: Ring, slot: Any, output: Output, first_tile: Any, rank: Any) -> None:
        acc = T.alloc_local((registers,), gemm.acc.register)
        results = T.alloc_local((epilogue.registers,), epilogue.dtype)
        origin = T.alloc_local((2,), "int32")  # of the results
        origin[0] = -1
        origin[1] = -1
        for tile in T.serial(first_tile, tile_count, step=clusters, unroll=False):
            store_previous = T.meta_var(partial(store_share, results, origin, output))
            multiply(ring, slot, acc, output.warp // _WARPS, output.lane, store_previous)
            if tiles.splits > 1:
                add_up(acc, ring.base, rank, output.warp, output.lane)
            epilogue.take(acc, results)
            row, col = T.meta_var(output_origin(gemm, tiles, tile, rank))
            origin[0] = row
            origin[1] = col
            if stores_at_once(tile, rank, output.warp):
                for panel in T.serial(epilogue.panels, unroll=True):
                    epilogue.store(results, panel, origin, output)
        if tiles.tma_store:
            # Shared memory must outlive the stores that still read it.
            if output.lane == 0:
                T.ptx["cp.async.bulk.wait_group.read"](0)

    def describe_output(target: Any) -> Any:
        if is_padded(gemm, tiles):
            return padded_map(gemm, tiles, target)
        return tensor_map("c_map", target, stored.out, WARP_ROWS, tiles.panel_bytes) if tiles.tma_store else None

    @decorators.inline
    def launch(a_matrix: Any, b_matrix: Any, target: Any) -> None:
        a_maps, b_maps = T.meta_var((a.describe("a", a_matrix), b.describe("b", b_matrix)))
        c_map = T.meta_var(describe_output(target))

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
                consume(ring, slot, Output(target, c_map, ring.staging(), warp - _WARPS, lane), block // blocks, rank)

    @decorators.prim_func()
    def kernel(a_handle: T.handle, b_handle: T.handle, c_handle: T.handle) -> None:
        A = T.match_buffer(a_handle, gemm.a_shape, gemm.dtype.storage)
        B = T.match_buffer(b_handle, gemm.b_shape, gemm.dtype.storage)
        C = T.match_buffer(c_handle, c_shape, gemm.out.storage)
        if tiles.parts > 1:
            sums = T.alloc_buffer(workspace_shape(gemm, tiles), gemm.acc.storage, scope="global")
            launch(A, B, sums)
            define_addition(gemm, tiles)(sums, C)
        else:
            launch(A, B, C)

    return kernel.with_attr("global_symbol", "gemm")
