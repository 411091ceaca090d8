"""`mre --batch`, `--epilogue` and `--multiprocessors`, and the commands that read their folders."""

import json
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from support import imported_modules, run_command, run_json

from tltoolkit import ptx
from tltoolkit.compiler.generate import generate_kernel
from tltoolkit.evidence.folder import ResultFolder, folders_in
from tltoolkit.gemm import Gemm
from tltoolkit.kernels.matmul import plain_matmul
from tltoolkit.mre.cases import expand
from tltoolkit.mre.checks import check_resources
from tltoolkit.mre.cpu_gemm import run_gemm
from tltoolkit.mre.simulation import plan_to_run
from tltoolkit.tir.matching import match_matmul
from tltoolkit.toolchain.nvrtc import compile_cuda

OPTIONS = shlex.split(
    "mre --arch 89 --arch 90 --path auto --shape 72x40x256 --out-dtype f16 --batch 3 --epilogue 'Bias + gelu,gate' "
    "--multiprocessors 114"
)
NAMES = [
    "sm_89-mma-f16-f32-f16-row.col-72x40x256-batch3-bias_gelu_gate",
    "sm_90-wgmma-f16-f32-f16-row.col-72x40x256-batch3-bias_gelu_gate-mp114",
]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    out = tmp_path_factory.mktemp("fused")
    code, report = run_json(*OPTIONS, "--out", out)
    assert code == 0, report
    return out, report


def test_names_json_and_commands(built):
    out, report = built
    assert [Path(each["dir"]).name for each in report["results"]] == NAMES
    assert "no effect on 1 of 2 kernels" in report["notes"][0]
    for result, card in zip(report["results"], (None, 114), strict=True):
        evidence = ResultFolder.open(Path(result["dir"])).evidence
        assert (result["batch"], result["epilogue"]) == (3, ["bias", "gelu", "gate"])
        assert result.get("multiprocessors") == evidence.selection["tiles"].get("multiprocessors") == card
        assert evidence.spec().items() <= result.items() and evidence.multiprocessors == card
        assert "batch of 3" in evidence.check("sim").detail and "f16 roundings" in evidence.check("sim").detail
        (again,) = run_json("mre", *evidence.command.split()[3:], "--out", out)[1]["results"]
        assert (again["dir"], again["cached"]) == (result["dir"], True)


def test_the_table_and_the_report_show_them(built):
    code, shown, _ = run_command(*OPTIONS, "--out", built[0])
    assert code == 0 and "no effect on 1 of 2 kernels" in shown
    assert re.search(r"batch +epilogue +SMs", shown) and re.search(r" 3 +bias gelu gate +114 ", shown)
    page = " ".join((built[0] / "index.html").read_text().split())
    assert re.search(r">3 ?<td>bias, gelu, gate ?<td class=\"number\">114", page)


def test_sim_needs_no_tvm(built):
    code, modules = imported_modules("sim", built[0] / NAMES[0])
    assert code == 0 and "tvm" not in modules


@pytest.mark.parametrize("name", NAMES)
def test_a_sample_covers_the_batch(name, built, monkeypatch):
    monkeypatch.setattr("tltoolkit.cli.sim._MOST_PRODUCTS_IN_FULL", 0)
    code, report = run_json("sim", built[0] / name)
    assert code == 0 and "first and last blocks of a batch of 3" in report["results"][0]["reason"]


@pytest.mark.parametrize(
    ("change", "exit_code", "words"),
    [
        ({"epilogue": ["bias", "silu", "gate"]}, 1, "elements are wrong; C[0, "),
        ({"epilogue": ["bias", "gate"]}, 1, "elements are wrong"),
        ({"epilogue": ["bias", "gelu"]}, 2, "different GEMMs"),
        ({"batch": 2}, 2, "different GEMMs"),
        ({"epilogue": 7}, 2, "damaged"),
        ({"multiprocessors": "many"}, 2, "damaged"),
    ],
)
def test_a_kernel_does_not_pass_for_another_spec(change, exit_code, words, built, tmp_path):
    folder = shutil.copytree(built[0] / NAMES[0], tmp_path / NAMES[0])
    evidence = json.loads((folder / "evidence.json").read_text())
    (folder / "evidence.json").write_text(json.dumps(evidence | {"spec": evidence["spec"] | change}))
    code, out, err = run_command("sim", folder)
    assert code == exit_code and words in out + err


