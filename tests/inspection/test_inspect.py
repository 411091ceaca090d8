import re
from unittest import mock

import pytest
from support import CORPUS, ROOT, ptx_kernel, run_command, run_json

from tltoolkit.inputs import BuildOptions, read_object
from tltoolkit.inspection.record import Category
from tltoolkit.inspection.report import inspect_input
from tltoolkit.isa.instructions import INSTRUCTIONS
from tltoolkit.toolchain.ptxas import assemble

MMA = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {a}, {b}, {c}, {d};"


def kernels(source):
    (program,) = read_object(source, BuildOptions())
    return {each.name: each for each in inspect_input(program).kernels}


def slow_paths(source):
    (kernel,) = kernels(source).values()
    return [each.name for each in kernel.slow_paths]


def test_calls_are_followed_through_functions_and_tables():
    _, result = run_json("inspect", CORPUS / "compilers" / "nvcc_multi_calls_lineinfo_sm89.ptx")
    found = [(each["calls"], each["counts"]["mma.sync"]) for each in result["files"][0]["kernels"]]
    table = ["_Z5twicef", "_Z7squaredf"]
    assert found == [(["_Z5widen4Spanf"], 0), (table, 0), (table, 0), (["_Z8one_step5uint2j6float4"], 1)]


def test_recursion_ends_and_unreached_functions_stand_alone():
    before = f".func f() {{ {MMA} call g; }}\n.func g() {{ call f; }}\n.func alone() {{ ret; }}\n"
    found = kernels(ptx_kernel("call g;", before=before))
    assert [(name, each.is_kernel, each.calls) for name, each in found.items()] == [
        ("k", True, ("f", "g")),
        ("alone", False, ()),
    ]


def test_every_tensor_core_instruction_shows_its_shape_and_types():
    (kernel,) = kernels(ptx_kernel("\n".join(f"{each.opcode()} a;" for each in INSTRUCTIONS))).values()
    assert [(use.shape, use.inputs, use.accumulator) for use in kernel.uses] == [
        (each.shape_name, (each.dtype.name,) * 2, each.acc.name) for each in INSTRUCTIONS
    ]


def test_widths():
    body = """cp.async.ca.shared.global [a], [b+8], 4; cp.async.ca.shared.global [a], [b], 0x8, r;
        cp.async.ca.shared.global [a], [b], 4, 0; cp.async.commit_group; cp.async.mbarrier.arrive.b64 [m];
        cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [a], [b], 512, [m];
        ld.global.nc.v4.f32 {a,b,c,d}, [p]; red.shared.add.noftz.f16x2 [p], a; ld.param.u64 a, [p];"""
    uses = kernels(ptx_kernel(body))["k"].uses
    assert [(use.count, use.width_bytes) for use in uses if use.group is not Category.FENCES] == [
        (2, 4),
        (1, 8),
        (1, 512),
        (1, 16),
        (1, 4),
    ]


def test_shared_memory_is_what_ptxas_lays_out():
    arrays = ".shared .b8 a[3];\n.shared .align 16 .b8 b[32];\n.shared .b8 unused[64];\n"
    body = ".shared .f64 c[2]; .reg .b32 r; ld.volatile.shared.u8 r, [a]; st.shared.u8 [b], r; st.shared.u8 [c], r;"
    text = ptx_kernel(body, before=arrays)
    assert (
        kernels(text)["k"].resources.static_shared_bytes == assemble(text, "sm_80").resources["k"].static_shared_bytes
    )


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("slow-paths/tilelang_gemm_f16_m32_sm90a", ["mma-on-hopper"]),
        ("slow-paths/triton_gemm_f16_nohints_sm80", ["no-async-copy"]),
        ("slow-paths/triton_gemm_fp8_m32_sm90a", ["mma-on-hopper", "fp8-widened"]),
        ("compilers/triton_gemm_notc_f32_sm80", ["no-tensor-cores"]),
        ("compilers/tilelang_gemm_notc_bf16_sm75", ["no-tensor-cores", "local-memory"]),
        ("compilers/triton_softmax_f16_sm89", []),
        ("compilers/triton_gemm_f16_sm80", []),
        ("compilers/triton_gemm_fp8_sm89", []),
        ("compilers/tilelang_gemm_ws_f16_sm90a", []),
        ("newer/triton_gemm_f16_sm100a", []),
    ],
)
def test_slow_paths_of_real_kernels(name, expected):
    assert slow_paths(CORPUS / f"{name}.ptx") == expected


