"""What the rules do not understand is named, and is never a pass."""

import pytest
from support import CORPUS, ptx_kernel, run_command, run_json

from tltoolkit import UndecidedError, ptx
from tltoolkit.hazards import examine
from tltoolkit.testing import assert_no_hazards, assert_ptx

EXTERN = ".extern .func f();\n"
POINTER_CALL = ".reg .b64 p; {} P: .callprototype _ (); call p, P;"
SWAP = """.shared .align 4 .b8 s[128]; .reg .b32 t, a, b; mov.u32 t, %tid.x; mov.u32 a, s; mad.lo.u32 a, t, 4, a;
{before} st.shared.b32 [a], t; {between} xor.b32 b, a, 4; ld.shared.b32 t, [b];"""


def chain(length, calls, last="bar.sync 0;"):
    later = (f".func f{n}() {{ {f'call f{n - 1}; ' * calls} ret; }}\n" for n in range(1, length + 1))
    return f".func f0() {{ {last} ret; }}\n{''.join(later)}"


def clique(size):
    body = "".join(f"call f{n}; " for n in range(size))
    return "".join(f".func f{n}() {{ {body} ret; }}\n" for n in range(size))


UNDECIDED = {
    "an unknown instruction": ("frob.sync.b32 a, b;", "", "unknown instruction frob.sync.b32"),
    "an unknown form": ("cp.async.frob [a], [b], 16;", "", "unknown instruction cp.async.frob"),
    "one in a callee": ("call f0;", chain(0, 0, "frob;"), "unknown instruction frob"),
    "tcgen05": ("tcgen05.wait::ld.sync.aligned;", "", "uses tcgen05"),
    "a bulk fill": ("st.bulk.shared::cta [a], 64, 0;", "", "uses st.bulk"),
    "a call with no body": ("call f;", EXTERN, "calls f, whose body"),
    "one named like the runtime's": ("call cudaLoadTile;", ".extern .func cudaLoadTile();\n", "calls cudaLoadTile"),
    "one named like libdevice's": ("call __nv_my_sync;", ".extern .func __nv_my_sync();\n", "calls __nv_my_sync"),
    "a mangled one": ("call _ZN2ns4waitEv;", ".extern .func _ZN2ns4waitEv();\n", "calls ns::wait,"),
    "a pointer from elsewhere": (POINTER_CALL.format(""), "", "through a pointer"),
    "recursion with a barrier": ("call f0;", chain(0, 0, "bar.sync 0; call f0;"), "recurses into f0"),
    "calls that nest too deeply": ("call f120;", chain(120, 1), "deeper than the limit of 100"),
    "calls that multiply": ("call f40;", chain(40, 2), "over 2000000 instructions"),
    "calls that multiply and recurse": ("call f40;", chain(40, 2, "call f0;"), "over 2000000 instructions"),
    "functions that all call each other": ("call f0;", clique(16), "over 2000000 instructions"),
}
DECIDED = {
    "printf": ("call vprintf;", ".extern .func vprintf();\n"),
    "libdevice": ("call __nv_sinf;", ".extern .func __nv_sinf();\n"),
    "a declaration that is not called": ("ret;", EXTERN),
    "a pointer to a function of the module": (POINTER_CALL.format("mov.u64 p, f0;"), chain(0, 0)),
    "recursion that only computes": ("call f0;", chain(0, 0, "st.b32 [a], b; call f0;")),
}


@pytest.mark.parametrize("name", UNDECIDED)
def test_undecided(name, tmp_path):
    body, before, reason = UNDECIDED[name]
    (file := tmp_path / "k.ptx").write_text(ptx_kernel(body, before=before))
    code, result = run_json("check", file)
    assert (code, result["files"][0]["status"]) == (3, "undecided")
    with pytest.raises(UndecidedError, match=reason):
        assert_no_hazards(file)


@pytest.mark.parametrize("name", DECIDED)
def test_decided(name):
    body, before = DECIDED[name]
    assert examine(ptx.parse(ptx_kernel(body, before=before))).undecided == []


def test_blackwell_is_undecided_and_can_still_be_counted():
    file = CORPUS / "newer" / "triton_gemm_f16_sm100a.ptx"
    code, _, err = run_command("check", file, "--strict")
    assert (code, "tcgen05" in err) == (3, True)
    assert_ptx(file, expect="tcgen05.mma", forbid="mma.sync")


@pytest.mark.parametrize("call", ["call f;", POINTER_CALL.format("")])
def test_a_function_with_no_body_may_hold_what_is_forbidden(call, tmp_path):
    (tmp_path / "k.ptx").write_text(ptx_kernel(call, before=EXTERN))
    with pytest.raises(UndecidedError, match="whose body is not there"):
        assert_ptx(tmp_path / "k.ptx", forbid="mma")
    (tmp_path / "page.md").write_text('```claim\nsource = "k.ptx"\nforbid = ["mma"]\n```\n')
    assert run_command("verify", tmp_path / "page.md")[0] == 3


def test_a_fault_is_certain_unless_what_is_unknown_stands_within_it():
    def severities(**parts):
        module = ptx.parse(ptx_kernel(SWAP.format(**parts), before=EXTERN))
        return [each.severity for each in examine(module).findings]

    assert severities(before="call f;", between="") == ["error"]
    assert severities(before="", between="call f;") == ["warning"]


def test_a_kernel_over_a_limit_costs_no_other():
    huge = ".entry huge() { call f40; }\n"
    result = examine(ptx.parse(ptx_kernel(SWAP.format(before="", between=""), before=chain(40, 2) + huge)))
    assert (len(result.findings), len(result.undecided)) == (1, 1)
