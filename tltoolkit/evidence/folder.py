"""A result folder on disk. Everything downstream of the build reads only this."""

import json
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from tltoolkit.errors import InputError
from tltoolkit.evidence import SCHEMA
from tltoolkit.evidence.launch import LaunchPlan
from tltoolkit.evidence.record import Evidence
from tltoolkit.files import as_bytes, json_text, sha256, write_atomically
from tltoolkit.gemm.epilogue import EpilogueStep

EVIDENCE = "evidence.json"
LAUNCH = "launch.json"
TIR_BEFORE, TIR_AFTER, TIR_LOWERED = "before.tir", "after.tir", "lowered.tir"
CUDA, PTX, CUBIN, SASS = "kernel.cu", "kernel.ptx", "kernel.cubin", "kernel.sass"
ARTIFACTS = (TIR_BEFORE, TIR_AFTER, TIR_LOWERED, CUDA, PTX, CUBIN, SASS, LAUNCH)
_GPU_RECORDS = "gpu"
_STEP = "|".join(EpilogueStep)
_NAME = re.compile(r"sm_\d+(-\w+){4}-\w+\.\w+-\d+x\d+x\d+(-batch\d+)?" rf"(-({_STEP})(_({_STEP}))*)?(-mp\d+)?")
_REBUILD = "rebuild it with `tltoolkit mre`"

Parsed = TypeVar("Parsed")


@dataclass(frozen=True)
class ResultFolder:
    path: Path
    evidence: Evidence

    @classmethod
    def open(cls, path: Path) -> "ResultFolder":
        return cls(path, _read_json(path / EVIDENCE, Evidence.from_json))

    @classmethod
    def write(cls, path: Path, evidence: Evidence, artifacts: Mapping[str, str | bytes]) -> "ResultFolder":
        """Replace an earlier build's files and keep its GPU records.

        Nothing is replaced until all is on the disk. The evidence goes last, and seals the rest.
        """
        evidence = replace(evidence, hashes={name: sha256(content) for name, content in artifacts.items()})
        files = {**artifacts, EVIDENCE: json_text(evidence.to_json())}
        path.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=path) as scratch:
            for name, content in files.items():
                Path(scratch, name).write_bytes(as_bytes(content))
            for name in (*ARTIFACTS, EVIDENCE):
                if name in files:
                    Path(scratch, name).replace(path / name)
                else:
                    (path / name).unlink(missing_ok=True)
        return cls(path, evidence)

    def read(self, name: str) -> bytes:
        """One of the build's files, exactly as the evidence knew it."""
        remedy = f"rebuild it with: {self.evidence.command}"
        if name not in self.evidence.hashes:
            raise InputError(f"{self.path} has no {name}, because its build failed; {remedy}")
        try:
            content = (self.path / name).read_bytes()
        except OSError as error:
            raise InputError(f"cannot read {self.path / name} ({error.strerror}); {remedy}") from None
        if sha256(content) != self.evidence.hashes[name]:
            raise InputError(f"{self.path / name} has changed since it was built; {remedy}")
        return content

    def artifacts(self) -> dict[str, bytes]:
        return {name: self.read(name) for name in ARTIFACTS if name in self.evidence.hashes}

    def launch_plan(self) -> LaunchPlan:
        self.read(LAUNCH)
        plan, gemm = _read_json(self.path / LAUNCH, LaunchPlan.from_json), self.evidence.gemm
        expected = [(each.shape, each.dtype.storage) for each in gemm.buffers]
        if [(each.shape, each.dtype) for each in plan.buffers] != expected:
            raise InputError(f"{self.path / EVIDENCE} and {LAUNCH} describe different GEMMs; {_REBUILD}")
        return plan

    def add_gpu_record(self, record: dict[str, Any]) -> None:
        """File a record under its kind, PTX hash and card. Only one with all three the same is replaced."""
        card = re.sub(r"[^a-z0-9]+", "-", record["card"]["name"].lower()).strip("-")
        name = f"{record['kind']}-{record['ptx_sha256'][:16]}-{card}.json"
        write_atomically(self.path / _GPU_RECORDS / name, json_text({"schema": SCHEMA, **record}))

    def gpu_records(self) -> list[dict[str, Any]]:
        return [_read_json(path, _gpu_record) for path in sorted((self.path / _GPU_RECORDS).glob("*.json"))]


def folders_in(root: Path) -> list[Path]:
    """The result folders directly inside `root`, whole or broken."""
    return sorted(filter(_is_result_folder, root.iterdir()))


def locate_folders(paths: Iterable[Path]) -> list[Path]:
    """Each result folder among `paths`, and each that lies directly inside one of the others, whole or broken."""
    found: dict[Path, Path] = {}
    for path in paths:
        try:
            if not path.is_dir():
                raise InputError(f"{path} is not a folder; give a result folder made by `tltoolkit mre`")
            inside = [path] if (path / EVIDENCE).exists() else folders_in(path)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        if not inside:
            raise InputError(f"{path} holds no {EVIDENCE}; give a result folder made by `tltoolkit mre`")
        found |= {each.resolve(): each for each in inside}
    return list(found.values())


def find_folders(paths: Iterable[Path]) -> list[ResultFolder]:
    """Open what `locate_folders` finds. A broken one is an error."""
    return [ResultFolder.open(path) for path in locate_folders(paths)]


def _is_result_folder(path: Path) -> bool:
    """By its name or by any of its files, so that one that has lost some is not overlooked."""
    return bool(_NAME.fullmatch(path.name)) or any(os.path.lexists(path / name) for name in (EVIDENCE, *ARTIFACTS))


def _gpu_record(data: dict[str, Any]) -> dict[str, Any]:
    texts = (data["kind"], data["ptx_sha256"], data["status"], data["reason"], data["card"]["name"])
    needs_ratio = data["kind"] == "bench" and data["status"] == "pass"
    if not all(isinstance(each, str) for each in texts) or (needs_ratio and not isinstance(data["ratio"], int | float)):
        raise TypeError("a field has the wrong type")
    return data


def _read_json(path: Path, parse: Callable[[Any], Parsed]) -> Parsed:
    try:
        data = json.loads(path.read_bytes())
        if data["schema"] == SCHEMA:
            return parse(data)
    except OSError as error:
        raise InputError(f"cannot read {path} ({error.strerror}); {_REBUILD}") from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({type(error).__name__}: {error}); {_REBUILD}") from None
    raise InputError(f"{path} has schema {data['schema']!r}, and this tltoolkit reads {SCHEMA}; upgrade tltoolkit")
