"""Parts that are made by running one of our own examples."""

import re
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tltoolkit.errors import ToolkitError
from tltoolkit.evidence import folder
from tltoolkit.files import read_text
from tltoolkit.mre.runner import BUILD_TIMEOUT_SECONDS
from tltoolkit.site import markup
from tltoolkit.site.claims import Source
from tltoolkit.site.evidence_listings import linked_html, panes_at_multiplies
from tltoolkit.site.subjects import SourceJob, Subject, build_source
from tltoolkit.workers import run_isolated

if TYPE_CHECKING:
    from tltoolkit.site.material import Material

_ARCH = "sm_89"
_REPORT_SCRIPT = "mre/tensorize_mma.py"


def _built(file: Path, name: str) -> Subject:
    job = SourceJob(Source(file, name, _ARCH, None), assembled=True, log=None)
    ((_, outcome),) = run_isolated(build_source, [job], 1, BUILD_TIMEOUT_SECONDS)
    if isinstance(outcome, ToolkitError) or outcome.rejection:
        raise ToolkitError(f"{file} does not build: {getattr(outcome, 'rejection', outcome)}")
    return outcome


def report_example(root: Path) -> str:
    """The script, its command with what that printed, and the PTX of its kernel."""
    done = subprocess.run([sys.executable, _REPORT_SCRIPT], cwd=root, capture_output=True, text=True, check=False)
    if done.returncode:
        raise ToolkitError(f"{_REPORT_SCRIPT} failed: {done.stderr[-1500:]}")
    ptx = _built(root / _REPORT_SCRIPT, "subject").listings[folder.PTX]
    return markup.paragraphs(
        f"### The script, `{_REPORT_SCRIPT}`",
        markup.fence(read_text(root / _REPORT_SCRIPT), "python"),
        "### The command",
        "In a clone of tltoolkit, after `pip install .`, it prints the proving lines of the PTX with their numbers:",
        markup.fence(f"$ python {_REPORT_SCRIPT}\n{done.stdout}", "console"),
        "### The PTX",
        "The whole kernel, without its comments and empty lines:",
        markup.fence(re.sub(r"(?m)^\s*(//.*)?\n", "", ptx).expandtabs(2), "{ .nvptx .long }"),
    )


def walkthrough_listings(root: Path) -> str:
    listings = _built(root / "tltoolkit" / "lessons" / "walkthrough.py", "scheduled").listings
    return linked_html(panes_at_multiplies(listings), _ARCH)


def parts(material: "Material") -> markup.Parts:
    return {
        "report example": partial(report_example, material.checkout.root),
        "walk-through listings": partial(walkthrough_listings, material.checkout.root),
    }
