"""Our own kernels are clean in any order of warps, and each of their fences, waits and barriers is held to account."""

import re
from collections import Counter
from dataclasses import replace

import gpu_ladder
import pytest

from tltoolkit import ptx
from tltoolkit.compiler.generate import generate_kernel
from tltoolkit.findings import Severity
from tltoolkit.gemm import Gemm
from tltoolkit.kernels.hopper import tiles as hopper_tiles
from tltoolkit.kernels.hopper.tuner import completed
from tltoolkit.mre.cases import expand
from tltoolkit.mre.cpu_gemm import run_gemm
from tltoolkit.sim.options import RunOptions
from tltoolkit.toolchain.nvrtc import compile_cuda

ORDERS = re.compile(r"bar|fence|wgmma\.(fence|commit|wait)|cp\.async\.(bulk\.)?(wait|commit)|mbarrier\.(arrive|try)")


def scheduled(arch, path, shape):
    return expand([arch], [shape], path=path)[0].plan()


def pipelined(shape, **options):
    gemm = Gemm.parse(shape, out="f16")
    return gpu_ladder.pipelined(
        gemm, completed(gemm, hopper_tiles.HopperTiles(64, 128, 0, multiprocessors=2, **options))
    )


def weakened(instruction):
    """Each way to take its ordering away, with a name for it."""
    name = instruction.opcode.partition(".shared")[0].removesuffix(".aligned")
    if "try_wait" in name:
        yield f"no {name}", {"opcode": "setp.eq.u32", "operands": instruction.operands.split(",")[0] + ", 0, 0"}
    else:
        yield f"no {name}", {"opcode": "pmevent", "operands": "0"}
    if name.startswith(("mbarrier", "barrier.cluster.arrive")):
        yield f"relaxed {name}", {"opcode": f"{instruction.opcode}.relaxed"}


PIPELINED = {
    "no fence.mbarrier_init.release.cluster": 1,  # a barrier that is not relaxed follows
    "relaxed mbarrier.arrive.expect_tx": 1,  # the producer has no write to publish
}
# A step's first store waits for both slots, so that `check` need not count steps. Each wait then covers for the next.
OVERLAPPED = PIPELINED | {
    "no cp.async.bulk.wait_group.read": 4,
    "no bar.warp.sync": 4,
    "no cp.async.bulk.commit_group": 2,
}
KERNELS = {
    "mma": (lambda: scheduled("80", "mma", "64x64x256"), {}),
    "wmma": (lambda: scheduled("75", "wmma", "64x64x128"), {"no bar.sync": 1}),  # at the top of the first step
    "wgmma": (
        lambda: scheduled("90", "wgmma", "64x64x64"),
        {
            "no bar.sync": 3,  # that one, and those after the wait of the only warpgroup
            "no wgmma.fence.sync": 1,  # nothing touches the accumulator between two steps
        },
    ),
    "pipelined": (lambda: pipelined("384x128x576"), OVERLAPPED),
    "multicast": (
        lambda: pipelined("384x128x576", cluster=(2, 1)),
        {
            **OVERLAPPED,
            "relaxed barrier.cluster.arrive": 1,  # the fence after the init makes up for it
            "relaxed mbarrier.try_wait.parity": 1,  # the last waits only keep the block alive
        },
    ),
    "split": (  # a block has one tile, so it reuses no stage at the end, and no staging slot
        lambda: pipelined("64x128x1152", splits=2),
        {
            **PIPELINED,
            "relaxed barrier.cluster.arrive": 3,  # after the init, and the two of the producer's warps
            "no barrier.cluster.wait": 1,  # after which those warps exit
            "no fence.proxy.async": 1,  # for sums that only ordinary loads read
            "no mbarrier.arrive": 1,
            "relaxed mbarrier.arrive": 1,
            "no bar.warp.sync": 3,
            "no cp.async.bulk.wait_group.read": 2,
            "no cp.async.bulk.commit_group": 1,
        },
    ),
}
"""With what each can do without, and how often."""


@pytest.mark.parametrize("name", KERNELS)
def test_what_can_be_removed_or_relaxed_is_not_needed(name):
    make_plan, not_needed = KERNELS[name]
    plan = make_plan()
    cuda, launch_plan = generate_kernel(plan)
    module = ptx.parse(compile_cuda(cuda, plan.target))
    run = run_gemm(plan.gemm, module, launch_plan, RunOptions(schedules=16))
    assert run.passed, run.reason
    (kernel,), unnoticed = module.kernels, Counter()
    for at, each in enumerate(kernel.instructions):
        for change, fields in weakened(each) if ORDERS.match(each.opcode) else ():
            instructions = [*kernel.instructions[:at], each._replace(**fields), *kernel.instructions[at + 1 :]]
            broken = replace(module, functions=[replace(kernel, instructions=instructions)])
            findings = run_gemm(plan.gemm, broken, launch_plan, RunOptions(schedules=2)).findings
            unnoticed[change] += all(found.severity is not Severity.ERROR for found in findings)
    assert unnoticed and +unnoticed == not_needed
