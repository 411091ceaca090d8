import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from check_source_map import cpp_citations, problems_of
from support import ROOT

from tltoolkit.errors import ToolkitError
from tltoolkit.site.checkout import Checkout
from tltoolkit.site.citations import Citation, link_citations, read_pins
from tltoolkit.site.source_map import source_table
from tltoolkit.site.tvm_versions import Change, read_changes, version_table

DOCS = ROOT / "docs"
BUILD = 'tvm:python/tvm/tirx/build.py#L157 "def build("'


def linked(markdown):
    return link_citations(markdown, Path("page.md"), DOCS)


def test_each_language_is_linked_at_its_own_commit():
    pins = read_pins(DOCS)
    page = linked(f'[`build`]({BUILD}) and [a pass][pass]\n\n[pass]: tvm:src/a.cc#L3 "Pass A()"\n')
    assert f"(https://github.com/apache/tvm/blob/{pins.python}/python/tvm/tirx/build.py#L157 " in page
    assert f"[pass]: https://github.com/apache/tvm/blob/{pins.cpp}/src/a.cc#L3 " in page


def test_a_python_line_that_moved_fails_the_build():
    with pytest.raises(ToolkitError, match=r"page\.md: .*build\.py:1: expected .* found it at \[157\]"):
        linked(f"[x]({BUILD.replace('L157', 'L1')})")


@pytest.mark.parametrize(
    "link",
    [
        "[x](tvm:src/a.cc#L3)",
        '[x](tvm:src/a.cc "text")',
        '[x](tvm:src/a.cc#L3-L9 "text")',
        '[x](tvm:src/a.cc#L3 "")',
        '[x](tvm:src/a.cc#L3 "Get("name")")',
        '[x](tvm:tirx/build.py#L157 "def build(")',
        "[x]: tvm:src/a.cc#L3 'text'",
        '<a href="tvm:src/a.cc#L3">x</a>',
        "<tvm:src/a.cc#L3>",
    ],
)
def test_a_malformed_citation_fails_the_build(link):
    with pytest.raises(ToolkitError, match="cannot read the link"):
        linked(link)


@pytest.mark.parametrize("text", ["`[x](tvm:FILE#L1)`", "````text\n```\n\n[x](tvm:FILE)\n````", "f<tvm::Var>"])
def test_code_stays_as_it_is(text):
    assert linked(text) == text


def test_a_citation_after_a_code_span_of_two_lines_is_linked():
    assert "tvm:" not in linked(f"`a\nb` [x]({BUILD}) `c`")


def test_the_source_table_is_true_of_the_wheel():
    table = linked(source_table(DOCS))
    assert "tvm:" not in table
    assert "codegen_cuda.cc#L" in table


def test_each_version_row_links_to_its_pull_request():
    table = version_table(DOCS)
    assert table.count("https://github.com/apache/tvm/pull/") == len(read_changes(DOCS)) > 0


def test_the_script_finds_citations_in_pages_notes_and_literate_modules(tmp_path):
    for name, text in {
        "docs/source-map.toml": "step = []",
        "docs/passes.toml": "A = '[x](tvm:src/note.cc#L1 \"a\")'",
        "docs/rules/page.md": f'[x](tvm:src/page.cc#L2 "b") [y]({BUILD})',
        "tltoolkit/stages/stage.py": '\n# %% [markdown]\n# [x][y]\n#\n# [y]: tvm:src/stage.cc#L3 "c"\n',
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert {each for _, each in cpp_citations(Checkout(tmp_path))} == {
        Citation("src/note.cc", 1, "a"),
        Citation("src/page.cc", 2, "b"),
        Citation("src/stage.cc", 3, "c"),
    }


def test_a_release_is_judged_by_its_content(tmp_path):
    """The change is made on main after v0.25 has branched off, and then picked onto that branch."""

    def git(*arguments):
        identity = ("-c", "user.name=a", "-c", "user.email=a@example.org")
        subprocess.run(["git", "-C", tmp_path, *identity, *arguments], check=True, capture_output=True)

    git("init", "-b", "main")
    git("commit", "--allow-empty", "-m", "Start")
    git("tag", "v0.24.0")
    (tmp_path / "moved.cc").write_text("code\n")
    git("add", ".")
    git("commit", "-m", "Move it (#7)")
    git("tag", "v0.26.0")
    git("checkout", "v0.24.0")
    git("cherry-pick", "-x", "main")
    git("tag", "v0.25.0")

    def problems(**wrong):
        change = Change("v0.25", "It moves", 7, "main", "moved.cc")
        return "; ".join(problems_of(replace(change, **wrong), tmp_path, "main"))

    assert problems() == ""
    assert "v0.25.0 already has the change" in problems(first_in="v0.26")
    assert "lacks refs/tags/v0.27.0" in problems(first_in="v0.27")
    assert "does not name that pull request" in problems(pull=8)
    assert "main does not have the change" in problems(text="other code")