@pytest.mark.parametrize(
    ("right", "mistaken"),
    [("bias", "({bias} + 8)"), ("gate", "({gate} + 1024 - 2048 * (int)blockIdx.x)"), ("A", "{B}")],
)
def test_the_cpu_run_finds_a_misplaced_input(right, mistaken):
    plan = expand(["89"], ["32"], out_dtype="f16", path="mma", batch="2", epilogue="bias,silu,gate")[0].plan()
    cuda, launch_plan = generate_kernel(plan)
    start = cuda.index("{", cuda.rindex("__global__"))
    names = {name.partition("_")[0]: name for name in re.findall(r"__restrict__ (\w+)", cuda[:start])}
    body, count = re.subn(rf"\b{names[right]}\b", mistaken.format_map(names), cuda[start:])
    assert count
    assert not run_gemm(plan.gemm, ptx.parse(compile_cuda(cuda[:start] + body, plan.target)), launch_plan).passed


def test_an_emptied_folder_is_known_by_its_name(tmp_path):
    for name in (*NAMES, f"{NAMES[0]}-notes"):
        (tmp_path / name).mkdir()
    assert [each.name for each in folders_in(tmp_path)] == NAMES


def test_defaults_spelt_out_are_the_plain_gemm():
    assert expand(["90"], batch="1", epilogue="none", multiprocessors="132") == expand(["90"])
    assert expand(["89"], multiprocessors=["78", "114"]) == expand(["89"])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--dtype s8 --epilogue gelu", "gelu needs f32 or bf16"),
        ("--dtype s8 --out-dtype f16 --epilogue scale", "overflow f16"),
        ("--out-dtype s32 --epilogue bias", "do not convert f32 sums to s32"),
        ("--multiprocessors 0", "multiprocessors must be a whole number"),
    ],
)
def test_refusals(options, words, tmp_path):
    code, _, err = run_command("mre", "--arch", "90", *options.split(), "--out", tmp_path)
    assert code == 2 and words in err


@pytest.mark.parametrize("steps", ["relu", "bias,gate,bias,residual"])
def test_the_tuner_sees_the_epilogue_as_the_matcher_does(steps):
    options = {"acc_dtype": ["f32", "f16", "s32"], "out_dtype": ["f32", "f16", "bf16", "s32"], "epilogue": steps}
    cases = expand(["90"], ["64"], ["all"], path="wgmma", batch="2", **options)
    for gemm in (case.gemm for case in cases if not case.obstacle):
        found = match_matmul(plain_matmul(gemm)).gemm(gemm.acc)
        assert replace(found, found=None, epilogue=gemm.epilogue) == gemm
    assert Gemm.parse("64", out="f16", epilogue=steps).fused.sums.name == "f16"


@pytest.mark.parametrize(
    ("steps", "spilled", "status"), [("none", 8, "failed"), ("gelu", 8, "skipped"), ("gelu", 0, "passed")]
)
def test_spills_beside_an_epilogue_are_said_but_neither_pass_nor_fail(steps, spilled, status):
    plan = expand(["90"], ["2048"], path="wgmma", batch="2", epilogue=steps)[0].plan()
    checks = {each.name: each for each in check_resources(plan, {"shared_bytes": 0, "spill_store_bytes": spilled}, [])}
    assert checks["spills"].status == status and f"{spilled} bytes spilled" in checks["spills"].detail


def test_the_small_stand_in_still_carries_tiles_across_the_batch():
    plan = expand(["90"], ["4096"], out_dtype="f16", path="wgmma", batch="8", epilogue="bias")[0].plan()
    small = plan_to_run(plan)
    assert (small.gemm.batch, small.gemm.epilogue) == (2, plan.gemm.epilogue)
    assert small.tiles.overlap and small.tiles.waves(small.gemm) > 1
