"""`index.html`: one self-contained page about every result folder beside it."""

import contextlib
import html
import os
import re
from collections.abc import Mapping
from pathlib import Path

import jinja2

from tltoolkit.errors import InputError
from tltoolkit.evidence import wording
from tltoolkit.evidence.filing import FAILED_REBUILDS
from tltoolkit.evidence.folder import PTX, ResultFolder, folders_in
from tltoolkit.evidence.gpu_coverage import never_run
from tltoolkit.evidence.record import Evidence, Verdict
from tltoolkit.files import has_signature, write_atomically
from tltoolkit.isa.archs import sm_of

REPORT = "index.html"
_SIGNATURE = b'<meta name="generator" content="tltoolkit">'
_UNSUPPORTED_ITEM = re.compile(r"<li><code>([^<]*)</code>: ([^<]*)</li>")


def require_no_foreign_page(root: Path) -> None:
    if os.path.lexists(root / REPORT) and not has_signature(root / REPORT, _SIGNATURE):
        raise InputError(f"{root / REPORT} is not a report of tltoolkit; move it away, or choose another --out")


def passed_unchecked(evidence: Evidence) -> bool:
    """Whether a kernel passed though it was not run on the CPU, which is the only check of its values."""
    run = evidence.check("sim")
    return not evidence.failures and (run is None or run.status is Verdict.SKIPPED)


def write_report(root: Path, unsupported: Mapping[str, str] | None = None) -> None:
    """Cover all folders in `root`, those of earlier runs too. `unsupported` maps further cases to their reasons.

    The cases that the report already lists as unsupported stay listed, until they have a folder.
    """
    require_no_foreign_page(root)
    earlier = {
        name: reason for name, reason in _listed_as_unsupported(root).items() if not os.path.lexists(root / name)
    }
    entries, unreadable = [], []
    aside = root / FAILED_REBUILDS
    for path in folders_in(root) + (folders_in(aside) if aside.is_dir() else []):
        try:
            folder = ResultFolder.open(path)
            entries.append((folder, folder.gpu_records()))
        except InputError as error:
            unreadable.append(str(error))
    entries.sort(
        key=lambda entry: (sm_of(entry[0].evidence.arch), entry[0].evidence.path, entry[0].evidence.gemm.shape)
    )
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    page = environment.get_template("report.html.j2").render(
        root=root,
        entries=entries,
        unsupported={**earlier, **(unsupported or {})},
        wording=wording,
        unreadable=unreadable,
        unchecked=sum(passed_unchecked(folder.evidence) for folder, _ in entries),
        ptx_name=PTX,
        never_run=never_run(folder.evidence.arch for folder, _ in entries),
    )
    write_atomically(root / REPORT, page)


def _listed_as_unsupported(root: Path) -> dict[str, str]:
    """A case that was not built leaves no folder, so the report itself is the only record of it."""
    page = (root / REPORT).read_bytes().decode(errors="replace") if (root / REPORT).exists() else ""
    section = page.partition('<h2 id="unsupported">')[2].partition("</ul>")[0]
    return {html.unescape(name): html.unescape(reason) for name, reason in _UNSUPPORTED_ITEM.findall(section)}


def refresh_report(root: Path) -> None:
    """Bring the report in `root` up to date, if the runner left one there and it can be written."""
    with contextlib.suppress(OSError):
        if has_signature(root / REPORT, _SIGNATURE):
            write_report(root)
