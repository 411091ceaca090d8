"""Put every matmul of a module on the Tensor Cores."""

# %% [markdown]
# # A whole model
#
# The other stages start from a plain matmul: three loops, with fixed sizes. A real model has none of those. TVM holds a
# model as a graph in its language Relax, [turns each operator into loops][legalize], and [fuses neighbouring operators
# into one function][fuse]. A linear layer then has a bias and an activation in the same function, and a number of
# tokens that is known only at run time. A convolution is a matmul only if you read its input as a matrix that is never
# stored.
#
# [legalize]: tvm:python/tvm/relax/backend/cuda/pipeline.py#L36 "LegalizeOps()"
# [fuse]: tvm:python/tvm/relax/backend/cuda/pipeline.py#L40 "FuseTIR()"
#
# `TensorizeMatmuls(arch)` replaces each such function by one that launches our Tensor Core kernels. It has no list of
# layers or activations. It finds the function's one sum of products, builds a kernel for that, and moves whatever is
# computed before and after the sum into the same kernel.

# %% [markdown]
# ## Before and after
#
# This module has two functions: a linear layer with a bias and a ReLU, for any number of tokens, and a softmax. The
# first listing shows only the assignments of the layer, without the loops around them.

# %% tags=["fold"]
if __name__ == "__main__":
    from typing import Any

    import tvm
    from tvm import te, topi

    from tltoolkit.compiler.demonstration import script, show
    from tltoolkit.isa.archs import parse_arch
    from tltoolkit.stages import tensorize_matmuls as stage
    from tltoolkit.tir.ir import one_line

    x = te.placeholder((te.var("tokens"), 4096), "float16", "x")
    weight, bias = te.placeholder((4096, 4096), "float16", "weight"), te.placeholder((4096,), "float16", "bias")
    functions = {
        "linear": te.create_prim_func([x, weight, bias, topi.nn.relu(topi.nn.dense(x, weight, bias))]),
        "softmax": te.create_prim_func([x, topi.nn.softmax(x)]),
    }
    model = tvm.IRModule({name: func.with_attr("global_symbol", name) for name, func in functions.items()})
    assignments = [line.strip() for line in script(model["linear"]).splitlines() if "] = " in line]
    show("before: what linear computes (excerpt)", "\n".join(assignments))
    for spelling in ("sm_89", "sm_90"):
        rows = []
        for each in stage.planned(model["linear"], stage.Wishes(parse_arch(spelling))):
            when, chosen = " and ".join(map(one_line, each.conditions)) or "otherwise", each.plan
            block: Any = getattr(chosen.tiles, "block", chosen.tiles)
            multiply = f"{chosen.path} {chosen.instruction.shape_name}"
            rows.append(f"{when + ':':<15}{chosen.kernel}, block tile {block.m}x{block.n}, {multiply}")
        show(f"the kernels that replace it on {spelling}", "\n".join(rows))
    tensorize_matmuls: Any = stage.TensorizeMatmuls("sm_89")
    for name, reason in tensorize_matmuls.reasons(model).items():
        show(f"why {name} is left alone", reason)

