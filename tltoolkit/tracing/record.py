"""What a trace holds."""

from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any

_LEAD = 40
"""Characters of an excerpt before the first difference."""


class Level(StrEnum):
    TIR = "tir"
    CUDA = "cuda"
    PTX = "ptx"
    SASS = "sass"

    @property
    def maker(self) -> str:
        """The name of the step that makes its listing."""
        return {"tir": "input", "cuda": "codegen", "ptx": "NVRTC", "sass": "ptxas"}[self]


class Cause(StrEnum):
    """The kinds of reason for a kernel to have no Tensor Core instruction."""

    NO_MATMUL = "no-matmul"
    NEVER_TENSORIZED = "never-tensorized"
    TYPE = "type"
    ARCHITECTURE = "architecture"
    SHAPE = "shape"
    LAYOUT = "layout"
    DLIGHT = "dlight"
    REMOVED = "removed"


@dataclass(frozen=True)
class Reason:
    kind: Cause
    message: str


@dataclass(frozen=True)
class Diagnosis:
    reasons: tuple[Reason, ...] = ()
    suggestion: str | None = None


@dataclass(frozen=True)
class FunctionRow:
    """A row of the table of functions. It has an instruction, or a reason."""

    name: str
    instruction: str | None = None
    reason: str | None = None
    would_use: str | None = None
    """The instruction that `TensorizeMatmuls` would give a function that has none."""


@dataclass(frozen=True)
class Pass:
    name: str
    changed: bool
    seconds: float
    diff: str
    """A unified diff of the TVMScript, with no header, that ignores indentation."""
    multiplies_before: int
    multiplies: int
    """Tensor Core multiplies that stand in the IR after it."""

    @property
    def size(self) -> str:
        """Lines added and removed."""
        signs = [line[:1] for line in self.diff.split("\n")]
        return f"+{signs.count('+')} -{signs.count('-')}" if self.diff else "(prints the same)" if self.changed else ""

    def excerpt(self) -> list[str]:
        """The first line removed and the first added, from shortly before where they differ."""
        first = {line[0]: line[1:].strip() for line in reversed(self.diff.splitlines())}
        texts = {sign: first[sign] for sign in "-+" if sign in first}
        pairs = enumerate(zip(texts.get("-", ""), texts.get("+", ""), strict=False))
        skip = max(0, next((position for position, (old, new) in pairs if old != new), 0) - _LEAD)
        return [f"{sign} {'...' if skip else ''}{text[skip:]}" for sign, text in texts.items()]


@dataclass(frozen=True)
class Listing:
    level: Level
    text: str
    multiplies: int
    lines: tuple[int, ...] = ()
    """Where the multiplies stand, counted from 1."""
    seconds: float = 0.0


@dataclass(frozen=True)
class Failure:
    step: str
    message: str

    @property
    def summary(self) -> str:
        """Without the whole function, which TVM likes to append."""
        lines = self.message.partition("# from tvm.script")[0].split("\n")
        distinct = " ".join(dict.fromkeys(filter(None, (" ".join(line.split()) for line in lines))))
        return distinct if len(distinct) <= 600 else f"{distinct[:600]}..."


@dataclass
class Trace:
    subject: str
    """The file and name, as they were typed."""
    target: str
    passes: list[Pass] = field(default_factory=list)
    listings: dict[Level, Listing] = field(default_factory=dict)
    failure: Failure | None = None
    skipped: dict[Level, str] = field(default_factory=dict)
    """Why a listing, and those after it, could not be made though nothing failed."""
    diagnosis: Diagnosis = field(default_factory=Diagnosis)
    functions: list[FunctionRow] = field(default_factory=list)
    as_compiled: bool = False
    """Whether the subject was a Relax module as exported, and so was first treated as `compile` treats it."""

    @property
    def note(self) -> str | None:
        treatment = "legalised, fused, tensorized, and the rest scheduled by dlight"
        return f"The Relax module is traced as tltoolkit.compile builds it: {treatment}." if self.as_compiled else None

    @property
    def tensor_cores(self) -> bool | None:
        """Whether the kernel multiplies on Tensor Cores. None if the build stopped while it still might have."""
        if self.failure is None:
            return self._counts()[-1][2] > 0
        return False if self.diagnosis.reasons else None

    def _counts(self) -> list[tuple[str, int, int]]:
        """Each step, with its multiplies before and after."""
        steps = [(Level.TIR.maker, 0, self.listings[Level.TIR].multiplies)] if self.listings else []
        steps += [(each.name, each.multiplies_before, each.multiplies) for each in self.passes]
        for listing in list(self.listings.values())[1:]:
            steps.append((listing.level.maker, steps[-1][2], listing.multiplies))
        return steps

    @property
    def appear_in(self) -> str | None:
        return next((name for name, before, after in self._counts() if after and not before), None)

    @property
    def vanish_in(self) -> str | None:
        """The step after which there are none for good."""
        name, _, after = next((step for step in reversed(self._counts()) if step[1] or step[2]), (None, 0, 0))
        return None if after else name

    @property
    def verdict(self) -> str:
        """A sentence or two on the Tensor Cores."""
        sentences = [f"The build stopped in {self.failure.step}."] if self.failure else []
        if not (self.failure and self.appear_in) and self.tensor_cores is not None:
            sentences.append(f"{'Uses' if self.tensor_cores else 'No'} Tensor Cores on {self.target}.")
        if self.appear_in:
            start = "are already in the input" if self.appear_in == Level.TIR.maker else f"appear in {self.appear_in}"
            end = f" and vanish in {self.vanish_in}" if self.vanish_in else ""
            sentences.append(f"Tensor Core operations {start}{end}.")
        return " ".join(sentences)

    def to_json(self) -> dict[str, Any]:
        return {
            "file": self.subject,
            "target": self.target,
            "status": "fail" if self.failure else "pass",
            "failure": asdict(self.failure) if self.failure else None,
            "tensor_cores": self.tensor_cores,
            "appear_in": self.appear_in,
            "vanish_in": self.vanish_in,
            **asdict(self.diagnosis),
            "functions": [asdict(each) for each in self.functions],
            "as_compiled": self.as_compiled,
            "passes": [asdict(each) for each in self.passes],
            **{str(level): self.listings[level].text if level in self.listings else None for level in Level},
            "skipped": self.skipped,
        }
