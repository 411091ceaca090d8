"""Check what the docs say of TVM's C++ and of its history against a clone of TVM, with its release tags.

That is each C++ line in docs/source-map.toml, each one that a page, a note or a literate module cites, and each row of
docs/tvm-versions.toml. The docs build checks the Python lines itself.
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from tltoolkit.errors import ToolkitError
from tltoolkit.site.checkout import Checkout
from tltoolkit.site.citations import SOURCE_MAP, Citation, find_citations, read_pins
from tltoolkit.site.source_map import read_source_map
from tltoolkit.site.tvm_versions import Change, read_changes


@cache
def git(clone: Path, *arguments: str) -> list[str]:
    """The lines of its output, or none if it fails."""
    command = ["git", "-C", str(clone), *arguments]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", check=False)
    return [] if done.returncode else done.stdout.split("\n")


def read(clone: Path, revision: str, file: str) -> list[str]:
    return git(clone, "show", f"{revision}:{file}")


def has(clone: Path, revision: str) -> bool:
    return bool(git(clone, "rev-parse", "--verify", f"{revision}^{{commit}}"))


def shows(change: Change, clone: Path, revision: str) -> bool:
    holders = git(clone, "grep", "-lF", "-e", change.text, revision, "--", f":(glob){change.file}")
    return bool(holders) != change.gone


def cpp_citations(checkout: Checkout) -> list[tuple[Path, Citation]]:
    files = (file for step in read_source_map(checkout.docs).values() for file in step)
    found = [(checkout.docs / SOURCE_MAP, each) for file in files for each in file.functions.values()]
    for page in (*checkout.documents, *sorted(checkout.docs.glob("*.toml")), *checkout.literate_modules):
        text = page.read_text(encoding="utf-8")
        if page.suffix == ".py":
            text = "\n".join(re.findall(r"^# ?(.*)", text, re.MULTILINE))
        found += [(page, each) for each in find_citations(text, page)]
    return [(page, each) for page, each in found if not each.is_python]


def problems_of(change: Change, clone: Path, pinned: str) -> Iterator[str]:
    """A release is judged by its content. Ancestry would miss a commit that was picked onto the release's branch."""
    subject = "".join(git(clone, "log", "-1", "--format=%s", change.commit, "--"))
    if not subject.endswith(f"(#{change.pull})"):
        yield f"commit {change.commit} does not name that pull request: {subject or 'the clone lacks it'}"
        return
    minor = int(change.first_in.removeprefix("v0."))
    before, release = (f"refs/tags/v0.{each}" + (".0" if each > 5 else "") for each in (minor - 1, minor))
    if not has(clone, release) and any(git(clone, "tag", "--merged", pinned, "--list", f"{change.first_in}.dev0")):
        release = pinned  # the release that the pinned commit leads up to
    for revision, expected in ((f"{change.commit}^", False), (change.commit, True), (before, False), (release, True)):
        if not has(clone, revision):
            yield f"the clone lacks {revision}"
        elif shows(change, clone, revision) != expected:
            yield f"{revision} {'does not have' if expected else 'already has'} the change, judged by {change.file}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path)
    clone, checkout = parser.parse_args().clone, Checkout(Path(__file__).resolve().parent.parent)
    try:
        pinned, citations = read_pins(checkout.docs).cpp, cpp_citations(checkout)
    except ToolkitError as error:
        parser.error(str(error))
    if not has(clone, pinned):
        parser.error(f"{clone} is not a clone that holds commit {pinned}")

    wrong_lines = [
        f"{page.relative_to(checkout.root)}: {problem}"
        for page, citation in citations
        if (problem := citation.problem(partial(read, clone, pinned)))
    ]
    changes = read_changes(checkout.docs)
    wrong_rows = [
        f"docs/tvm-versions.toml: #{change.pull}: {'; '.join(problems)}"
        for change in changes
        if (problems := list(problems_of(change, clone, pinned)))
    ]
    print(
        *wrong_lines,
        *wrong_rows,
        f"{len(citations) - len(wrong_lines)} of {len(citations)} C++ lines are right",
        f"{len(changes) - len(wrong_rows)} of {len(changes)} version rows are right",
        sep="\n",
    )
    return int(bool(wrong_lines or wrong_rows))


if __name__ == "__main__":
    sys.exit(main())
