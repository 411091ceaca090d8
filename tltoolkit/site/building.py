"""From verified claims to the finished site."""

import importlib.util
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tltoolkit.errors import InputError, ToolkitError
from tltoolkit.files import read_text, write_atomically
from tltoolkit.site.api import api_page
from tltoolkit.site.checkout import Checkout
from tltoolkit.site.judging import Judgement
from tltoolkit.site.site_folder import require_site_folder, update_site_folder

if TYPE_CHECKING:  # it needs the docs tools, whose absence `check_can_build` explains
    from tltoolkit.site.material import Material

_NEEDED = ("ipykernel", "jupytext", "material", "mkdocs", "nbconvert", "sphinx")


def check_can_build(checkout: Checkout, site_dir: Path) -> None:
    """Fail before the slow part."""
    if missing := [name for name in _NEEDED if importlib.util.find_spec(name) is None]:
        raise InputError(f'the docs tools are not installed ({missing[0]} is missing); run: pip install ".[docs]"')
    if site_dir.resolve().is_relative_to(checkout.docs.resolve()) or site_dir.resolve().is_relative_to(
        checkout.generated.resolve()
    ):
        raise InputError(f"{site_dir} lies among the site's sources; choose another --site-dir")
    require_site_folder(site_dir)


def build_site(material: "Material", judgements: Sequence[Judgement], site_dir: Path) -> None:
    from tltoolkit.site.pages import PageWriter

    checkout = material.checkout
    writer = PageWriter(material, judgements, checkout.generated)
    writer.write_evidence()
    writer.write_modules(checkout.literate_modules)
    writer.write_documents(checkout.documents)
    material.tell("Building the API reference")
    _write_api(checkout, material.scratch / "sphinx")
    material.tell("Building the site")
    with tempfile.TemporaryDirectory(prefix="tltoolkit-") as built:  # MkDocs empties its target, even if it then fails
        _run("mkdocs", "build", "--strict", "--config-file", checkout.root / "mkdocs.yml", "--site-dir", built)
        for name, text in writer.markdown_downloads.items():  # MkDocs would have made pages of these
            write_atomically(Path(built, name), text)
        update_site_folder(site_dir, Path(built))


def _write_api(checkout: Checkout, scratch: Path) -> None:
    _run("sphinx", "--fail-on-warning", "--quiet", checkout.docs / "api", scratch)
    write_atomically(checkout.generated / "api" / "index.md", api_page(read_text(scratch / "index.html")))
    shutil.copy(scratch / "objects.inv", checkout.generated / "api")


def _run(module: str, *arguments: object) -> None:
    command = [sys.executable, "-X", "utf8", "-m", module, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", check=False)
    if done.returncode:
        complaints = [line for line in done.stderr.splitlines() if not line.startswith("INFO")]
        raise ToolkitError(f"{module} failed: {' '.join(complaints)[-1500:]}")
