"""The listings of a build, as they stand on its evidence page and in the walk-through."""

import contextlib
import json
from collections.abc import Mapping
from dataclasses import asdict

from tltoolkit import ptx
from tltoolkit.evidence import folder as files
from tltoolkit.evidence.record import Evidence
from tltoolkit.files import as_bytes, cache_root, sha256, write_atomically
from tltoolkit.isa.instructions import SASS_MULTIPLIES
from tltoolkit.isa.spellings import multiplies_in
from tltoolkit.listings import LineLinks, Pane, link_lines, linked_listings, script_and_style
from tltoolkit.mre.cache import build_environment
from tltoolkit.toolchain.nvdisasm import read_sass

COMPILED = (files.CUDA, files.PTX, files.SASS)
_LEVELS_AND_TITLES = {
    files.CUDA: ("cuda", "CUDA"),
    files.PTX: ("ptx", "PTX"),
    files.SASS: ("sass", "SASS"),
    files.TIR_BEFORE: ("before", "Plain TIR"),
    files.TIR_AFTER: ("after", "Scheduled TIR"),
    files.TIR_LOWERED: ("lowered", "Lowered TIR"),
}


def panes_of(evidence: Evidence, artifacts: Mapping[str, str | bytes]) -> dict[str, Pane]:
    """By the name of its file, each listing that the build got as far as making."""
    texts = {
        name: as_bytes(artifacts[name]).decode(errors="replace") for name in _LEVELS_AND_TITLES if name in artifacts
    }
    return {name: Pane(*_LEVELS_AND_TITLES[name], text, _marked(evidence, name, text)) for name, text in texts.items()}


def panes_at_multiplies(listings: Mapping[str, str]) -> dict[str, Pane]:
    """The same for a build that has no evidence. Its proving lines are its Tensor Core multiplies."""
    return {
        name: Pane(*_LEVELS_AND_TITLES[name], listings[name], _multiplies(name, listings[name])) for name in COMPILED
    }


def linked_html(panes: Mapping[str, Pane], target: str) -> str:
    """The CUDA, PTX and SASS, with the script and style that they and any further listings on the page need."""
    cuda, ptx_text, sass = (panes[name].text if name in panes else None for name in COMPILED)
    shown = [panes[name] for name in COMPILED if name in panes]
    listings = linked_listings(shown, _cached_links(cuda, ptx_text, sass, target)) if shown else ""
    return f"{script_and_style()}\n{listings}"


def _marked(evidence: Evidence, name: str, text: str) -> list[int]:
    """Every line of the kind that the checks cite, as the evidence keeps only a few. A failure's line comes first."""
    last_line = text.rstrip("\n").count("\n") + 1
    lines = (line for check in (*evidence.failures, *evidence.checks) for line in check.lines)
    cited = [line.line for line in lines if line.file == name and line.line in range(1, last_line + 1)]
    if name == files.PTX:
        instructions = list(ptx.parse(text).instructions()) if cited else []
        opcodes = {each.opcode for each in instructions if each.line in cited}
        return cited + [each.line for each in instructions if each.opcode in opcodes]
    return (cited if name == files.SASS else []) + _multiplies(name, text)


def _multiplies(name: str, text: str) -> list[int]:
    if name == files.SASS:
        return [each.line for each in read_sass(text) if each.mnemonic in SASS_MULTIPLIES]
    return [number for number, _ in multiplies_in(text)]


def _cached_links(cuda: str | None, ptx_text: str | None, sass: str | None, target: str) -> LineLinks:
    """Linking takes half a second a kernel, most of it in nvdisasm. Links that fell short are tried again each time."""
    entry = cache_root() / "links" / sha256(json.dumps([cuda, ptx_text, sass, target, build_environment()]))
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        stored = json.loads(entry.read_bytes())
        cuda_of_ptx, ptx_of_sass = (
            {int(line): source for line, source in stored[key].items()} for key in ("cuda_of_ptx", "ptx_of_sass")
        )
        return LineLinks(cuda_of_ptx, ptx_of_sass)
    links = link_lines(cuda, ptx_text, sass, target)
    if not links.notes:
        with contextlib.suppress(OSError):
            write_atomically(entry, json.dumps(asdict(links)))
    return links