@pytest.mark.parametrize(
    ("dtype", "term", "expected"),
    [
        ("float", "a[row * n + i] * b[i * n + column]", True),
        ("int", "a[row * n + i] * b[column * n + i]", True),
        ("float", "a[row * n + i] * (float)(((const int*)b)[i * n + column] >> 4 & 15)", True),
        ("float", "a[row * n + i] * a[row * n + i]", False),
        ("float", "a[row * n + i] * b[row * n + i]", False),
        ("float", "__expf(a[row * n + i] * 0.125f - b[row])", False),
    ],
    ids=["matmul", "of integers", "dequantised", "sum of squares", "row-wise product", "softmax"],
)
def test_only_what_looks_like_a_matmul_misses_the_tensor_cores(dtype, term, expected):
    source = f"""__global__ void k(const {dtype}* a, const {dtype}* b, {dtype}* c, int n) {{
      int row = blockIdx.x, column = threadIdx.x; {dtype} sum = 0;
      for (int i = 0; i < n; ++i) sum += {term};
      c[row * n + column] = sum; }}"""
    assert slow_paths(source) == ["no-tensor-cores"] * expected


def test_a_cache_gets_a_line_for_each_kernel(tmp_path):
    for name in ("triton_gemm_f16_sm80", "triton_gemm_notc_f32_sm80", "triton_softmax_f16_sm89"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "k.ptx").write_bytes((CORPUS / "compilers" / f"{name}.ptx").read_bytes())
    gemm, scalar, softmax = (line.split() for line in run_command("inspect", tmp_path)[1].splitlines())
    assert gemm == ["tile_product", "sm_80", "64", "x", "mma.sync", "m16n8k16", "f16", mock.ANY]
    assert (scalar[3], len(softmax)) == ("no-tensor-cores", 4)
    for one_kernel in (gemm[-1], tmp_path / "triton_gemm_f16_sm80"):
        assert "resources" in run_command("inspect", one_kernel)[1]


@pytest.mark.parametrize(
    ("body", "target", "expected"),
    [
        (f"{MMA} cp.async.ca.shared.global [a], [b], 8;", "sm_80", ["narrow-async-copy"]),
        (f"{MMA} st.local.u32 [a], b;", "sm_80", ["local-memory"]),
        (f"{MMA} .local .b8 depot[8];", "sm_80", ["local-memory"]),
        (f"{MMA} ld.global.u32 a, [b]; st.shared.u32 [c], a;", "sm_75", []),
        ("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 a;", "sm_90", ["mma-on-hopper", "fp8-widened"]),
        ("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 a;", "sm_90", []),
    ],
)
def test_slow_paths(body, target, expected):
    assert slow_paths(ptx_kernel(body, target)) == expected


@pytest.mark.parametrize(("sample", "target"), [("sm_89_mma", "sm_89"), ("sm_90_wgmma", "sm_90a")])
def test_sass_tells_what_the_ptx_does(sample, target):
    text = (ROOT / "ptx_samples" / f"{sample}.ptx").read_text()
    (from_ptx,), (from_sass,) = kernels(text).values(), kernels(assemble(text, target).cubin).values()

    def summary(kernel):
        counted = [use for use in kernel.uses if use.kind]
        return kernel.target, {
            (use.kind, use.shape, use.inputs, use.accumulator) if use.inputs else use.kind for use in counted
        }

    assert from_sass.from_sass
    assert summary(from_sass) == summary(from_ptx)


def test_the_terminal_shows_names_as_text(tmp_path):
    file = tmp_path / "[red]\x1b[2J.ptx"
    file.write_text(ptx_kernel(f"{MMA} frobnicate.x9 a;", "sm_90"))
    code, out, _ = run_command("inspect", file)
    assert (code, out.splitlines()[0]) == (0, f"{tmp_path}/[red]\ufffd[2J.ptx")
    assert re.search(r"tensor cores +1 x mma\.sync\S+  \[m16n8k16, f16 x f16 -> f32\]", out)
    assert "mma-on-hopper (line 5)" in out
