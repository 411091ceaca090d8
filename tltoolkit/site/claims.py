"""A claim: what to build, and what must be true of it."""

import difflib
import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tltoolkit.errors import InputError
from tltoolkit.gemm.epilogue import NO_STEPS
from tltoolkit.isa import sass
from tltoolkit.isa.archs import parse_target
from tltoolkit.mre.cases import Case, expand
from tltoolkit.ptx.expectations import require_instruction, require_pattern
from tltoolkit.site.blocks import ClaimBlock

_GEMM_KEYS = ("path", "shape", "dtype", "acc_dtype", "out_dtype", "layout", "batch", "epilogue", "multiprocessors")
_PATTERN_KEYS = ("expect", "forbid", "order", "expect_sass", "forbid_sass")
_LLVM_KEYS = ("expect_llvm", "forbid_llvm")
_TEXT_KEYS = ("expect_tir", "expect_cuda", *_LLVM_KEYS)
_KEYS = ("arch", "source", "pipeline", *_GEMM_KEYS, *_PATTERN_KEYS, *_TEXT_KEYS, "count", "rejected")
_SASS_PATTERN = re.compile(r"\w+(\.\w+)*", re.ASCII)
_AMD_PROCESSOR = re.compile(r"gfx[0-9a-f]{3,4}")
_SOURCE = re.compile(r"(.+\.(?:py|cu|ptx))(?::(\w+))?")


@dataclass(frozen=True)
class Source:
    """A file of the user's that stands in for the built-in GEMM."""

    file: Path
    name: str | None
    target: str | None
    """None only for PTX, which then is taken for the target that it names."""
    pipeline: str | None

    @property
    def is_for_amd(self) -> bool:
        return bool(_AMD_PROCESSOR.fullmatch(self.target or ""))


@dataclass(frozen=True)
class Claim:
    block: ClaimBlock
    subject: Case | Source
    expect: tuple[str, ...] = ()
    forbid: tuple[str, ...] = ()
    order: tuple[str, ...] = ()
    expect_sass: tuple[str, ...] = ()
    forbid_sass: tuple[str, ...] = ()
    expect_tir: tuple[str, ...] = ()
    expect_cuda: tuple[str, ...] = ()
    expect_llvm: tuple[str, ...] = ()
    forbid_llvm: tuple[str, ...] = ()
    count: dict[str, int] = field(default_factory=dict)
    rejected: str | None = None

    @property
    def needs_sass(self) -> bool:
        return bool(self.expect_sass or self.forbid_sass)


def parse_claim(block: ClaimBlock) -> Claim:
    try:
        return _parse(block, tomllib.loads(block.text))
    except tomllib.TOMLDecodeError as error:
        problem = re.sub(r"at line (\d+)", lambda match: f"at line {int(match[1]) + block.line}", str(error))
        raise InputError(f"{block}: the claim is not valid TOML: {problem}") from None
    except RecursionError:
        raise InputError(f"{block}: the claim nests too deeply") from None
    except InputError as error:
        raise InputError(f"{block}: {error}") from None


def _parse(block: ClaimBlock, data: dict[str, Any]) -> Claim:
    for key in data:
        if key not in _KEYS:
            close = difflib.get_close_matches(key, _KEYS, 1)
            raise InputError(
                f"unknown key {key!r}; " + (f"did you mean {close[0]}?" if close else f"use {', '.join(_KEYS)}")
            )
    lists = {key: _strings(data, key) for key in (*_PATTERN_KEYS, *_TEXT_KEYS)}
    count = data.get("count", {})
    if not isinstance(count, dict) or not all(type(each) is int and each >= 0 for each in count.values()):
        raise InputError('count must map quoted patterns to numbers, as in count = { "mma.sync" = 2 }')
    for pattern in (*count, *lists["expect"], *lists["forbid"], *lists["order"]):
        require_pattern(pattern)
    for pattern in (*lists["forbid"], *(each for each in count if not count[each])):
        require_instruction(pattern)
    for pattern in lists["forbid_sass"]:
        _require_sass_pattern(pattern)
    if len(lists["order"]) == 1:
        raise InputError("order needs at least two patterns")
    rejected, asserts = _scalar(data, "rejected"), count or any(lists.values())
    if not (asserts or rejected):
        raise InputError("the claim asserts nothing; add expect, forbid, count, order, a SASS key or rejected")
    if asserts and rejected:
        raise InputError("a build that is rejected has no instructions; drop rejected, or the other assertions")
    _require_fitting_keys(data)
    if lists["forbid_llvm"]:
        from tltoolkit.compiler.rocm import require_intrinsic

        for name in lists["forbid_llvm"]:
            require_intrinsic(name)
    subject = _source(block, data) if "source" in data else _case(data)
    return Claim(block, subject, **lists, count=count, rejected=rejected)


