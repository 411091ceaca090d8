import gzip
import os
import shutil
from pathlib import Path

import pytest
from fatbins import CLEAN, MENDED, RACY, check, cubin, default_build, library, ptx, save, wheel
from support import ROOT, run_json

from tltoolkit import InputError
from tltoolkit.testing import assert_no_hazards
from tltoolkit.toolchain import nvcc

MACRO = '#define KERNEL(name) \\\n  extern "C" __global__ void name\n'
BY_MACRO = '#include "macro.h"\n' + RACY.replace('extern "C" __global__ void reverse', "KERNEL(reverse)")
TILELANG = "#include <tl_templates/cuda/gemm.h>\n" + MENDED


@pytest.fixture(autouse=True)
def without_nvcc(monkeypatch):
    monkeypatch.setattr(nvcc, "is_on_path", lambda: False)


def files_read(folder):
    code, result = run_json("inspect", folder)
    assert code == 0, result
    return [each["file"].removeprefix(f"{folder}/") for each in result["files"]]


HIDING = {
    "a shared stem": lambda: {"gemm.v1.ptx": ptx(CLEAN), "gemm.v2.cu": RACY},
    "stale PTX": lambda: {"k.ptx": ptx(MENDED), "k.cu": RACY},
    "a stale cubin": lambda: {"k.cubin": cubin(MENDED, "sm_80", "-lineinfo"), "k.cu": RACY},
    "a cubin of other code": lambda: {"k.ptx": ptx(MENDED), "k.cubin": cubin(RACY, "sm_80", "-lineinfo")},
    "an object": lambda: {"k.ptx": ptx(MENDED), "k.o": library(default_build(RACY))},
    "a program": lambda: {"bin/run": library(default_build(RACY))},
    "a wheel": lambda: {"dist/a.whl": wheel({"a/k.cu": '#include "k.cuh"', "a/k.cuh": RACY})},
    "another suffix": lambda: {"dump.txt": ptx(RACY)},
    "a name like macOS's": lambda: {"._k.ptx": ptx(RACY)},
    "a macro": lambda: {"k.cu": BY_MACRO, "macro.h": MACRO},
    "an included header": lambda: {"src/k.cu": '#include "../include/k.cuh"', "include/k.cuh": RACY},
}


@pytest.mark.parametrize("case", HIDING)
def test_no_kernel_is_hidden(case, tmp_path):
    assert check(save(tmp_path, HIDING[case]())) == (1, ["reverse"], "")


NAMED = {
    "k.cubin": lambda: {"k.cubin": cubin(RACY)},
    "k.cu": lambda: {"k.cu": '#include "missing.cuh"'},
    "k.cuh": lambda: {"k.cuh": RACY},
    "made.h": lambda: {"made.h": BY_MACRO, "macro.h": MACRO},
    "jit.cpp": lambda: {"jit.cpp": f'auto source = R"({RACY})";'},
    "k.py": lambda: {"k.py": "@triton.jit\ndef k(): raise SystemExit"},
    "k.rs": lambda: {"k.rs": b'const PTX: &str = r#"' + ptx(RACY) + b'"#;'},
    "k.fatbin.c": lambda: {"k.fatbin.c": "unsigned char image[] = { 0x50, 0xed, 0x55, 0xba, 0x01 };"},
    "k.ltoir": lambda: {"k.ltoir": "?"},
    "k.ptx.gz": lambda: {"k.ptx.gz": gzip.compress(ptx(RACY))},
    "venv": lambda: {"venv/pyvenv.cfg": "", "venv/k.ptx": ptx(RACY)},
    "amd.so": lambda: {"amd.so": library(b"?", section=".hip_fatbin")},
}
BAD = {
    "device_kernel.cu": TILELANG,
    "empty.o": "",
    "guarded.cu": f"{MACRO}#if WANTED\nKERNEL(k)() {{}}\n#endif",
    "thin.a": "!<thin>\n",
    "cut.whl": "PK",
    "lfs.so.1": "version https://git-lfs.github.com/spec/v1\n",
}


