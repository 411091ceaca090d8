"""The faults found in public code: their list, what `emulate` found in each example, and what a GPU did with it."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

from tltoolkit.errors import InputError
from tltoolkit.files import read_bytes, read_text, sha256
from tltoolkit.site.gpu_records import GpuRecords, Record

EXAMPLES = Path("mre", "faults")
FINDINGS = EXAMPLES / "findings.jsonl"
GPU_RECORD = "faults.jsonl"
CRASH, WRONG_VALUES = "a crash", "wrong values"
SANITIZERS = ("memcheck", "racecheck", "initcheck")
"""The tools of compute-sanitizer under which each launch runs once."""


@dataclass(frozen=True)
class PublicFault:
    path: Path
    """Of the reduced example."""
    title: str
    """Its heading in docs/faults.md."""
    whose: str
    kind: str
    versions: list[str]
    """Of the framework. The fault was found with the first."""
    not_run: str = ""
    """Why it must not be launched on a GPU."""
    has_one_result: bool = True
    """Whether each launch should compute what the first one does."""

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def sha256(self) -> str:
        return sha256(read_bytes(self.path))

    def is_subject_of(self, entry: Record) -> bool:
        """Whether an entry of a record was made from the example as it now is."""
        return bool(entry["name"] == self.name and entry["example_sha256"] == self.sha256)


def read_faults(root: Path) -> list[PublicFault]:
    entries = tomllib.loads(read_text(root / EXAMPLES / "faults.toml"))
    return [PublicFault(root / EXAMPLES / f"{name}.py", **entry) for name, entry in entries.items()]


@dataclass(frozen=True)
class FaultEvidence:
    """The entries of both records that are about one fault."""

    fault: PublicFault
    emulated: list[Record]
    """One for each version, in the order of `fault.versions`."""
    launched: list[Record]
    """One for each launch with each version. Empty if no GPU ran the example as it now is."""
    is_out_of_date: bool
    """Whether a GPU ran only an earlier form of the example."""

    def side(self, name: str) -> list[Record]:
        """`faulty` launches have a finding under `emulate`, and `control` launches have none."""
        return [each for each in self.launched if each["side"] == name]

    @property
    def confirmations(self) -> list[str]:
        """What the GPU showed for a faulty launch and for no control, the strongest first."""
        controls = {symptom for each in self.side("control") for symptom in symptoms(each)}
        seen = {symptom for each in self.side("faulty") for symptom in symptoms(each)}
        return [each for each in (CRASH, WRONG_VALUES, *SANITIZERS) if each in seen - controls]


def symptoms(launch: Record) -> list[str]:
    seen = {CRASH: launch["crash"], WRONG_VALUES: launch["wrong_alone"] + launch["wrong_beside"]}
    return [name for name, is_seen in (seen | {tool: launch[tool] for tool in SANITIZERS}).items() if is_seen]


def read_evidence(root: Path) -> list[FaultEvidence]:
    """Findings can be recorded on any machine, so stale ones are an error. A stale GPU record is only marked."""
    emulated = GpuRecords(root / EXAMPLES).lines(FINDINGS.name)[1]
    records = GpuRecords(root / "gpu_records")
    launched = records.lines(GPU_RECORD)[1] if records.has(GPU_RECORD) else []
    evidence = []
    for fault in read_faults(root):
        found = {each["version"]: each for each in emulated if fault.is_subject_of(each)}
        if not found.keys() >= set(fault.versions):
            raise InputError(f"{FINDINGS} is out of date; run: python scripts/record_faults.py {fault.name}")
        current = list(filter(fault.is_subject_of, launched))
        is_out_of_date = not current and any(each["name"] == fault.name for each in launched)
        evidence.append(FaultEvidence(fault, [found[each] for each in fault.versions], current, is_out_of_date))
    return evidence