# %% [markdown]
# Before, the layer is a sum followed by separate loops for the bias and the ReLU. Afterwards it is an `if` on the host,
# which launches one kernel that does all of that. There are several to choose from. They differ in their *block tile*,
# the rows (tokens) and columns of the result that one thread block computes. With few tokens, small tiles make enough
# blocks to keep the GPU busy. With many, large tiles get more multiplies out of each byte that they load. On sm_89 all
# three use the same instruction, and on sm_90 the wgmma widens with the tile.
#
# ## The proof
#
# `docs/examples/layers.py` has three functions, each after this pass. On Hopper (sm_90), a linear layer fetches its
# tiles with TMA, multiplies with wgmma, and computes the exponential of its activation in the same module:
#
# ```claim
# arch = "sm_90"
# source = "../../docs/examples/layers.py:linear_for_hopper"
# expect = ["cp.async.bulk.tensor", "wgmma.mma_async", "ex2.approx"]
# expect_sass = ["HGMMA"]
# ```
#
# On Ada (sm_89), a convolution becomes `mma.sync`:
#
# ```claim
# arch = "sm_89"
# source = "../../docs/examples/layers.py:convolution_for_ada"
# expect = ["mma.sync.m16n8k16", "ldmatrix"]
# ```
#
# So does a matmul whose weights have 4 bits, and are unpacked on their way to shared memory:
#
# ```claim
# arch = "sm_89"
# source = "../../docs/examples/layers.py:four_bits_for_ada"
# expect = ["mma.sync.m16n8k16", "ldmatrix"]
# ```
#
# ## The code
#
# The pass takes a function with one sum of products, one result, and elementwise work around them. `tir/matching.py`
# first folds that work into the two factors and the result. It then sorts the sum's loops into four *sides*, by where
# each loop's variable appears:
#
# | Side | In the result | In A | In B | In a convolution |
# | --- | --- | --- | --- | --- |
# | batch | yes | yes | yes | none |
# | M | yes | yes | no | output channels |
# | N | yes | no | yes | images, rows and columns |
# | K | no | yes | yes | input channels and the window |
#
# The loops of each side are merged into one axis. What remains is a `Matmul`: four extents, an expression for an
# element of A and one for B, and a store that turns a finished sum into an element of the result.

# %%
import textwrap
import warnings
from dataclasses import dataclass, replace
from math import gcd
from typing import Any

import tvm
from tvm import tirx

from tltoolkit.errors import InputError
from tltoolkit.gemm import Gemm
from tltoolkit.isa.archs import ARCHS, VECTOR_BYTES, Arch, in_words, parse_arch
from tltoolkit.isa.dtypes import F16, F32, S32, TF32
from tltoolkit.isa.instructions import TensorPath
from tltoolkit.kernels.assembly import KernelCall, assemble
from tltoolkit.kernels.carrying import carry_in
from tltoolkit.kernels.hopper.cost_model import estimated_cycles
from tltoolkit.kernels.hopper.kernel import pipelined_gemm
from tltoolkit.kernels.hopper.tiles import HopperTiles
from tltoolkit.kernels.ranges import SAMPLED_SIZES, cut_into_ranges
from tltoolkit.kernels.tiles import Tiles, relative_time, with_odd_rows
from tltoolkit.stages.pipeline import lower_schedule
from tltoolkit.stages.selection import Plan, plan, require_multiprocessors, select
from tltoolkit.stages.tensorize_mma import tensorize_mma
from tltoolkit.stages.tensorize_wgmma import tensorize_wgmma
from tltoolkit.stages.tensorize_wmma import tensorize_wmma
from tltoolkit.tir.compat.versions import require_tested_tvm
from tltoolkit.tir.ir import as_type_of, identity, may_have, provably_equal
from tltoolkit.tir.matching import match_matmul
from tltoolkit.tir.matmul import TYPICAL_SIZE, Matmul

# %% [markdown]
# ### One kernel for one shape
#
# [Selection](selection.md) picks the path and the tiles, as it does for a plain GEMM. On Hopper that is [the pipelined
# kernel](../lessons/hopper.md) if the GEMM is large and TMA can fetch A and B.
#
# We sum at least as precisely as the function asks. Relax [sums f16 in f16 unless told otherwise][dtype]. GeForce cards
# run that twice as fast as sums in f32, so the tensorized kernels keep it. The pipelined kernel loses no speed by
# summing in f32, so it always does. Sums of bf16 are always in f32, because no instruction sums in bf16.
#
# [dtype]: tvm:src/relax/op/tensor/linear_algebra.cc#L79 "InferBinaryArithOpOutDtype("

# %%
TENSORIZERS = {TensorPath.WMMA: tensorize_wmma, TensorPath.MMA: tensorize_mma, TensorPath.WGMMA: tensorize_wgmma}


