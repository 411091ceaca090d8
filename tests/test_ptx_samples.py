from support import ROOT

from tltoolkit import ptx
from tltoolkit.mre.cases import expand
from tltoolkit.mre.runner import run_cases


def profile(text):
    module = ptx.parse(text)
    multiplies = {each.opcode for each in module.instructions() if each.mnemonic in ("wmma", "mma", "wgmma")}
    return module.target, ptx.census(module.instructions()), multiplies


def test_samples_match_a_fresh_build(tmp_path):
    results = run_cases(expand(shapes=["16"]), tmp_path)
    fresh = {f"{each.case.arch}_{each.case.path}": profile(each.folder.read("kernel.ptx").decode()) for each in results}
    committed = {path.stem: profile(path.read_text()) for path in (ROOT / "ptx_samples").glob("*.ptx")}
    assert committed == fresh, "run python scripts/write_ptx_samples.py"
