import sys

import pytest
from fatbins import (
    BUILT_BY_NVCC,
    CLEAN,
    COMPRESSIONS,
    CUBIN,
    MENDED,
    PTX,
    RACY,
    archive,
    check,
    cubin,
    default_build,
    entry,
    fatbin,
    library,
    ptx,
    save,
    wheel,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from support import run_json

from tltoolkit import InputError, ToolkitError, UndecidedError
from tltoolkit.inputs import BuildOptions, Input, read_object
from tltoolkit.inspection.report import inspect_input
from tltoolkit.testing import assert_no_hazards

CONTAINERS = {
    "fatbin": lambda *fatbins: b"".join(fatbins),
    "library": library,
    "data": lambda *fatbins: library(b"before", *fatbins, b"after", section=".rodata"),
    "archive": lambda *fatbins: archive(*map(library, fatbins)),
    "wheel": lambda *fatbins: wheel({f"package/lib{i}.so.1": library(each) for i, each in enumerate(fatbins)}),
}


@pytest.fixture
def check_bytes(tmp_path):
    return lambda data: check(save(tmp_path, {"built": data}) / "built")


def listed(path):
    code, result = run_json("inspect", path)
    assert code == 0, result
    return [kernel for file in result["files"] for kernel in file["kernels"]]


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize("container", CONTAINERS)
def test_each_source_file_is_checked_once(container, compression, check_bytes):
    pack, clean = CONTAINERS[container], default_build(CLEAN, "none")
    assert check_bytes(pack(clean, default_build(RACY, compression))) == (1, ["reverse"], "")
    assert check_bytes(pack(clean, default_build(MENDED, compression))) == (0, [], "")


def test_what_nvcc_builds_by_default():
    assert check(BUILT_BY_NVCC / "reverse.o") == (1, ["reverse"], "")
    (kernel,) = listed(BUILT_BY_NVCC / "reverse.o")
    assert (kernel["listing"], kernel["resources"]["registers"]) == ("ptx", 10)


def test_nvcc_for_several_architectures():
    """Its cubin for sm_100 was assembled from the PTX, and that for sm_90a was not."""
    code, found, unread = check(BUILT_BY_NVCC / "lz4.fatbin")
    assert (code, found) == (1, ["reverse"])
    assert "kernel reverse (sm_90a) is machine code" in unread


def test_nvcc_with_relocatable_code():
    """nvlink reports a stack of 520 bytes, all of it in the callee."""
    assert check(BUILT_BY_NVCC / "rdc.a") == (0, [], "")
    (kernel,) = listed(BUILT_BY_NVCC / "rdc.a")
    assert (kernel["calls"], kernel["resources"]["stack_bytes"]) == (["pick"], 520)


@pytest.mark.parametrize(
    ("ptx_target", "source_target", "cubin_target", "code", "has_note"),
    [
        ("sm_80", "sm_80", "sm_90", 0, False),
        ("sm_90", "sm_80", "sm_80", 0, True),
        ("sm_90a", "sm_90a", "sm_90a", 0, False),
        ("sm_80", "sm_90", "sm_90", 3, False),
        ("sm_90", "sm_90a", "sm_90a", 3, False),
        ("sm_100", "sm_90a", "sm_90a", 3, False),
        ("sm_100", "sm_100a", "sm_100a", 3, False),
    ],
)
def test_which_ptx_stands_for_a_cubin(ptx_target, source_target, cubin_target, code, has_note, check_bytes):
    machine_code = cubin(CLEAN, source_target, assembled_for=cubin_target)
    data = fatbin(entry(CUBIN, machine_code), entry(PTX, ptx(CLEAN, ptx_target)))
    result, _, unread = check_bytes(data)
    assert (result, f"kernel fill ({cubin_target}) is machine code" in unread) == (code, code == 3)
    assert bool(read_object(data, BuildOptions())[0].notes) == has_note
    if has_note:
        with pytest.raises(UndecidedError, match="judged by later PTX"):
            assert_no_hazards(data, strict=True)


def test_the_ptx_of_another_source_file_stands_for_nothing(check_bytes):
    code, _, unread = check_bytes(library(default_build(MENDED), fatbin(entry(CUBIN, cubin(RACY)))))
    assert (code, "kernel reverse (sm_80)" in unread) == (3, True)


def test_copies_of_one_ptx_are_checked_once_and_from_the_one_with_lines(tmp_path):
    lined = [entry(CUBIN, cubin(RACY, "sm_80", "-lineinfo", assembled_for=each)) for each in ("sm_80", "sm_86")]
    save(tmp_path, {"k.fatbin": fatbin(*lined, entry(PTX, ptx(RACY, "sm_80", "-lineinfo")))})
    (finding,) = run_json("check", tmp_path)[1]["findings"]
    assert all(each["source"] for each in finding["instructions"])


def test_inspect_lists_every_architecture(tmp_path):
    cubins = [entry(CUBIN, cubin(CLEAN, each)) for each in ("sm_80", "sm_90")]
    save(tmp_path, {"k.fatbin": fatbin(*cubins, entry(PTX, ptx(CLEAN, "sm_90")))})
    kernels = [(each["target"], each["listing"], each["resources"]["registers"] > 0) for each in listed(tmp_path)]
    assert kernels == [("sm_80", "sass", True), ("sm_90", "ptx", True)]


def test_sass_that_cannot_be_read_costs_no_other_kernel(monkeypatch):
    monkeypatch.setenv("PATH", "")
    (program,) = read_object(library(default_build(RACY), fatbin(entry(CUBIN, cubin(CLEAN, "sm_70")))), BuildOptions())
    report = inspect_input(program, (unread := []).append)
    assert ([each.name for each in report.kernels], "sm_70" in str(unread[0])) == (["reverse"], True)
    with pytest.raises(UndecidedError, match="sm_70"):
        inspect_input(program)


def test_ptx_and_source_that_a_program_keeps_as_strings(check_bytes):
    assert check_bytes(library(b"\1" + ptx(RACY) + b"fmt\5\0", section=".rodata")) == (1, ["reverse"], "")
    code, _, unread = check_bytes(library(default_build(CLEAN), RACY.encode(), section=".rodata"))
    assert (code, "the source of reverse" in unread) == (3, True)


UNREADABLE = {
    "SASS": (lambda: fatbin(entry(CUBIN, cubin(CLEAN))), 3, "kernel fill (sm_80) is machine code"),
    "LTO-IR": ((BUILT_BY_NVCC / "lto.fatbin").read_bytes, 3, "sm_80 is LTO-IR"),
    "unknown kind": (lambda: fatbin(entry(64, b"?")), 3, "unknown kind, 64"),
    "bad magic": (lambda: b"\0" + default_build(CLEAN)[1:], 2, "damaged"),
    "cut off": (lambda: default_build(CLEAN)[:-30], 2, "damaged"),
    "bad zstd": (lambda: default_build(CLEAN).replace(b"\x28\xb5\x2f\xfd", b"????"), 2, "cannot be decompressed"),
    "wrong size": (lambda: fatbin(entry(PTX, ptx(CLEAN), "lz4", claimed=99)), 2, "cannot be decompressed"),
    "too large": (lambda: fatbin(entry(PTX, ptx(CLEAN), claimed=2**40)), 2, "limit of 256 MiB"),
    "bad PTX": (lambda: fatbin(entry(PTX, ptx(CLEAN)[:-9])), 2, "its PTX:"),
    "bad cubin": (lambda: fatbin(entry(CUBIN, cubin(CLEAN)[:999])), 2, "damaged cubin"),
}


@pytest.mark.parametrize("case", UNREADABLE)
def test_what_cannot_be_read_is_named_and_costs_nothing_else(case, tmp_path):
    make, code, words = UNREADABLE[case]
    save(
        tmp_path, {"racy.so": library(default_build(RACY), make()), "clean.so": library(default_build(MENDED), make())}
    )
    result, found, unread = check(tmp_path / "racy.so")
    assert (result, found, words in unread) == (2 if code == 2 else 1, ["reverse"], True)
    result, report = run_json("check", tmp_path / "clean.so")
    assert (result, report["files"][0]["status"]) == (code, "undecided")
    assert run_json("inspect", tmp_path / "clean.so")[0] == (0 if case == "SASS" else code)
    with pytest.raises(AssertionError, match="reverse"):
        assert_no_hazards(tmp_path / "racy.so")
    with pytest.raises(InputError if code == 2 else UndecidedError):
        assert_no_hazards((tmp_path / "clean.so").read_bytes())


@pytest.mark.parametrize("container", ["library", "archive"])
def test_a_file_cut_between_two_fatbins_is_no_pass(container, check_bytes):
    data = CONTAINERS[container](default_build(CLEAN), racy := default_build(RACY))
    code, _, unread = check_bytes(data[: data.index(racy)])
    assert (code, "truncated" in unread) == (2, True)


def test_limits_on_what_is_unpacked(check_bytes, monkeypatch):
    assert "limit of 1024 MiB" in check_bytes(fatbin(*[entry(PTX, ptx(CLEAN), claimed=2**28)] * 5))[2]
    files = {"large.so": bytes(9000), "k.ptx": ptx(RACY), "../out.ptx": "", "inner.whl": wheel({"k.ptx": ptx(RACY)})}
    monkeypatch.setattr("tltoolkit.inputs.zips.MAX_FILE_BYTES", 8000)
    code, found, unread = check_bytes(wheel(files))
    assert (code, found) == (2, ["reverse"])
    assert all(
        each in unread for each in ("large.so is larger", "out.ptx would lie outside", "inner.whl is an archive")
    )
    monkeypatch.setattr("tltoolkit.inputs.zips.MAX_UNPACKED_BYTES", 99)
    assert "unpacks to more than the limit" in check_bytes(wheel(files))[2]


def test_a_missing_decompressor_is_named(check_bytes, monkeypatch):
    data = default_build(CLEAN)
    monkeypatch.setitem(sys.modules, "zstandard", None)
    code, _, unread = check_bytes(data)
    assert (code, "pip install lz4 zstandard" in unread) == (3, True)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.sampled_from(list(CONTAINERS)), st.lists(st.tuples(st.integers(-300, 300), st.integers(0, 255)), max_size=4))
def test_any_damage_gives_a_result_or_an_error(container, changes):
    data = bytearray(CONTAINERS[container](default_build(RACY, "lz4"), default_build(CLEAN)))
    for position, value in changes:
        data[position] = value
    try:
        results = read_object(data, BuildOptions())
    except ToolkitError as error:
        assert "<kernel>" in str(error)
    else:
        assert all(each.parts for each in results if isinstance(each, Input))
