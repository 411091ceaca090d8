import json
import runpy

import pytest
from support import CORPUS

from tltoolkit import ptx
from tltoolkit.hazards import RULES, find_hazards

CASES = json.loads((CORPUS / "hazards" / "cases.json").read_text())
FAULTY = {f"hazards/{case['name']}": case["kind"] for case in CASES if case["kind"] in RULES}
FAULTY |= {
    "upstream-bugs/allreduce_bf16": "warp-sync",
    "upstream-bugs/allreduce_i16": "warp-sync",
    "upstream-bugs/cpasync_int64": "address-space",
    "upstream-bugs/fence_tma_store": "proxy-fence",
    "upstream-bugs/fence_wgmma": "proxy-fence",
}
CORRECT = sorted(str(path.relative_to(CORPUS)) for path in CORPUS.glob("*/*.ptx") if ".bad." not in path.name)
CORRECT.remove("newer/triton_gemm_f16_sm100a.ptx")  # it is undecided
CORRECT += sorted(f"../look-alikes/{path.name}" for path in (CORPUS.parent / "look-alikes").iterdir())


def found_in(text):
    return [(each.rule, each.severity) for each in find_hazards(ptx.parse(text))]


@pytest.mark.parametrize("name", FAULTY)
def test_a_faulty_kernel_gets_one_error_of_its_kind(name):
    assert found_in((CORPUS / f"{name}.bad.ptx").read_text()) == [(FAULTY[name], "error")]


@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_kernel_gets_no_finding(name):
    assert found_in((CORPUS / name).read_text()) == []


@pytest.mark.parametrize(
    ("name", "opcode", "rule"),
    [
        ("triton_gemm_f16_sm90a", "fence.proxy.async", "proxy-fence"),
        ("triton_gemm_f16_sm90a", "wgmma.fence", "wgmma-fence"),
        ("triton_gemm_f16_sm90a", "wgmma.wait_group", "wgmma-wait"),
        ("triton_gemm_f16_sm90a", "cp.async.wait", "async-wait"),
        ("triton_gemm_tma_bf16_sm90a", "fence.proxy.async", "proxy-fence"),
        ("triton_gemm_tma_bf16_sm90a", "wgmma.wait_group", "wgmma-wait"),
        ("triton_gemm_tma_bf16_sm90a", "mbarrier.try_wait", "async-wait"),
        ("tilelang_gemm_f16_sm89", "cp.async.wait", "async-wait"),
        ("tilelang_gemm_int8_sm80", "cp.async.commit_group", "async-wait"),
        ("tilelang_attention_f16_sm90a", "wgmma.fence", "wgmma-fence"),
        ("tilelang_attention_f16_sm90a", "wgmma.wait_group", "wgmma-wait"),
        ("tilelang_gemm_ws_f16_sm90a", "wgmma.commit_group", "wgmma-wait"),
    ],
)
def test_deleting_any_one_fence_or_wait_is_found(name, opcode, rule):
    module = ptx.parse((CORPUS / "compilers" / f"{name}.ptx").read_text())
    instructions = module.kernels[0].instructions
    positions = [at for at, each in enumerate(instructions) if each.opcode.startswith(opcode)]
    assert positions
    for at in positions:
        original, instructions[at] = instructions[at], instructions[at]._replace(opcode="pmevent", operands="0")
        assert rule in {each.rule for each in find_hazards(module)}, original
        instructions[at] = original


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
@pytest.mark.parametrize("rule", RULES)
def test_a_rule_shows_itself_when_run(rule, capsys):
    runpy.run_module(f"tltoolkit.hazards.{rule.replace('-', '_')}", run_name="__main__")
    assert f"error [{rule}]" in capsys.readouterr().out
