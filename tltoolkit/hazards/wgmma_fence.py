"""Find a register that ordinary code touched and a wgmma then uses, with no wgmma.fence between them."""

# %% [markdown]
# # wgmma-fence
#
# **If ordinary code has touched a wgmma's registers, `wgmma.fence` must come before that wgmma.** This rule finds the
# places where it is missing.
#
# An ordinary instruction always sees the registers as the instructions before it left them. wgmma, Hopper's matrix
# multiply, is different: it reads and writes its registers in the background. `wgmma.fence` makes that come after
# everything else that the thread has done to them. It is needed before the first wgmma, and again whenever other code
# has touched the accumulator, or an A operand that is held in registers.
#
# ```
# mul.f32 d0, d0, scale;
# wgmma.fence.sync.aligned;    // without this, the wgmma may see the old d0
# wgmma.mma_async ... {d0, ...}, a, b;
# ```
#
# ptxas often repairs a missing fence by running the wgmmas one at a time. The result is then right, and the fault costs
# speed instead.
#
# This fence is only about registers. For a wgmma's operands in shared memory there is another, the [proxy
# fence](proxy_fence.md).

# %% [markdown]
# ## An example
#
# The accumulator `d` is rescaled between two products, as in attention. The kernel is compiled twice, and with `FIXED =
# 0` the second product has no fence. The names in capitals are [macros](../rules.md#the-macros) for one PTX instruction
# each.

# %% tags=["fold"]
if __name__ == "__main__":
    from tltoolkit.hazards.demonstration import show_rule

    example = """
    __global__ void __launch_bounds__(128) rescale(float4* out, float scale) {
      __shared__ uint4 a[128], b[128];
      float d[4] = {};
      WGMMA_FENCE(d); WGMMA(d, a, b); WGMMA_COMMIT(); WGMMA_WAIT(d);
      for (float& each : d) each *= scale;
      if (FIXED) WGMMA_FENCE(d);
      WGMMA(d, a, b); WGMMA_COMMIT(); WGMMA_WAIT(d);
      out[threadIdx.x] = {d[0], d[1], d[2], d[3]};
    }"""
    show_rule("wgmma-fence", "sm_90a", example)

# %% [markdown]
# The finding pairs the wgmma of line 7 with the multiplication of line 5. The fence on line 4 does not count, because
# it came before the multiplication.
#
# ## What is accepted
#
# One wgmma may follow another on the same accumulator with no fence between them. A plain `mov` from one register to
# another does not count as touching them, because compilers put such copies anywhere and ptxas takes them out again.

# %% [markdown]
# ## How the rule works
#
# The rest of this page is the rule's source code. `check` [follows each path](../analysis.md) through the kernel, and
# keeps a list of the operations that still need something. We call those *outstanding*. Here they are the ordinary uses
# of any register that some wgmma takes, and the next fence clears them all. A wgmma is at fault if it takes one of the
# registers on the list, or if no fence has come since the kernel's start.
#
# Compilers often zero the accumulator after `wgmma.fence`, and ptxas removes those moves. So we ignore `mov reg,
# constant` between a fence and the next commit. Anywhere else it is a write that needs a new fence. To tell the two
# cases apart, we also put the kernel's start and each commit on the list, as entries with no registers. While such an
# entry is there, no fence has come since, and the `mov` counts.

# %%
from collections.abc import Iterator
from typing import NamedTuple

from tltoolkit.findings.reports import Report, doubt
from tltoolkit.hazards.analysis.dataflow import Walk, follow
from tltoolkit.hazards.analysis.events import Event, Marker
from tltoolkit.hazards.analysis.graph import UnrolledKernel
from tltoolkit.hazards.analysis.outstanding import OutstandingSet
from tltoolkit.hazards.analysis.slicing import KernelSlice
from tltoolkit.isa.ordering import Effect, Queue
from tltoolkit.ptx.wgmma_registers import is_move


# %%
class Touched(NamedTuple):
    """The registers that an event used, as a mask of `KernelSlice.wgmma_bits`."""

    registers: int


START_OR_COMMIT = Touched(registers=0)


def check(kernel: UnrolledKernel) -> Iterator[Report]:
    """Report each wgmma that lacks a fence."""
    code = kernel.code
    if not code.wgmma_bits:
        return
    kinds = (Marker.START, Marker.REGISTER_USE, Effect.WGMMA, Effect.WGMMA_FENCE, Effect.COMMIT)
    walk: Walk[Touched] = follow(kernel, kinds)
    for event, outstanding in walk:
        if event.kind is Effect.WGMMA_FENCE:
            outstanding.resolve_all(event.threads)
        elif event.kind is Marker.REGISTER_USE:
            if registers := touched_registers(code, event, outstanding):
                outstanding.add(event, Touched(registers))
        elif event.kind is Effect.WGMMA:
            if report := missing_fence(code, event, outstanding):
                yield report
                outstanding.resolve_all(event.threads)  # go on as if the fence were here
        elif event.kind is Marker.START or event.queue is Queue.WGMMA:
            outstanding.add(event, START_OR_COMMIT)


def touched_registers(code: KernelSlice, use: Event, outstanding: OutstandingSet[Touched]) -> int:
    """The registers that need a fence because of `use`. The copy of a register that needs one needs one too."""
    constants_count = any(item.state == START_OR_COMMIT for item in outstanding)
    touched_before, touched_here = 0, 0
    for item in outstanding:
        touched_before |= item.state.registers
    for op in use.register_ops:
        reads, writes = code.register_masks[op]
        if not is_move(op):
            touched_here |= reads | writes
        elif reads & (touched_before | touched_here) or (constants_count and not op.reads):
            touched_here |= writes
    return touched_here


def missing_fence(code: KernelSlice, wgmma: Event, outstanding: OutstandingSet[Touched]) -> Report | None:
    """The report for the latest use that `wgmma` conflicts with, if there is one."""
    used = code.register_masks[wgmma.op].reads
    for item in reversed(outstanding.of(wgmma.threads)):
        if common := item.state.registers & used:
            latest_first = reversed(item.event.register_ops)
            cause = next(op for op in latest_first if any(mask & common for mask in code.register_masks[op]))
            message = f"{wgmma.op.name} uses a register that {cause.name} touched, with no wgmma.fence between them"
            return Report(wgmma.op, cause, message, doubt=doubt(is_on_every_path=item.is_certain))
        if item.event.kind is Marker.START:
            message = f"no wgmma.fence comes before {wgmma.op.name}"
            return Report(wgmma.op, None, message, doubt=doubt(is_on_every_path=item.is_certain))
    return None


# %% [markdown]
# ## Limits
#
# - A value is not followed through local memory.
# - Two wgmmas of different shapes on one accumulator need a fence between them. This rule does not check that. A [run
#   on the CPU](../undefined.md#tensor-cores) does, if they differ in N.
