"""`evidence.json`: what was built, with what, and what was found in it."""

from dataclasses import asdict, dataclass, field
from enum import StrEnum
from operator import index
from typing import Any

from tltoolkit.evidence import SCHEMA
from tltoolkit.evidence.gpu_coverage import GpuCoverage
from tltoolkit.gemm import Gemm

_TABLES = ("tools", "resources", "census", "hashes")
_IN_SPEC = ("gemm", "arch", "target", "path", "multiprocessors")


class Verdict(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Line:
    """A line of one of the folder's files that proves or refutes a check."""

    file: str
    line: int
    text: str


@dataclass(frozen=True)
class Check:
    name: str
    status: Verdict
    detail: str
    lines: tuple[Line, ...] = ()

    @classmethod
    def of(cls, name: str, holds: bool, detail: str, lines: tuple[Line, ...] = ()) -> "Check":
        return cls(name, Verdict.PASSED if holds else Verdict.FAILED, detail, lines)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Check":
        lines = tuple(Line(**line) for line in data["lines"])
        return cls(data["name"], Verdict(data["status"]), data["detail"], lines)


@dataclass(frozen=True)
class Evidence:
    gemm: Gemm
    arch: str
    target: str
    path: str
    selection: dict[str, Any]
    """The instruction, the kind of kernel and why, its tiles, and why each other path lost."""
    command: str
    tools: dict[str, str | None]
    checks: tuple[Check, ...]
    resources: dict[str, int] = field(default_factory=dict)
    census: dict[str, int] = field(default_factory=dict)
    hashes: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of every other file that the build wrote."""
    gpu_coverage: GpuCoverage | None = None
    """As it stood when the folder was built. A folder need not say."""
    multiprocessors: int | None = None
    """Of the card that a pipelined kernel was planned for, unless that is the usual one."""

    @property
    def failures(self) -> list[Check]:
        return [check for check in self.checks if check.status is Verdict.FAILED]

    @property
    def status(self) -> str:
        return "fail" if self.failures else "pass"

    @property
    def reason(self) -> str:
        return "; ".join(f"{check.name}: {check.detail}" for check in self.failures) or str(self.selection["why"])

    def check(self, name: str) -> Check | None:
        return next((check for check in self.checks if check.name == name), None)

    def spec(self) -> dict[str, Any]:
        card = {"multiprocessors": self.multiprocessors} if self.multiprocessors else {}
        return {"arch": self.arch, "target": self.target, "path": self.path, **self.gemm.to_json(), **card}

    def to_json(self) -> dict[str, Any]:
        plain = {key: value for key, value in asdict(self).items() if key not in _IN_SPEC}
        return {"schema": SCHEMA, "spec": self.spec(), "status": self.status, **plain}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Evidence":
        spec, checks = data["spec"], tuple(map(Check.from_json, data["checks"]))
        plain = {key: data[key] for key in ("selection", "command", *_TABLES)}
        texts = (spec["arch"], spec["target"], spec["path"], data["command"], data["selection"]["why"])
        tables = (data["selection"]["tiles"], data["selection"]["other_paths"], *(data[key] for key in _TABLES))
        if not (all(isinstance(each, str) for each in texts) and all(isinstance(each, dict) for each in tables)):
            raise TypeError("a field has the wrong type")
        if "multiprocessors" in spec:
            plain["multiprocessors"] = index(spec["multiprocessors"])
        if coverage := data.get("gpu_coverage"):
            plain["gpu_coverage"] = GpuCoverage(coverage["loaded_as"], coverage["detail"])
        return cls(Gemm.from_json(spec), spec["arch"], spec["target"], spec["path"], checks=checks, **plain)
