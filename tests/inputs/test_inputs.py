import codecs
import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import CORPUS, ROOT, ptx_kernel, run_command, run_json, tltoolkit_cli

from tltoolkit import InputError
from tltoolkit.inputs import BuildOptions, read_object
from tltoolkit.toolchain import nvcc
from tltoolkit.toolchain.ptxas import assemble

CENSUS = json.loads((CORPUS / "compilers" / "census.json").read_text())
CALLS = CORPUS / "compilers" / "nvcc_multi_calls_lineinfo_sm89.ptx"
WMMA = CORPUS / "compilers" / "nvcc_wmma_f16_sm80.ptx"
PTX_BANNER = "\nFatbin ptx code:\n================\narch = sm_80\ncode version = [8,0]\nhost = linux\ncompressed\n\n"
ELF_BANNER = "\nmember lib.a:k.o:\n\nFatbin elf code:\n================\narch = sm_80\nidentifier = src/k.cu\n"
SAVED = {
    "as it is": str.encode,
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "PowerShell": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "UTF-16 with no BOM": lambda text: text.encode("utf-16-be"),
    "NVRTC": lambda text: text.encode() + b"\0",
    "NVRTC, printed": lambda text: text.encode() + b"\0\n",
    "cuobjdump": lambda text: (ELF_BANNER + PTX_BANNER + text + ELF_BANNER).encode(),
}


def only_file(*arguments):
    code, result = run_json("inspect", *arguments)
    assert code == 0, result
    (file,) = result["files"]
    return file


def refusal(*arguments):
    code, out, err = run_command("inspect", *arguments)
    assert (code, out, err.count("\n")) == (2, "", 1)
    return err


@pytest.fixture(scope="module")
def cubin():
    """ptxas keeps the PTX of a module that has line information."""
    return assemble(CALLS.read_text().replace(".version 9.0", ".version 8.8"), "sm_89").cubin


@pytest.mark.parametrize("way", SAVED)
def test_counts_equal_the_census_however_the_files_are_saved(way, tmp_path):
    folder = tmp_path / "mes noyaux é"
    folder.mkdir()
    for name in CENSUS:
        (folder / name).write_bytes(SAVED[way](next(CORPUS.glob(f"*/{name}")).read_text()))
    code, result = run_json("inspect", folder)
    found = {each["file"]: (each["counts"], [kernel["name"] for kernel in each["kernels"]]) for each in result["files"]}
    assert code == 0
    assert found == {str(folder / name): (each["counts"], each["kernels"]) for name, each in CENSUS.items()}


@pytest.mark.parametrize("between", [ELF_BANNER + PTX_BANNER, "\0", "\ufeff"])
def test_several_modules_keep_their_targets_and_the_lines_of_the_file(between, tmp_path):
    text = WMMA.read_text() + between + CALLS.read_text()
    (tmp_path / "dump.txt").write_text(text)
    file = only_file(tmp_path / "dump.txt")
    first, *_, last = file["kernels"]
    assert (first["target"], last["target"]) == ("sm_80", "sm_89")
    assert (file["counts"]["wmma.mma"], file["counts"]["mma.sync"]) == (CENSUS[WMMA.name]["counts"]["wmma.mma"], 1)
    assert ".entry two_steps" in text.split("\n")[last["line"] - 1]


def test_standard_input():
    done = tltoolkit_cli("inspect", "-", "--json", input=WMMA.read_text())
    assert json.loads(done.stdout)["files"][0]["counts"] == CENSUS[WMMA.name]["counts"]


def test_a_cubin_gives_its_ptx_and_its_registers(cubin, tmp_path):
    (tmp_path / "k.cubin").write_bytes(cubin)
    kernels = only_file(tmp_path / "k.cubin")["kernels"]
    reported = assemble(CALLS.read_text().replace(".version 9.0", ".version 8.8"), "sm_89").resources
    assert [each["instructions"] for each in kernels] == [each["instructions"] for each in only_file(CALLS)["kernels"]]
    assert {each["name"]: (each["resources"]["registers"], each["resources"]["stack_bytes"]) for each in kernels} == {
        name: (each.registers, each.stack_bytes) for name, each in reported.items()
    }


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.integers(-3000, 64), st.integers(0, 255)), max_size=8), st.integers(0, 200))
def test_a_damaged_cubin_gives_a_result_or_an_error(cubin, changes, cut):
    data = bytearray(cubin)
    for position, value in changes:
        data[position] = value
    try:
        (program,) = read_object(data[: len(data) - cut * (cut % 4 == 0)], BuildOptions())
    except InputError as error:
        assert "<kernel>" in str(error)
    else:
        assert program.parts


