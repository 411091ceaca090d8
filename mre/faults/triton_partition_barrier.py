"""Triton 3.8: a partition's cluster barrier counts its phases in shared memory. Thread 0 may advance that count before
another warp has read it, and that warp then waits for the wrong phase.

As in Triton's `test_cluster_barrier_in_warp_specialize`. Mended in Triton 3.9.
Finding: shared-race
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl


@gluon.jit
def meet() -> None:
    gl.barrier(cluster=True)


@gluon.jit
def both_meet(IS_SPECIALISED: gl.constexpr) -> None:
    if IS_SPECIALISED:
        gl.warp_specialize([(meet, ()), (meet, ())], [4])
    else:
        meet()


for is_specialised in (False, True):
    both_meet[(1,)](is_specialised, num_ctas=2)
