"""Which line of CUDA each PTX instruction came from, and which line of PTX each SASS instruction came from.

Only the compilers know. The listings that we store carry no line information, because GPU records are keyed by the hash
of the PTX. So each step is compiled a second time with `-lineinfo`. That build's answers are used only where its
instructions are exactly those of the listing.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from tltoolkit.errors import ToolkitError, UndecidedError
from tltoolkit.listings.wgmma import is_wgmma, wgmma_sources
from tltoolkit.ptx import Instruction, Module, parse
from tltoolkit.toolchain.nvdisasm import SassInstruction, disassemble, ptx_lines, read_sass
from tltoolkit.toolchain.nvrtc import SOURCE_NAME, compile_cuda
from tltoolkit.toolchain.ptxas import assemble

_RENUMBERING = re.compile(r"^[ \t]*#[ \t]*(?:line\b|\d)", re.MULTILINE)


@dataclass
class LineLinks:
    """Lines count from 1. A line that the compilers give no source for has no entry."""

    cuda_of_ptx: dict[int, list[int]] = field(default_factory=dict)
    """For a line of PTX: its statement in the kernel, then its line in each function that was inlined there.

    Lines of NVIDIA's headers are left out, so what a header wrote belongs to the line that called it.
    """
    ptx_of_sass: dict[int, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """A sentence for each part that could not be linked."""


def link_lines(cuda: str | None, ptx: str | None, sass: str | None, target: str) -> LineLinks:
    """Link the listings of one build for a target such as `sm_89`. None stands for a listing that was not made.

    A compiler that fails, or is missing, leaves a note and raises nothing.
    """
    links = LineLinks()
    if cuda and ptx:
        try:
            links.cuda_of_ptx, differing = _cuda_of_ptx(cuda, ptx, target)
            if differing:
                links.notes.append(
                    f"The PTX of {', '.join(differing)} is not linked to its CUDA: "
                    "when NVRTC compiled it again with line information, it wrote other instructions."
                )
        except ToolkitError as error:
            links.notes.append(f"The PTX is not linked to the CUDA: {_first_line(error)}")
    if ptx and sass:
        shown, failing = read_sass(sass), "The SASS is"
        try:
            links.ptx_of_sass = _ptx_of_sass(ptx, shown, target)
            failing = "The multiplies in the SASS are"
            links.ptx_of_sass |= wgmma_sources(ptx, shown, target)
        except ToolkitError as error:
            links.notes.append(f"{failing} not linked to the PTX: {_first_line(error)}")
    return links


def _cuda_of_ptx(cuda: str, ptx: str, target: str) -> tuple[dict[int, list[int]], list[str]]:
    """The links, and the names of the functions that the second build does not reproduce."""
    if _RENUMBERING.search(cuda):
        raise UndecidedError("the CUDA has a #line directive, so NVRTC's line numbers are not those of the listing")
    located = parse(compile_cuda(cuda, target, ["-lineinfo"]))
    twins = {function.name: function.instructions for function in located.functions}
    found: dict[int, list[int]] = {}
    differing = []
    for function in parse(ptx).functions:
        again = twins.get(function.name, [])
        if [each.text for each in function.instructions] != [each.text for each in again]:
            differing.append(function.name)
            continue
        for shown, twin in zip(function.instructions, again, strict=True):
            if outermost_first := list(_source_lines(twin, located))[::-1]:
                found[shown.line] = list(dict.fromkeys(found.get(shown.line, []) + outermost_first))
    return found, differing


def _source_lines(instruction: Instruction, module: Module) -> Iterator[int]:
    """From the innermost inlined function outwards. Line 0 is the compiler's way to name no line."""
    place = instruction.source
    while place:
        if place.line and PurePosixPath(module.files.get(place.file, "")).name == SOURCE_NAME:
            yield place.line
        place = place.inlined_at


def _ptx_of_sass(ptx: str, shown: list[SassInstruction], target: str) -> dict[int, int]:
    annotated = disassemble(assemble(ptx, target, ["-lineinfo"]).cubin, ["--print-line-info-ptx"])
    again, sources, statements = read_sass(annotated), ptx_lines(annotated), dict(enumerate(ptx.split("\n"), 1))
    if [each.text for each in shown] != [each.text for each in again]:
        raise UndecidedError("when ptxas assembled it again with line information, it wrote other instructions")
    pairs = ((one, sources[twin.line]) for one, twin in zip(shown, again, strict=True) if twin.line in sources)
    return {one.line: source for one, source in pairs if _can_trust(one, statements.get(source, ""))}


def _can_trust(instruction: SassInstruction, statement: str) -> bool:
    """ptxas records no line for wgmma, nor for the first try of an mbarrier wait. They inherit a neighbour's."""
    if instruction.opcode.startswith("SYNCS.PHASECHK"):
        return "mbarrier" in statement and "_wait" in statement
    return not is_wgmma(instruction)


def _first_line(error: ToolkitError) -> str:
    return str(error).partition("\n")[0].rstrip(".") + "."
