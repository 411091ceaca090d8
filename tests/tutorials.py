"""Follow a page of the docs as a reader would, and hold the output that it shows against the real one.

A block with `title="FILE"` is saved as that file or, if it is a `diff`, applied to it. In a `console` block each `$`
line is run by bash, and must print the lines under it. Other blocks are left alone.
"""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt
from support import ROOT

_VARYING = re.compile(
    r"(?<= in )\d+\.\d\ds( \(\d+:\d\d:\d\d\))?"  # how long pytest took
    r"|(?<=[-/])[0-9a-f]{8,}\b"  # a hash in the name of a folder
    r"|(?<=line )\d+|(?<=\.ptx:)\d+|^ +\d+(?= \|)|%[a-z]+\d+",  # PTX lines and registers, which a later nvcc may move
    re.MULTILINE,
)


class Step(NamedTuple):
    command: str
    shown: str
    printed: str

    @property
    def is_as_shown(self) -> bool:
        return _VARYING.sub("", self.shown) == _VARYING.sub("", self.printed)


def follow(page: str, folder: Path, python: str | Path = sys.executable, **variables: str) -> Iterator[Step]:
    """`page` is Markdown. `python` is the one that its commands call by that name."""
    (programs := folder / ".bin").mkdir()
    for name, command in {"tltoolkit": [sys.executable, "-m", "tltoolkit"], "python": [str(python)]}.items():
        (programs / name).write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        (programs / name).chmod(0o755)
    inherited = {name: value for name, value in os.environ.items() if name != "CI" and not name.startswith("PYTEST_")}
    ours = {"PATH": f"{programs}:{os.environ['PATH']}", "PYTHONPATH": str(ROOT), "PYTHONUNBUFFERED": "1"}
    environment, code = inherited | ours | {"COLUMNS": "100"} | variables, 0

    for block in (each for each in MarkdownIt().parse(page) if each.type == "fence"):
        if title := re.search(r'title="(.+?)"', block.info):
            file = folder / title[1]
            file.write_text(_patched(file.read_text(), block.content) if "diff" in block.info else block.content)
        elif block.info == "console":
            for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block.content, re.MULTILINE):
                script = f"exec 2>&1; (exit {code}); {command}"  # for `echo $?`
                done = subprocess.run(
                    ["bash", "-c", script], cwd=folder, env=environment, capture_output=True, text=True, check=False
                )
                code, lines = done.returncode, done.stdout.replace(f"{folder}/", "").splitlines()
                yield Step(command, shown, "".join(f"{each.rstrip()}\n" for each in lines))


def _patched(text: str, diff: str) -> str:
    old, new = ("".join(each[1:] for each in diff.splitlines(keepends=True) if each[0] != sign) for sign in "+-")
    assert text.count(old) == 1, f"this diff does not apply:\n{diff}"
    return text.replace(old, new)


def assert_page_is_true(name: str, folder: Path, **environment: str) -> None:
    steps = list(follow((ROOT / "docs" / name).read_text(), folder, **environment))
    assert steps
    for step in steps:
        assert step.is_as_shown, f"{name} shows other output for `{step.command}`, which prints:\n{step.printed}"
