"""`tltoolkit inspect`"""

from collections.abc import Sequence
from pathlib import Path

import click

from tltoolkit.cli import output, user_inputs
from tltoolkit.inputs import Input, Origin
from tltoolkit.inspection.record import Category, FileReport, KernelReport, Use
from tltoolkit.inspection.report import inspect_input
from tltoolkit.ptx.names import readable_name

_ORIGINS = {
    Origin.PTX: "",
    Origin.CUBIN: "",
    Origin.NVRTC: " (compiled by NVRTC)",
    Origin.NVCC: " (compiled by nvcc)",
    Origin.TVM: " (built through TVM)",
}
_MOST_CALLS = 6
_WIDEST_COLUMN = 44


@click.command()
@user_inputs.options
@output.json_option
def command(
    inputs: tuple[str, ...], arch: str, includes: tuple[str, ...], defines: tuple[str, ...], as_json: bool
) -> int:
    """Show what each kernel uses, and its slow paths.

    INPUT is PTX, a .cu file, a cubin, a library, a wheel, FILE.py[:NAME] with a TVM function, a folder, or - for
    standard input. A folder of kernels, such as a compiler's cache, gets one line for each.
    """
    batch = user_inputs.Batch(inputs, arch, includes, defines)

    def inspect(user_input: Input) -> FileReport:
        return inspect_input(user_input, batch.fail)

    if as_json:
        output.print_json(files=[report.to_json() for report in batch.map(inspect)], **batch.json_fields())
        return batch.exit_code()
    reports = list(batch.map(inspect))
    listed = _in_collections(reports, inputs)
    paragraphs = [_describe_file(each) for each in reports if each.file not in listed]
    if listed:
        paragraphs.append(_listing([each for each in reports if each.file in listed]))
    if paragraphs:
        click.echo("\n\n".join(paragraphs))
    return batch.exit_code()


def _in_collections(reports: Sequence[FileReport], inputs: Sequence[str]) -> set[str]:
    """The files that were found in a folder. One that lies alone in the named folder, as in a result folder, is not."""
    named, listed = set(map(Path, inputs)), set[str]()
    for folder in named:
        found = [path for each in reports if folder in (path := Path(each.file)).parents and path not in named]
        if [each.parent for each in found] != [folder]:
            listed.update(map(str, found))
    return listed


def _listing(reports: Sequence[FileReport]) -> str:
    """A line for each kernel: its name, target, multiply, slow paths and file."""
    rows = [
        (readable_name(kernel.name), kernel.target, _multiplies(kernel), _slow_paths(kernel), report.file)
        for report in reports
        for kernel in report.kernels
    ]
    widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        name, target, multiplies, slow, file = (output.printable(a.ljust(b)) for a, b in zip(row, widths, strict=True))
        cells = (
            click.style(name, bold=True),
            target,
            multiplies,
            slow and click.style(slow, fg="yellow"),
            file.rstrip(),
        )
        lines.append("  ".join(filter(None, cells)))
    return "\n".join(lines)


def _multiplies(kernel: KernelReport) -> str:
    """Such as `32 x mma.sync m16n8k16 f16`: the most frequent, and how many others there are."""
    uses = [use for use in kernel.uses if use.group is Category.TENSOR_CORES]
    if not uses:
        return "-"
    use = max(uses, key=lambda each: each.count)
    words = (use.kind or ".".join(use.opcode.split(".")[:2]), use.shape, *use.inputs[:1])
    others = sum(each.count for each in uses) - use.count
    return f"{use.count} x {' '.join(filter(None, words))}" + f" (+{others})" * bool(others)


def _slow_paths(kernel: KernelReport) -> str:
    return ", ".join(each.name for each in kernel.slow_paths)


def _describe_file(report: FileReport) -> str:
    title = output.styled(report.file, bold=True) + _ORIGINS[report.origin]
    return "\n".join([title, *(line for kernel in report.kernels for line in _describe_kernel(kernel))])


def _describe_kernel(kernel: KernelReport) -> list[str]:
    threads = kernel.resources.threads
    facts = [kernel.target, *([f"{threads} threads"] if threads else []), *(["read from SASS"] * kernel.from_sass)]
    name = output.styled(readable_name(kernel.name), bold=True)
    lines = [f"  {'kernel' if kernel.is_kernel else 'function'} {name}: {', '.join(facts)}"]
    if kernel.calls:
        more = f" and {len(kernel.calls) - _MOST_CALLS} more" * (len(kernel.calls) > _MOST_CALLS)
        lines.append(_row("calls", ", ".join(map(readable_name, kernel.calls[:_MOST_CALLS])) + more))
    for group in (each for each in Category if each is not Category.OTHER):
        uses = [use for use in kernel.uses if use.group is group]
        lines += [_row("" if index else group, _describe_use(use)) for index, use in enumerate(uses)]
    lines.append(_row("resources", _describe_resources(kernel)))
    for slow in kernel.slow_paths:
        place = f" (line {slow.line})" if slow.line else ""
        lines.append(click.style(_row("slow path", f"{slow.name}{place}: {slow.message}"), fg="yellow"))
    return lines


def _row(label: str, text: str) -> str:
    return f"    {label:<14}{output.printable(text)}"


def _describe_use(use: Use) -> str:
    detail = f"  [{use.width_bytes} B]" if use.width_bytes else ""
    if use.inputs:
        detail = f"  [{use.shape or 'any shape'}, {' x '.join(use.inputs)} -> {use.accumulator}]"
    return f"{use.count:>4} x {use.opcode}{detail}"


def _describe_resources(kernel: KernelReport) -> str:
    used = kernel.resources
    facts = [f"{used.static_shared_bytes} B static shared"]
    if used.dynamic_shared_bytes != 0:
        unknown = "any dynamic shared is sized at launch" if kernel.from_sass else "dynamic shared sized at launch"
        facts.append(unknown if used.dynamic_shared_bytes is None else f"{used.dynamic_shared_bytes} B dynamic shared")
    known = ((used.local_bytes, "B local"), (used.registers, "registers"), (used.stack_bytes, "B stack"))
    return ", ".join([*facts, *(f"{amount} {unit}" for amount, unit in known if amount is not None)])
