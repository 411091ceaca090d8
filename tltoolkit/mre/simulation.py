"""The check that runs a kernel on the CPU: itself if it is small, else the same tiles at a small shape."""

from dataclasses import replace
from math import lcm, prod

from tltoolkit import ptx
from tltoolkit.errors import ToolkitError
from tltoolkit.evidence.launch import LaunchPlan
from tltoolkit.evidence.record import Check, Verdict
from tltoolkit.gemm import Shape
from tltoolkit.isa.archs import VECTOR_BYTES
from tltoolkit.kernels.hopper.tiles import ROW_BYTES, HopperTiles
from tltoolkit.kernels.tiles import ceil_div
from tltoolkit.mre.checks import lines_of
from tltoolkit.stages.selection import Plan
from tltoolkit.toolchain.nvrtc import compile_cuda

CHECK = "sim"
_MOST_PRODUCTS = 2**31
_MOST_TILE_STEPS = 16384
"""Up to these, a run takes about as long as building a smaller kernel would."""
_MOST_PARTS = 3
_MOST_MATRICES = 2


def plan_to_run(plan: Plan) -> Plan:
    """Two tiles each way, and enough steps of K to go round the stages, with the same ragged edges and alignment.

    A batch is cut to two. If an epilogue or a batch has to be carried from one tile to the next, the grid is cut to
    two clusters, so that each still takes several tiles.
    """
    tiles, gemm, shape = plan.tiles, plan.gemm, plan.gemm.shape
    if isinstance(tiles, HopperTiles):
        tiles = replace(tiles, parts=min(tiles.parts, _MOST_PARTS))
        if tiles.stays and tiles.waves(gemm) > 1 and (gemm.epilogue or gemm.batch > 1):
            tiles = replace(tiles, multiprocessors=min(tiles.multiprocessors, 2 * tiles.cluster_size))
        step = ROW_BYTES // plan.gemm.dtype.bytes * tiles.splits * tiles.parts
        units = Shape(tiles.m * tiles.cluster[0], tiles.n * tiles.cluster[1], step)
    else:
        units = tiles.block
    steps = gemm.batch * prod(map(ceil_div, shape, units))
    if steps <= _MOST_TILE_STEPS and steps * prod(units) <= _MOST_PRODUCTS:
        return plan
    periods = (lcm(unit, VECTOR_BYTES) for unit in units)
    wholes = (1, 1, tiles.stages + 1)
    sizes = (
        min(size, whole * period + (size - 1) % period + 1)
        for size, period, whole in zip(shape, periods, wholes, strict=True)
    )
    return replace(plan, gemm=replace(gemm, shape=Shape(*sizes), batch=min(gemm.batch, _MOST_MATRICES)), tiles=tiles)


def check_on_cpu(plan: Plan, module: ptx.Module, launch_plan: LaunchPlan) -> Check:
    from tltoolkit.compiler.generate import generate_kernel
    from tltoolkit.mre.cpu_gemm import run_gemm

    small = plan_to_run(plan)
    try:
        if small != plan:
            cuda, launch_plan = generate_kernel(small)
            module = ptx.parse(compile_cuda(cuda, plan.target))
        run = run_gemm(small.gemm, module, launch_plan)
    except ToolkitError as error:  # what could not be decided has not passed
        return Check(CHECK, Verdict.FAILED, f"{small.gemm.size} could not be run: {error}")
    if small == plan:
        return Check.of(CHECK, run.passed, f"ran {run.reason}", lines_of(run.findings))
    built = "at a small shape"
    if isinstance(small.tiles, HopperTiles) and isinstance(plan.tiles, HopperTiles):
        if small.tiles.parts != plan.tiles.parts:
            built += f", with {small.tiles.parts} parts of K"
        if small.tiles.multiprocessors != plan.tiles.multiprocessors:
            built += f", for {small.tiles.multiprocessors} multiprocessors"
    return Check.of(CHECK, run.passed, f"too large to run, so the same tiles were built {built}; ran {run.reason}")