@dataclass(frozen=True)
class Wishes:
    """The caller's choices: the architecture, and any limits on the kernels that may be planned."""

    arch: Arch
    path: TensorPath | None = None
    may_pipeline: bool = True
    multiprocessors: int | None = None


def plan_at(matmul: Matmul, wishes: Wishes, size: int = 1, *, has_parts: bool = True) -> Plan:
    """The best kernel for `matmul`. If a side is known only at run time, plan for it to be about `size`."""
    wide = matmul.gemm(S32 if matmul.sums.is_integer else F32, size)
    path = wishes.path or select(wide, wishes.arch).winner or _no_path(wide, wishes.arch)
    options: Any = {"multiprocessors": wishes.multiprocessors, "has_parts": has_parts}
    chosen = plan(wide, wishes.arch, path, may_pipeline=wishes.may_pipeline, **options)
    if chosen.kernel == "tensorized" and matmul.sums == matmul.dtype == F16:
        return plan(replace(wide, acc=F16), wishes.arch, path, may_pipeline=False)
    return chosen


def _no_path(gemm: Gemm, arch: Arch) -> TensorPath:
    able = [each for each in ARCHS if select(gemm, each).winner]
    remedy = f"build for {in_words(able)}" if able else "change the types"
    obstacle = select(gemm, arch).losers[TensorPath.MMA]
    raise InputError(f"no path takes {gemm.dtype} into {gemm.acc} on {arch} ({obstacle}); {remedy}")


def launch_of(matmul: Matmul, chosen: Plan) -> KernelCall:
    gemm, tiles = matmul.sized(chosen.gemm), chosen.tiles
    if isinstance(tiles, HopperTiles):
        return KernelCall(pipelined_gemm(matmul, gemm, chosen.instruction, tiles), starts_early=tiles.starts_early)
    scheduled = TENSORIZERS[chosen.path](gemm, chosen.instruction, tiles).mod["main"]
    return KernelCall(*carry_in(matmul, gemm, tiles, scheduled))


# %% [markdown]
# ### A few kernels for a size that is not known
#
# Every kernel gives right results at every size, but none is fast at all of them. One token wants narrow tiles, so that
# there are enough blocks to keep the whole card reading weights. 4,096 tokens want the largest tiles. So we plan a
# kernel for each of a series of sample sizes, keep the few that together serve all the samples best
# (`kernels/ranges.py`), and let the host choose among them.
#
# The unknown size can also be the length of a row, as in attention's scores. Wide loads and TMA need each row to be a
# multiple of 16 bytes. Such a function gets its usual kernels for the sizes at which that holds, and one more kernel
# for all other sizes.

# %%
_CALL_CYCLES = 8000
"""About five microseconds. Below that a host takes longer to launch a kernel than the card to run it."""


@dataclass(frozen=True)
class Variant:
    """A kernel, and when it runs: if all its conditions hold, and no earlier variant's do."""

    conditions: list[Any]
    matmul: Matmul
    plan: Plan


def over_sizes(matmul: Matmul, wishes: Wishes) -> list[Variant]:
    if (side := matmul.leading_side) is None:
        return [Variant([], matmul, plan_at(matmul, wishes, has_parts=not matmul.sizes))]
    # A workspace must have a bound, and its parts of K must not be empty.
    may_have_parts = all(isinstance(each, tirx.IntImm) for each in matmul.extents[2:])
    sizes = [each for each in SAMPLED_SIZES if matmul.leading_extent(each) <= SAMPLED_SIZES[-1]] or [1]
    plans = [plan_at(matmul, wishes, each, has_parts=may_have_parts and each != sizes[-1]) for each in sizes]
    ranges = cut_into_ranges(plans, _slowdown)
    extent, bounds = getattr(matmul.extents, side), [matmul.leading_extent(sizes[last]) for last, _ in ranges]
    conditions = [*([extent <= bound] for bound in bounds[:-1]), []]
    return [Variant(each, matmul, chosen) for each, (_, chosen) in zip(conditions, ranges, strict=True)]


