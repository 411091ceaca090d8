"""Parts that are made by running one of our own examples."""

import os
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
_PASS_SCRIPT = "docs/examples/print_passes.py"
_REPORT_SCRIPT = "mre/tensorize_mma.py"


def _built(file: Path, name: str) -> Subject:
    job = SourceJob(Source(file, name, _ARCH, None), assembled=True, log=None)
    ((_, outcome),) = run_isolated(build_source, [job], 1, BUILD_TIMEOUT_SECONDS)
    if isinstance(outcome, ToolkitError) or outcome.rejection:
        raise ToolkitError(f"{file} does not build: {getattr(outcome, 'rejection', outcome)}")
    return outcome


def _printed_by(script: str, root: Path, **variables: str) -> str:
    command, environment = [sys.executable, script], os.environ | variables
    done = subprocess.run(command, cwd=root, env=environment, capture_output=True, encoding="utf-8", check=False)
    if done.returncode or not done.stdout:
        raise ToolkitError(f"{script} failed, or printed nothing: {done.stderr[-1500:]}")
    return done.stdout


def printing_a_pass(root: Path) -> str:
    printed = _printed_by(_PASS_SCRIPT, root, TVM_COMPILE_FORCE_FALLBACK="1")  # as if there were no driver
    return markup.paragraphs(
        markup.fence(read_text(root / _PASS_SCRIPT), "python"),
        f"`python {_PASS_SCRIPT}` prints:",
        markup.fence(printed, "diff"),
    )


def report_example(root: Path) -> str:
    """The script, its command with what that printed, and the PTX of its kernel."""
    ptx = _built(root / _REPORT_SCRIPT, "subject").listings[folder.PTX]
    return markup.paragraphs(
        f"### The script, `{_REPORT_SCRIPT}`",
        markup.fence(read_text(root / _REPORT_SCRIPT), "python"),
        "### The command",
        "In a clone of tltoolkit, after `pip install .`, it prints the proving lines of the PTX with their numbers:",
        markup.fence(f"$ python {_REPORT_SCRIPT}\n{_printed_by(_REPORT_SCRIPT, root)}", "console"),
        "### The PTX",
        "The whole kernel, without its comments and empty lines:",
        markup.fence(re.sub(r"(?m)^\s*(//.*)?\n", "", ptx).expandtabs(2), "{ .nvptx .long }"),
    )


def walkthrough_listings(root: Path) -> str:
    listings = _built(root / "tltoolkit" / "lessons" / "walkthrough.py", "scheduled").listings
    return linked_html(panes_at_multiplies(listings), _ARCH)


def parts(material: "Material") -> markup.Parts:
    return {
        "printing a pass": partial(printing_a_pass, material.checkout.root),
        "report example": partial(report_example, material.checkout.root),
        "walk-through listings": partial(walkthrough_listings, material.checkout.root),
    }
