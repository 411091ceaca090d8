import re

import pytest
from support import CORPUS, ROOT, ptx_kernel

from tltoolkit import CompileError, ptx
from tltoolkit.isa import ordering
from tltoolkit.isa.vocabulary import MNEMONICS, is_known
from tltoolkit.toolchain.ptxas import assemble

# ptxas knows these only together with their first modifiers.
FULL_NAMES = {
    "cp": "cp.async",
    "mbarrier": "mbarrier.init",
    "wmma": "wmma.mma",
    "wgmma": "wgmma.fence",
    "tcgen05": "tcgen05.ld",
    "multimem": "multimem.st",
    "tensormap": "tensormap.replace",
    "clusterlaunchcontrol": "clusterlaunchcontrol.query_cancel",
    "createpolicy": "createpolicy.cvt",
    "setmaxnreg": "setmaxnreg.inc",
    **{each: f"{each}.b" for each in ("suld", "sust", "sured")},
    **{each: f"{each}.lo" for each in ("mul24", "mad24", "madc", "dp2a")},
    "shf": "shf.l",
}


def test_ptxas_knows_each_mnemonic():
    with_own_syntax = {"bra", "brx", "call"}
    body = "\n".join(f"{FULL_NAMES.get(each, each)};" for each in [*sorted(MNEMONICS - with_own_syntax), "frob"])
    with pytest.raises(CompileError) as refusal:
        assemble(ptx_kernel(body), "sm_80")
    assert re.findall(r"Not a name of any known instruction: '(\w+)", str(refusal.value)) == ["frob"]


def test_all_that_compilers_emit_is_known():
    files = [*CORPUS.glob("[!h]*/*.ptx"), *(ROOT / "ptx_samples").iterdir()]
    opcodes = {each.opcode for file in files for each in ptx.parse(file.read_text()).instructions()}
    assert len(opcodes) > 200 and all(map(is_known, opcodes))
    assert ordering.MNEMONICS <= MNEMONICS
