"""Choices that compile in silence and cost speed. None of them is a fault."""

from collections.abc import Iterable, Iterator

from tltoolkit.inspection.record import Category, KernelReport, SlowPath, Use
from tltoolkit.inspection.scalar_products import is_named_as_matmul
from tltoolkit.isa.archs import WIDEST_CP_ASYNC_BYTES, features_of, find_arch
from tltoolkit.isa.features import Feature
from tltoolkit.ptx.names import readable_name

_FP8 = ("e4m3", "e5m2")


def find_slow_paths(kernel: KernelReport) -> tuple[SlowPath, ...]:
    return (*_in_multiplies(kernel), *_in_copies(kernel), *_in_local_memory(kernel))


def _of(kernel: KernelReport, group: Category) -> list[Use]:
    return [use for use in kernel.uses if use.group is group]


def _total(uses: Iterable[Use]) -> int:
    return sum(use.count for use in uses)


def _is_fp8(multiply: Use) -> bool:
    return any(each in _FP8 for each in multiply.inputs)


def _in_multiplies(kernel: KernelReport) -> Iterator[SlowPath]:
    multiplies = _of(kernel, Category.TENSOR_CORES)
    if not multiplies:
        if kernel.sums_products or is_named_as_matmul(readable_name(kernel.name)):
            scalar = [use for use in kernel.uses if use.opcode.startswith(("fma.", "dp4a."))]
            work = f"; {_total(scalar)} multiply-adds run on the ordinary cores" if scalar else ""
            message = f"it looks like a matmul, and has no Tensor Core instruction{work}"
            yield SlowPath("no-tensor-cores", message, scalar[0].line if scalar else None)
        return
    arch = find_arch(kernel.target)
    # wgmma has no f64.
    by_warp = [use for use in multiplies if use.kind in ("mma.sync", "wmma.mma") and use.accumulator != "f64"]
    if by_warp and arch and arch.has(Feature.WGMMA):
        needs = f"wgmma needs {arch.target_with([Feature.WGMMA])}, 64 rows and four warps per tile"
        yield SlowPath(
            "mma-on-hopper", f"{by_warp[0].kind} on a GPU that has the faster wgmma; {needs}", by_warp[0].line
        )
    widening = [
        use for use in kernel.uses if use.opcode.startswith("cvt.") and use.opcode.endswith(("e4m3x2", "e5m2x2"))
    ]
    if widening and any(use.inputs[:1] in (("f16",), ("bf16",)) for use in multiplies):
        yield SlowPath("fp8-widened", "fp8 is widened and multiplied as 16-bit, at half the rate", widening[0].line)
    elif arch and Feature.FP8_MMA in arch.emulated and (narrow := [use for use in by_warp if _is_fp8(use)]):
        lack = (
            f"{arch.family} multiplies fp8 only in wgmma" if arch.has(Feature.WGMMA) else f"{arch} has no fp8 mma.sync"
        )
        yield SlowPath("fp8-widened", f"{lack}; ptxas widens this to f16", narrow[0].line)


def _in_copies(kernel: KernelReport) -> Iterator[SlowPath]:
    copies, widest = _of(kernel, Category.ASYNC_COPIES), WIDEST_CP_ASYNC_BYTES
    if narrow := [use for use in copies if use.kind == "cp.async" and (use.width_bytes or widest) < widest]:
        widths = " or ".join(map(str, sorted({use.width_bytes or 0 for use in narrow})))
        remedy = f"align rows and strides to {widest} bytes, and tell the compiler so"
        message = f"{_total(narrow)} cp.async move {widths} bytes a thread, not {widest}; {remedy}"
        yield SlowPath("narrow-async-copy", message, narrow[0].line)
    loads = [use for use in kernel.uses if use.opcode.startswith(("ld.global", "LDG."))]
    staged = any(use.opcode.startswith(("st.shared", "STS")) for use in kernel.uses)
    if (
        loads
        and staged
        and not copies
        and _of(kernel, Category.TENSOR_CORES)
        and Feature.CP_ASYNC in features_of(kernel.target)
    ):
        message = (
            "no cp.async or TMA: what is loaded goes to shared memory through registers; check stages and alignment"
        )
        yield SlowPath("no-async-copy", message, loads[0].line)


def _in_local_memory(kernel: KernelReport) -> Iterator[SlowPath]:
    accesses, resources = _of(kernel, Category.LOCAL), kernel.resources
    if accesses:
        causes = "spills, or an array" if kernel.from_sass else "an array"
        message = f"local memory is read or written: {causes} indexed at run time or passed by address"
        yield SlowPath("local-memory", message, accesses[0].line)
    elif resources.local_bytes:
        yield SlowPath("local-memory", f"{resources.local_bytes} bytes of local memory, reached by generic addresses")
    elif resources.stack_bytes:
        message = f"ptxas gave it a stack of {resources.stack_bytes} bytes a thread, for spilled registers or calls"
        yield SlowPath("local-memory", message)
