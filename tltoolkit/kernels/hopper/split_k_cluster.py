"""Split-K within a cluster (the option `splits`): blocks that have each summed a part of K add up their tiles.

Each warp's rows have one owner among the blocks. All blocks write their sums for those rows into the owner's
shared memory, over its idle stages, and the owner adds them in a fixed order. So the result is the same in every
run, and needs neither a workspace nor a second kernel. `split_k_workspace.py` has the split that does.
"""

from collections.abc import Callable
from typing import Any

from tvm.script import tirx as T

from tltoolkit.isa.archs import VECTOR_BYTES, WARP_THREADS
from tltoolkit.kernels.wgmma import neighbours
from tltoolkit.tir.addresses import NO_REMOTE_ASYNC
from tltoolkit.tir.compat.decorators import inline

_WORDS = VECTOR_BYTES // 4


def owner(warp: Any, splits: int) -> Any:
    return warp % splits


def define_reduction(splits: int, registers: int, dtype: str) -> Callable[..., None]:
    """The macro `add_up(acc, stages, rank, warp, lane)`. Other warps must match its two cluster barriers."""
    vectors = registers // _WORDS

    def place(stages: Any, sender: Any, warp: Any, vector: Any, lane: Any) -> Any:
        inbox = warp - owner(warp, splits) + sender
        return stages + T.cast(((inbox * vectors + vector) * WARP_THREADS + lane) * VECTOR_BYTES, "uint32")

    @inline
    def add_up(acc: Any, stages: Any, rank: Any, warp: Any, lane: Any) -> None:
        remote = T.alloc_local((1,), "uint32")
        T.ptx["mapa.shared::cluster.u32"](remote[0], stages, T.cast(owner(warp, splits), "uint32"))
        T.cuda.cluster_sync()  # no block reads its stages any more
        if rank != owner(warp, splits):
            # Only `ld.shared` reads the sums: a block of a split has no next tile, and TMA stores C from other bytes.
            with T.attr({NO_REMOTE_ASYNC: True}):
                for vector in T.serial(vectors, unroll=True):
                    T.ptx["st.shared::cluster.v4.b32"](
                        place(remote[0], rank, warp, vector, lane), *neighbours(acc, vector * _WORDS, _WORDS)
                    )
        T.cuda.cluster_sync()  # publishes the sums to their owners
        if rank == owner(warp, splits):
            sent = T.alloc_local((_WORDS,), dtype)
            for other in T.serial(1, splits, unroll=False):
                for vector in T.serial(vectors, unroll=True):
                    T.ptx["ld.shared.v4.b32"](
                        *neighbours(sent, 0, _WORDS), place(stages, (rank + other) % splits, warp, vector, lane)
                    )
                    for each in T.serial(_WORDS, unroll=True):
                        acc[vector * _WORDS + each] += sent[each]

    macro: Callable[..., None] = add_up
    return macro