def test_caches_give_each_kernel_once(cubin, tmp_path):
    files = {
        "triton/A1/two_steps.ptx": CALLS.read_bytes(),
        "triton/A1/two_steps.cubin": cubin,
        "triton/A1/two_steps.json": b'{"name": "two_steps", "shared": 0}',
        "triton/A1/two_steps.ttir": b"module {}",
        "triton/B2/k.ptx": ptx_kernel("mov.u32 a, s;", before=".extern .shared .b8 s[];\n").encode(),
        "triton/B2/k.json": b'{"name": "k", "shared": 4096}',
        "triton/C3/launcher.py": b"raise SystemExit(9)",
        "tilelang/cuda-binaries/D4/kernel.cubin": cubin,
        "tilelang/kernels/E5/device_kernel.cu": b"#include <tl_templates/cuda/gemm.h>\n__global__ void k() {}",
        "tilelang/kernels/E5/executable.so": b"\x7fELF" + bytes(99) + cubin + bytes(7),
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    code, result = run_json("inspect", tmp_path)
    found = {each["file"].removeprefix(f"{tmp_path}/"): each["kernels"][-1]["resources"] for each in result["files"]}
    assert (code, list(found)) == (
        0,
        ["tilelang/cuda-binaries/D4/kernel.cubin", "triton/A1/two_steps.ptx", "triton/B2/k.ptx"],
    )
    assert found["triton/A1/two_steps.ptx"]["registers"] > 0
    assert found["triton/B2/k.ptx"]["dynamic_shared_bytes"] == 4096
    assert only_file(tmp_path / "tilelang" / "kernels")["counts"]["mma.sync"] == 1


def test_a_result_folder(small_folder):
    (kernel,) = only_file(small_folder)["kernels"]
    recorded = json.loads((small_folder / "evidence.json").read_text())["resources"]
    used = kernel["resources"]
    assert used["registers"] == recorded["registers"]
    assert used["static_shared_bytes"] + used["dynamic_shared_bytes"] == recorded["shared_bytes"]


def test_cuda_with_headers_and_macros(tmp_path, monkeypatch):
    monkeypatch.setattr(nvcc, "is_on_path", lambda: False)
    (tmp_path / "my headers").mkdir()
    (tmp_path / "my headers" / "rows.h").write_text("#define ROWS 3")
    source = tmp_path / "k é.cu"
    source.write_text(
        '#include <cfloat>\n#include <math.h>\n#include <stdint.h>\n#include "rows.h"\n'
        "__global__ void k(float* p, uint32_t i) { __shared__ float s[ROWS * COLUMNS];\n"
        "s[threadIdx.x] = i ? FLT_MAX : INFINITY; __syncthreads(); *p = s[i]; }"
    )
    (kernel,) = only_file(source, "-I", tmp_path / "my headers", "-DCOLUMNS=32", "--arch", "8.0")["kernels"]
    assert (kernel["target"], kernel["resources"]["static_shared_bytes"]) == ("sm_80", 3 * 32 * 4)
    assert 'k é.cu(5): error: identifier "COLUMNS" is undefined' in refusal(source, f"-I{tmp_path}/my headers")


@pytest.mark.skipif(not nvcc.is_on_path(), reason="needs nvcc")
def test_host_code_goes_to_nvcc(tmp_path):
    (tmp_path / "k.cu").write_text("#include <unistd.h>\n__global__ void k() {}\nint main() { k<<<1, 1>>>(); }")
    assert only_file(tmp_path)["origin"] == "nvcc"
    assert "would let a shell read" in refusal(tmp_path, "-DX=$(true)")


def test_a_tvm_script():
    file = only_file(ROOT / "mre" / "tensorize_mma.py", "--arch", "sm_89")
    assert (file["origin"], file["kernels"][0]["target"], file["counts"]["mma.sync"]) == ("tvm", "sm_89", 2)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("k.ptx", None, "No such file"),
        ("k.py", None, "No such file"),
        ("k.ptx", b"", "k.ptx:1: the file ends"),
        ("k.ptx", b".version 8.0\n.target sm_80\n", "k.ptx:2: the file ends before any function"),
        ("k.ptx", ptx_kernel("bra gone;").encode(), "k.ptx:5: the label 'gone' is not defined"),
        ("k.ptx", ptx_kernel("mov.u32 a,\0 1;").encode(), "k.ptx:5: the operands"),
        ("k.zip", b"PK\x03\x04\x14\0\0\0\x08", "neither text nor a cubin"),
        ("k.cubin", b"\x7fELF" + bytes(14) + b"\xbe\0" + bytes(20), "truncated"),
        ("k.cu", b"template <int N> __global__ void k() {}", "no kernel"),
    ],
)
def test_bad_input_is_one_line(name, content, message, tmp_path):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    assert message in refusal(tmp_path / name)


def test_a_folder_without_kernels(tmp_path):
    assert "holds no .ptx" in refusal(tmp_path)


def test_a_bad_file_costs_none_of_the_others(tmp_path):
    (tmp_path / "a.ptx").write_text(WMMA.read_text()[:3000])
    shutil.copy(WMMA, tmp_path / "b.ptx")
    code, result = run_json("inspect", tmp_path)
    assert (code, [each["file"] for each in result["files"]]) == (2, [str(tmp_path / "b.ptx")])
    assert result["error"].startswith(f"{tmp_path / 'a.ptx'}:")
