"""Build a few pages of the site into build/preview, in seconds. Links to the other pages lead nowhere."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from tltoolkit.cli import verify
from tltoolkit.cli.reference import option_tables, transcript
from tltoolkit.site.blocks import find_blocks
from tltoolkit.site.checkout import Checkout
from tltoolkit.site.material import Material
from tltoolkit.site.pages import PageWriter


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", type=Path, help="Markdown files in docs/, and literate modules")
    parser.add_argument("--evidence", action="store_true", help="also write the page of each result folder")
    arguments = parser.parse_args()
    checkout, pages = Checkout(Path(__file__).resolve().parent.parent), [each.resolve() for each in arguments.pages]

    judgements = verify.check(pages) if find_blocks(pages) else []
    if code := verify.report(judgements, as_json=False):
        return code
    with tempfile.TemporaryDirectory(prefix="tltoolkit-") as scratch:
        evidence = checkout.root / "evidence"
        material = Material(checkout, Path(scratch), evidence, list(option_tables()), transcript, print)
        writer = PageWriter(material, judgements, checkout.generated)
        if arguments.evidence:
            writer.write_evidence()
        writer.write_modules([each for each in pages if each.suffix == ".py"])
        writer.write_documents([each for each in pages if each.suffix == ".md"])
    preview = checkout.generated.with_name("preview")
    command = [sys.executable, "-m", "mkdocs", "build", "--quiet", "--site-dir", str(preview)]
    code = subprocess.run(command, cwd=checkout.root, check=False).returncode
    print(f"The pages are in {preview}")
    return code


if __name__ == "__main__":
    sys.exit(main())
