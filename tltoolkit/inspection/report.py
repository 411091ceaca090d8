"""Put together the report on one input."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from tltoolkit.errors import UndecidedError
from tltoolkit.inputs import Input
from tltoolkit.inspection.ptx_kernels import report_on_ptx
from tltoolkit.inspection.record import FileReport, KernelReport, count_kinds
from tltoolkit.inspection.slow_paths import find_slow_paths
from tltoolkit.ptx import census
from tltoolkit.toolchain.cubin import Cubin


def inspect_input(user_input: Input, on_unread: Callable[[UndecidedError], None] | None = None) -> FileReport:
    """Raises UndecidedError for machine code that no nvdisasm here reads.

    If there is more to report, `on_unread` gets that error instead.
    """
    counts, kernels = Counter[str](), []
    refusals: dict[str, UndecidedError] = {}
    for module, cubin in user_input.parts:
        found: list[KernelReport] = []
        if module:
            found = report_on_ptx(module)
            counts.update(census(module.instructions()))
        elif cubin:
            from tltoolkit.inspection.sass_kernels import report_on_sass  # PTX needs no toolchain

            try:
                found = report_on_sass(cubin)
            except UndecidedError as error:
                refusals.setdefault(cubin.target, error)
            counts.update(count_kinds(use for kernel in found for use in kernel.uses))
        kernels += [_complete(kernel, cubin, user_input) for kernel in found]
    if refusals:
        why = next(iter(refusals.values()))
        unread = UndecidedError(
            f"{user_input.name} holds no PTX for {', '.join(refusals)}, and its SASS cannot be read: {why}"
        )
        if not (kernels and on_unread):
            raise unread
        on_unread(unread)
    return FileReport(user_input.name, user_input.origin, dict(counts), tuple(kernels))


def _complete(kernel: KernelReport, cubin: Cubin | None, user_input: Input) -> KernelReport:
    resources = kernel.resources
    if cubin and (built := cubin.kernels.get(kernel.name)):
        resources = replace(resources, registers=built.registers, stack_bytes=built.stack_bytes)
    if resources.dynamic_shared_bytes is None:
        resources = replace(resources, dynamic_shared_bytes=user_input.dynamic_shared_bytes.get(kernel.name))
    kernel = replace(kernel, resources=resources)
    return replace(kernel, slow_paths=find_slow_paths(kernel))