def _require_fitting_keys(data: dict[str, Any]) -> None:
    """A build for AMD has LLVM IR, and none of the listings that follow it for NVIDIA."""
    if not _AMD_PROCESSOR.fullmatch(_scalar(data, "arch") or ""):
        for key in (each for each in _LLVM_KEYS if each in data):
            raise InputError(f'{key} applies only to a build for AMD; write arch = "gfx942"')
    elif not re.search(r"\.py(:\w+)?$", _scalar(data, "source") or ""):
        raise InputError("a build for AMD needs a .py source")
    elif stray := [key for key in (*_PATTERN_KEYS, "count", "expect_cuda") if key in data]:
        raise InputError(f"{stray[0]} is about code for NVIDIA; for AMD use expect_llvm or forbid_llvm")


def _require_sass_pattern(pattern: str) -> None:
    """Refuse what could never match: forbidding it would pass in silence."""
    if not _SASS_PATTERN.fullmatch(pattern):
        raise InputError(f"{pattern!r} is not an instruction pattern; write dotted parts, such as HMMA.16816")
    if part := sass.unknown_part(pattern):
        close = difflib.get_close_matches(part, sorted(sass.MNEMONICS), 1) if pattern.upper().startswith(part) else []
        remedy = f"did you mean {close[0]}?" if close else "write it as nvdisasm does, such as HMMA.16816"
        raise InputError(f"{pattern!r} is no SASS instruction, as {part} is not known; {remedy}")


def _scalar(data: dict[str, Any], key: str) -> str | None:
    value = data.get(key)
    if value is not None and (type(value) not in (str, int, float) or not str(value).strip()):
        raise InputError(f"{key} must be one string that is not empty")
    return None if value is None else str(value)


def _strings(data: dict[str, Any], key: str) -> tuple[str, ...]:
    value = data.get(key, [])
    values = [value] if isinstance(value, str) else value
    if not isinstance(values, list) or not all(isinstance(each, str) and each.strip() for each in values):
        raise InputError(f"{key} must be a list of strings that are not empty")
    return tuple(values)


def _case(data: dict[str, Any]) -> Case:
    arch = _scalar(data, "arch")
    if arch is None:
        raise InputError('the claim names no architecture; add arch = "sm_89", or a source')
    if "pipeline" in data:
        raise InputError("pipeline applies only to a .py source")
    if isinstance(data.get("epilogue"), list):
        data = data | {"epilogue": ",".join(_strings(data, "epilogue")) or NO_STEPS}
    path, shape, dtype, acc, out, layout, *further = (_scalar(data, key) for key in _GEMM_KEYS)
    cases = expand([arch], [shape or "16"], [dtype or "f16"], acc, out, layout or "row.col", path or "auto", *further)
    if len(cases) > 1:
        raise InputError("a claim is about one kernel, so no value may be 'all'")
    return cases[0]


def _source(block: ClaimBlock, data: dict[str, Any]) -> Source:
    match, arch, pipeline = (
        _SOURCE.fullmatch(_scalar(data, "source") or ""),
        _scalar(data, "arch"),
        _scalar(data, "pipeline"),
    )
    if match is None:
        raise InputError("source must name a .py, .cu or .ptx file, or file.py:NAME")
    file = block.file.parent / match[1]
    if not file.is_file():
        raise InputError(f"the source {file} does not exist; its path is relative to the page")
    if stray := [key for key in _GEMM_KEYS if key in data]:
        raise InputError(f"{stray[0]} describes the built-in GEMM, which source replaces; drop one of them")
    if file.suffix != ".py" and (pipeline or match[2] or "expect_tir" in data):
        raise InputError("pipeline, expect_tir and :NAME apply only to a .py source")
    if arch is None and file.suffix != ".ptx":
        raise InputError(f'{file.name} needs an architecture to be compiled for; add arch = "sm_89"')
    target = parse_target(arch) if arch and not _AMD_PROCESSOR.fullmatch(arch) else arch
    return Source(file, match[2], target, pipeline)
