"""Findings as SARIF 2.1.0, which code scanning services read."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from tltoolkit import __version__
from tltoolkit.files import sha256
from tltoolkit.findings.acceptance import Sorted
from tltoolkit.findings.finding import Finding, Site
from tltoolkit.findings.rules import Rule

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_RULE_INDEX = {str(rule): index for index, rule in enumerate(Rule)}


def sarif_log(files: Sequence[Sorted], problems: Sequence[str]) -> dict[str, Any]:
    """`problems` say what could not be read or decided. With any, the run is marked as unsuccessful."""
    results = []
    alike = Counter[str]()
    for file, findings, accepted in files:
        for finding, reason in (*((each, None) for each in findings), *accepted):
            # Lines and registers change with every edit, so a finding is known by its opcodes and a running number.
            opcodes = [re.sub(r"^@\S+ ", "", site.text).partition(" ")[0] for site in finding.sites]
            identity = sha256(ascii([finding.rule, finding.kernel, opcodes]))[:32]
            alike[identity] += 1
            fingerprints = {"tltoolkit/v1": f"{identity}:{alike[identity]}"}
            results.append({**_result(file, finding, reason), "partialFingerprints": fingerprints})
    invocation = {
        "executionSuccessful": not problems,
        "toolExecutionNotifications": [{"level": "error", "message": _message(each)} for each in problems],
    }
    driver = {"name": "tltoolkit", "version": __version__, "rules": list(map(_descriptor, Rule))}
    run = {"tool": {"driver": driver}, "invocations": [invocation], "results": results}
    return {"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}


def _descriptor(rule: Rule) -> dict[str, Any]:
    return {
        "id": str(rule),
        "shortDescription": {"text": rule.summary},
        "fullDescription": {"text": f"{rule.summary}."},
        "help": {"text": f"Fix: {rule.fix}."},
        "defaultConfiguration": {"level": rule.severity},
    }


def _result(file: str, finding: Finding, reason: str | None) -> dict[str, Any]:
    """An accepted finding is suppressed. It is also only a note, because some services ignore suppressions."""
    first, *others = [_location(file, site) for site in finding.sites] or [_location(file, None)]
    kernel = {"name": finding.name, "decoratedName": finding.kernel, "kind": "function"}
    text = f"In {finding.name}{finding.extent}: {finding.message}. Fix: {finding.fix}."
    return {
        "ruleId": finding.rule,
        "ruleIndex": _RULE_INDEX[finding.rule],
        "level": finding.severity if reason is None else "note",
        "message": _message(text),
        "locations": [{**first, "logicalLocations": [kernel]}],
        "relatedLocations": [{"id": number, **each} for number, each in enumerate(others, 1)],
        "occurrenceCount": finding.count,
        "suppressions": [] if reason is None else [{"kind": "external", "status": "accepted", "justification": reason}],
    }


def _location(file: str, site: Site | None) -> dict[str, Any]:
    """The source line if it is known, else the input. A line of PTX is a place only in a file of PTX."""
    line = site.line if site and file.lower().endswith(".ptx") else 1
    if site and site.source:
        file, _, number = site.source.rpartition(":")
        line = int(number)
    place = {"physicalLocation": {"artifactLocation": {"uri": _uri(file)}, "region": {"startLine": line}}}
    return {**place, "message": _message(f"PTX line {site.line}: {site.text[:200]}")} if site else place


def _uri(file: str) -> str:
    """Relative to the working directory where the file is below it, so that a service finds it in the repository."""
    path = Path(os.path.abspath(file))  # noqa: PTH100  (resolve would follow links)
    return quote(os.fsencode(path.relative_to(Path.cwd()))) if path.is_relative_to(Path.cwd()) else path.as_uri()


def _message(text: str) -> dict[str, str]:
    """SARIF reads brackets as links and braces as placeholders."""
    return {"text": re.sub(r"[\[\]]", r"\\\g<0>", text).replace("{", "{{").replace("}", "}}")}