@pytest.mark.parametrize("name", [*NAMED, *BAD])
def test_what_is_not_read_is_named(name, tmp_path):
    save(tmp_path, {"k.ptx": ptx(CLEAN), **(NAMED[name]() if name in NAMED else {name: BAD[name]})})
    code, result = run_json("check", tmp_path)
    assert (code, result["files"][0]["status"]) == (3 if name in NAMED else 2, "pass")
    assert [str(tmp_path / name) in each for each in result["errors"]] == [True]


def test_links_and_unreadable_files(tmp_path, monkeypatch):
    root = save(tmp_path, {"root/sub/k.ptx": ptx(RACY), "root/locked/k.ptx": "", "elsewhere/k.ptx": ""}) / "root"
    for name, target in {"inside": "sub", "outside": "../elsewhere", "gone.ptx": "nowhere", "ring": "ring"}.items():
        (root / name).symlink_to(target)
    os.mkfifo(root / "pipe.ptx")
    listing = Path.iterdir  # permissions do not hold for root

    def iterdir(folder):
        if folder.name == "locked":
            raise PermissionError(13, "Permission denied")
        return listing(folder)

    monkeypatch.setattr(Path, "iterdir", iterdir)
    code, found, unread = check(root)
    assert (code, found, len(unread.splitlines())) == (2, ["reverse"], 5)
    assert all(str(root / each) in unread for each in ("outside", "gone.ptx", "ring", "pipe.ptx", "locked"))


def test_the_helpers_report_findings_beside_a_bad_file(tmp_path):
    with pytest.raises(AssertionError, match=r"(?s)reverse.*a\.ptx"):
        assert_no_hazards(save(tmp_path, {"a.ptx": "?", "b.ptx": ptx(RACY)}))
    with pytest.raises(InputError, match=r"a\.ptx"):
        assert_no_hazards(save(tmp_path, {"b.ptx": ptx(MENDED)}))


def test_other_forms_and_files_with_no_kernel_are_left_out(tmp_path):
    built = library(default_build(CLEAN))
    files = {
        "k.ptx": ptx(MENDED),
        "k.cu": MENDED,
        "k.cubin": cubin(MENDED),
        "lib/libfill.so": built,
        "lib/libfill.so.1": built,
        "lib/libc.so": "GROUP ( libc.so.6 )",
        "lib/launcher.so": library(b"\1", section=".text"),
        "tilelang/k.cu": TILELANG,
        "tilelang/k.cubin": cubin(MENDED, "sm_80", "-lineinfo"),
        "main.cu": "#include <vector>\n#include <cuda_runtime.h>\n// no __global__ here\nint main() {}",
        "declared.h": "__global__ void k(float*);\nstruct S {};",
        "macro.h": MACRO,
        "README.md": f"# Kernels\n{RACY}\n{ptx(RACY).decode()}",
        "setup.py": "raise SystemExit",
        "log.json.gz": gzip.compress(b"{}"),
        "._k.ptx": b"\0\x05\x16\x07\0\2",
    }
    assert files_read(save(tmp_path, files)) == ["k.ptx", "lib/libfill.so", "tilelang/k.cubin"]


def test_a_stale_cubin_lends_no_registers(tmp_path):
    save(tmp_path, {"k.ptx": ptx(MENDED), "k.cubin": cubin(RACY, "sm_80", "-lineinfo")})
    (kernel,) = run_json("inspect", tmp_path / "k.ptx")[1]["files"][0]["kernels"]
    assert kernel["resources"]["registers"] is None


def test_a_result_folder_has_its_source_read_once_that_is_changed(tmp_path):
    folder = shutil.copytree(next((ROOT / "tests" / "data" / "release-0.1.0").glob("sm_80*")), tmp_path / "result")
    assert files_read(folder) == ["kernel.ptx"]
    assert check(save(folder, {"kernel.cu": RACY})) == (1, ["reverse"], "")