def _slowdown(sample: Plan, chosen: Plan) -> float:
    """How many times longer `chosen`'s kernel would take on `sample`'s GEMM than `sample`'s own kernel does."""
    if isinstance(sample.tiles, HopperTiles) and isinstance(chosen.tiles, HopperTiles):
        own, other = (max(estimated_cycles(sample.gemm, each), _CALL_CYCLES) for each in (sample.tiles, chosen.tiles))
        return other / own
    if isinstance(sample.tiles, Tiles) and isinstance(chosen.tiles, Tiles):
        return relative_time(sample.gemm, chosen.tiles) / relative_time(sample.gemm, sample.tiles)
    return 1.0  # the sample is too small for the pipeline to matter either way


def variants_of(matmul: Matmul, wishes: Wishes) -> list[Variant]:
    multiple = VECTOR_BYTES // min(matmul.dtype.bytes, 2)

    def with_whole_rows(sizes: list[Any]) -> Matmul:
        return matmul.with_sizes({identity(each): each // multiple * multiple for each in sizes})

    def alignments(sizes: list[Any]) -> list[int]:
        return [gcd(each.access.alignment, multiple) for each in with_whole_rows(sizes).reaches]

    needed = list(matmul.sizes)
    for size in matmul.sizes:
        if alignments(others := [each for each in needed if each is not size]) == alignments(needed):
            needed = others
    usual, conditions = (
        over_sizes(with_whole_rows(needed), wishes),
        [tirx.EQ(each % multiple, as_type_of(each, 0)) for each in needed],
    )
    if not isinstance(matmul.extents.k, tirx.IntImm) and any(each.plan.kernel == "pipelined" for each in usual):
        conditions.append(matmul.extents.k > 0)  # a tensor map cannot be empty
    if not conditions:
        return usual
    other = plan_at(matmul, replace(wishes, may_pipeline=False), TYPICAL_SIZE)
    other = plan(with_odd_rows(other.gemm), wishes.arch, other.path, may_pipeline=False)
    return [*(replace(each, conditions=conditions + each.conditions) for each in usual), Variant([], matmul, other)]


def planned(func: tirx.PrimFunc, wishes: Wishes) -> list[Variant]:
    """The kernels that would replace `func`. Raises InputError if it is no matmul, or a wish cannot be met."""
    variants = variants_of(match_matmul(func), wishes)
    # Lowering goes by the target that a function is bound to, and would leave out the fences that wgmma needs.
    bound = func.attrs.get("target") if func.attrs else None
    for chosen in (each.plan for each in variants):
        if bound is not None and not may_have(bound, chosen.instruction.needs):
            raise InputError(f"the function's attribute target names a GPU with no {chosen.opcode}; remove it")
    return variants


def main_plan(variants: list[Variant]) -> Plan:
    """The plan of the variant that serves the largest sizes."""
    return max((each.plan for each in variants), key=lambda each: each.gemm.products)


def replacement(func: tirx.PrimFunc, variants: list[Variant]) -> tirx.PrimFunc:
    """A function with the same parameters and attributes, which launches the kernel that suits its arguments."""
    require_tested_tvm()
    launches = [(each.conditions, launch_of(each.matmul, each.plan)) for each in variants]
    target = main_plan(variants).target
    return assemble(func, variants[-1].matmul, launches, lambda scheduled: lower_schedule(scheduled, target))


# %% [markdown]
# ### The pass
#
# It leaves alone what it does not understand, what is already scheduled, and float32, which the Tensor Cores would
# truncate to tf32. Such a function can still go to [dlight][dlight], TVM's own set of ready-made schedules. `reasons`
# says why each was left, and [`tltoolkit trace`](../trace.md) prints that for a module.
#
# [dlight]: tvm:python/tvm/relax/backend/cuda/pipeline.py#L42 "dl.gpu.Matmul()"

# %%
INSTRUCTION = "tltoolkit.instruction"
_LEAST_GEMV_PRODUCTS = 2**20


def is_better_as_gemv(variants: list[Variant]) -> bool:
    """Whether this is one row times a large matrix, for which we have only a tensorized kernel.

    Such a product is limited by memory. It keeps the card busy only if K is split, which the tensorized kernel
    cannot do.
    """
    chosen, has_one_row = main_plan(variants), provably_equal(variants[0].matmul.extents.m, 1)
    return has_one_row and chosen.kernel == "tensorized" and chosen.gemm.products >= _LEAST_GEMV_PRODUCTS


def variants_or_reason(func: tirx.PrimFunc, wishes: Wishes, *, tf32: bool = False) -> list[Variant] | str:
    attributes = func.attrs or {}
    if INSTRUCTION in attributes or attributes.get("tirx.is_scheduled"):
        return "it is already scheduled"
    if "dlight.do_not_tensorize" in attributes:
        return "it has the attribute dlight.do_not_tensorize"
    try:
        variants = planned(func, wishes)
    except InputError as error:
        return str(error.args[0])
    if variants[0].matmul.dtype == TF32 and not tf32:
        return "the Tensor Cores would truncate its float32 factors to tf32; pass tf32=True to allow that"
    if is_better_as_gemv(variants):
        return "it has one row, which dlight's matrix-vector kernel multiplies faster than our tensorized one"
    return variants


@tvm.transform.module_pass(opt_level=0, name="tltoolkit.TensorizeMatmuls")
class TensorizeMatmuls:
    """Replace each matmul of a module by Tensor Core kernels for `arch`. Run it after Relax's `FuseTIR`.

    A replaced function gets the attribute `tltoolkit.instruction`, with the PTX opcode that it multiplies with. Lower
    the result with `tltoolkit.pipeline()`, and on Hopper for `sm_90a`; `tltoolkit.compile` does both.

    `multiprocessors` is that of the Hopper card to plan for, by default 132. `tf32` also takes float32 matmuls, whose
    factors then lose their low 13 bits.
    """

    def __init__(self, arch: str, *, multiprocessors: int | None = None, tf32: bool = False) -> None:
        self._wishes = Wishes(parse_arch(arch), multiprocessors=require_multiprocessors(multiprocessors))
        self._tf32 = tf32

    def _outcome(self, name: str, func: tirx.PrimFunc) -> tirx.PrimFunc | str:
        """The replacement, or the reason. dlight can still build what we cannot, so our own fault is only a warning."""
        try:
            variants = variants_or_reason(func, self._wishes, tf32=self._tf32)
            if isinstance(variants, str):
                return variants
            return replacement(func, variants).with_attr(INSTRUCTION, main_plan(variants).opcode)
        except Exception as error:  # TVM's checks surface as many built-in types
            reason = f"tltoolkit failed on it, with {type(error).__name__}: {textwrap.shorten(str(error), 200)}"
            warnings.warn(f"{name} is left alone: {reason}", RuntimeWarning, stacklevel=1)
            return reason

    def _outcomes(self, mod: tvm.IRModule) -> dict[str, tirx.PrimFunc | str]:
        require_tested_tvm()
        functions = ((str(symbol.name_hint), func) for symbol, func in mod.functions_items())
        return {name: self._outcome(name, func) for name, func in functions if isinstance(func, tirx.PrimFunc)}

    def reasons(self, mod: tvm.IRModule) -> dict[str, str]:
        """For each PrimFunc that the pass would leave alone, by its name, why."""
        return {name: found for name, found in self._outcomes(mod).items() if isinstance(found, str)}

    def transform_module(self, mod: tvm.IRModule, _context: Any) -> tvm.IRModule:
        result = mod.clone()
        for name, found in self._outcomes(mod).items():
            if not isinstance(found, str):
                result.update_func(mod.get_global_var(name), found)
        return result


# %% [markdown]
# ## Limits
#
# [For TVM users](../for-tvm.md#what-is-taken) lists what is taken and what is not. The pass does not split a function
# that has two sums. Attention has two, so `tltoolkit.compile` takes Relax's attention operator apart before it becomes
# one function. Grouped and depthwise convolutions, and products with a vector, are left to dlight.
