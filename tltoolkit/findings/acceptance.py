"""Findings that a project has decided to live with, listed under `[[tool.tltoolkit.accept]]`."""

import os
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from tltoolkit.errors import InputError
from tltoolkit.files import read_text
from tltoolkit.findings.finding import Finding, one_for_each_source
from tltoolkit.findings.rules import Rule

_TABLE = "[[tool.tltoolkit.accept]]"


class Acceptance(NamedTuple):
    """One entry of the list. `kernel` and `source` are globs."""

    rule: str
    reason: str
    kernel: str = "*"
    source: str | None = None

    def covers(self, file: str, finding: Finding) -> bool:
        return finding.rule == self.rule and self._covers_kernel(finding) and self._covers_source(file, finding)

    def _covers_kernel(self, finding: Finding) -> bool:
        """The symbol, or the readable name with or without its namespaces and template arguments."""
        function, bracket, arguments = finding.name.partition("<")
        own_name = function.rpartition("::")[2]
        spellings = (finding.kernel, finding.name, function, own_name, own_name + bracket + arguments)
        return any(fnmatchcase(each, self.kernel) for each in spellings)

    def _covers_source(self, file: str, finding: Finding) -> bool:
        """The end of a path, with or without its line: that of either instruction, of a caller, or of the input."""
        if self.source is None:
            return True
        places = [each for site in finding.sites if site.source for each in (site.source, *site.callers)]
        paths = [file, *places, *(each.rpartition(":")[0] for each in places)]
        glob = self.source.removeprefix("./")
        return any(fnmatchcase(path, glob) or fnmatchcase(path, f"*/{glob}") for path in paths)


class AcceptedFinding(NamedTuple):
    finding: Finding
    reason: str


class Sorted(NamedTuple):
    """The findings in one file, with one for each pair of source lines."""

    file: str
    findings: list[Finding]
    accepted: list[AcceptedFinding]


class Acceptances:
    """Those of `config` or, without one, of the `pyproject.toml` that is nearest to each input.

    The search goes up from the input, and then up from the working directory, since a compiler's cache seldom lies in
    the project. It passes over a file with no `tool.tltoolkit` table.
    """

    def __init__(self, config: Path | None = None) -> None:
        self._given = None if config is None else _read(config, is_named=True) or []
        self._by_folder: dict[Path, list[Acceptance] | None] = {}

    def sort(self, file: str, findings: Iterable[Finding]) -> Sorted:
        """Part the findings in `file` into those that count and those that are accepted."""
        entries = self._nearest(file) if self._given is None else self._given
        by_reason: dict[str | None, list[Finding]] = {None: []}
        pending = list(findings)
        for finding in pending:
            reason = next((each.reason for each in entries if each.covers(file, finding)), None)
            by_reason.setdefault(reason, []).append(finding)
            if reason is not None:
                pending += [each for each in finding.consequences if each not in pending]
        accepted = [
            AcceptedFinding(each, reason)
            for reason, group in by_reason.items()
            if reason is not None
            for each in one_for_each_source(group)
        ]
        return Sorted(file, one_for_each_source(by_reason[None]), accepted)

    def _nearest(self, file: str) -> list[Acceptance]:
        path, here = Path(os.path.abspath(file)), Path.cwd()  # noqa: PTH100  (resolve would follow links)
        for folder in (path, *path.parents, here, *here.parents):
            if folder not in self._by_folder:
                candidate = folder / "pyproject.toml"
                self._by_folder[folder] = _read(candidate, is_named=False) if os.path.isfile(candidate) else None  # noqa: PTH113
            if (entries := self._by_folder[folder]) is not None:
                return entries
        return []


def _read(path: Path, *, is_named: bool) -> list[Acceptance] | None:
    """None if the file has no table of ours. One that the user did not name may be anyone's, and broken."""
    text = read_text(path)
    if not is_named and "tltoolkit" not in text:
        return None
    import tomllib  # here, so that a project with no such table does not wait for it

    try:
        document = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    tools = document.get("tool")
    settings = tools.get("tltoolkit") if isinstance(tools, dict) else None
    if settings is None:
        tables = [document, *document.values(), *(tools.values() if isinstance(tools, dict) else ())]
        if is_named and any(isinstance(each, dict) and "accept" in each for each in tables):
            raise InputError(f"{path}: start each accepted finding with {_TABLE}, as in a pyproject.toml")
        return None
    entries = settings.get("accept", []) if isinstance(settings, dict) and settings.keys() <= {"accept"} else None
    if not isinstance(entries, list) or not all(isinstance(each, dict) for each in entries):
        raise InputError(f"{path}: tool.tltoolkit holds only accepted findings; start each with {_TABLE}")
    return [_acceptance(entry, f"{path}: entry {number} of {_TABLE}") for number, entry in enumerate(entries, 1)]


def _acceptance(entry: dict[str, Any], place: str) -> Acceptance:
    if unknown := sorted(entry.keys() - set(Acceptance._fields)):
        raise InputError(f"{place} has the unknown key {unknown[0]!r}; the keys are {', '.join(Acceptance._fields)}")
    for key in ("rule", "reason", *entry):
        if not isinstance(entry.get(key), str) or not entry[key].strip():
            raise InputError(f'{place} needs {key} = "..." with some text')
    rules = list(map(str, Rule))
    if entry["rule"] not in rules:
        raise InputError(f"{place} names the unknown rule {entry['rule']!r}; the rules are {', '.join(rules)}")
    return Acceptance(**entry)
