import pytest
import tvm
import tvm_ffi
from reductions import MATRIX, Reduction
from tvm_support import apply, script

import tltoolkit
from tltoolkit import ptx
from tltoolkit.compiler.build import as_module, lower

HEADER = """
@T.prim_func(s_tir=True)
def main(G: T.Buffer((64,), "int32"), n: T.int32):
    bx = T.launch_thread("blockIdx.x", 2)
    tx = T.launch_thread("threadIdx.x", 64)
"""
SYNC = 'T.tvm_storage_sync("warp")'


def lines_with(func, *words):
    return [line.strip() for line in func.script().splitlines() if any(word in line for word in words)]


def in_warp_steps_are_ordered(text):
    """Between the block's barriers, a sync stands between each shared load and the next store, and vice versa."""
    found = ptx.find(ptx.parse(text), "ld.shared", "st.shared", "bar")
    letters = "".join("w" if "warp" in each.modifiers else each.mnemonic[0] for each in found)
    return all("sl" not in part and (part.count("s") < 2 or "ls" not in part) for part in letters.split("b"))


@pytest.mark.parametrize("reduction", MATRIX, ids=lambda each: each.name)
def test_no_silent_sync_is_left(reduction):
    assert '"warp"' not in lower(as_module(reduction.schedule()), "sm_89").device.script()


@pytest.mark.parametrize("reduction", MATRIX[::5], ids=lambda each: each.name)
def test_steps_are_ordered_in_the_ptx(reduction):
    ours = tltoolkit.build(reduction.schedule(), "sm_89")
    module = ptx.parse(ours.ptx)
    if ptx.find(module, "shfl"):
        assert not ptx.find(module, "bar.warp")
        return
    assert in_warp_steps_are_ordered(ours.ptx)
    assert not in_warp_steps_are_ordered(tltoolkit.build(reduction.schedule(), "sm_89", tir_pipeline="s_tir").ptx)

    (vote,) = ptx.find(module, "vote.sync.ballot")
    syncs = ptx.find(module, "bar.warp.sync")
    assert {each.operands for each in syncs} == {vote.operands.partition(",")[0]}
    assert any(vote.line < branch.line < syncs[0].line and branch.guard for branch in ptx.find(module, "bra"))


def test_nested_branches_narrow_the_mask():
    body = f"if tx < 16:\n    if G[tx] > 0:\n        {SYNC}\n    else:\n        {SYNC}\n    {SYNC}\n{SYNC}"
    once = apply(tltoolkit.InjectWarpSync(), script(HEADER, body))
    assert [
        line.replace("T.cuda.", "").partition("= ")[2] or line for line in lines_with(once, "ballot", "syncwarp")
    ] == [
        "ballot_sync(T.uint32(4294967295), taken)",
        "ballot_sync(lanes, taken_1)",
        "ballot_sync(lanes, not taken_1)",
        *(f'T.call_extern("int32", "__syncwarp", {mask})' for mask in ("lanes_1", "lanes_2", "lanes")),
        'T.call_extern("int32", "__syncwarp", T.uint32(4294967295))',
    ]
    assert tvm_ffi.structural_equal(apply(tltoolkit.InjectWarpSync(), once), once)


@pytest.mark.parametrize(
    ("opening", "ballots"),
    [
        ("if bx < n:", 0),
        ("if T.popcount(T.uint32(n)) < 3:", 0),
        ("if T.cuda.thread_rank() < 5:", 1),
        ('if T.cuda.mov_sreg(32, "laneid") < 5:', 1),
        ('if T.call_pure_extern("uint32", "__activemask") < 5:', 1),
        ("for i in range(n):", 0),
        ("for i in range(tx):", 2),
        ("while G[tx] > 0:", 2),
    ],
)
def test_only_control_flow_that_can_diverge_takes_a_ballot(opening, ballots):
    func = script(HEADER, f"{opening}\n    G[tx] = G[tx] - 1\n    {SYNC}")
    assert len(lines_with(apply(tltoolkit.InjectWarpSync(), func), "ballot")) == ballots
    assert ptx.find(ptx.parse(tltoolkit.build(func, "sm_80").ptx), "bar.warp.sync")


def loop_with(extent, condition, jump):
    return script(HEADER, f"for i in range({extent}):\n    if {condition}:\n        {jump}\n    {SYNC}")


@pytest.mark.parametrize("loop", [(4, "tx < i", "break"), (4, "tx < i", "continue"), ("tx", "n < i", "continue")])
def test_a_jump_that_would_leave_the_mask_wrong_is_refused(loop):
    with pytest.raises(tltoolkit.InputError, match="break from or continue"):
        apply(tltoolkit.InjectWarpSync(), loop_with(*loop))


@pytest.mark.parametrize("loop", [(4, "n < i", "continue"), ("tx", "n < i", "break")])
def test_a_jump_that_all_lanes_take_is_accepted(loop):
    assert len(lines_with(apply(tltoolkit.InjectWarpSync(), loop_with(*loop)), "syncwarp")) == 1


def test_rows_that_straddle_warps_rely_on_no_warp_sync():
    text = tltoolkit.build(Reduction(24, 2, False, "sum", "int16").schedule(), "sm_89").ptx
    assert in_warp_steps_are_ordered(text)
    assert not ptx.find(ptx.parse(text), "bar.warp")


def test_syncs_of_warp_scope_buffers_are_left():
    func = script(HEADER, f'W = T.alloc_buffer((32,), "int32", scope="warp")\nW[tx] = 1\n{SYNC}\nG[tx] = W[tx]')
    assert tvm_ffi.structural_equal(apply(tltoolkit.InjectWarpSync(), func), func)


@pytest.mark.parametrize("target", [{"kind": "vulkan"}, {"kind": "metal"}, {"kind": "llvm"}])
def test_other_targets_are_unchanged(target):
    func = script(HEADER, f"if tx < 16:\n    {SYNC}").with_attr("target", tvm.target.Target(target))
    assert apply(tltoolkit.InjectWarpSync(), func).same_as(func)


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
def test_fp8_is_refused_clearly(dtype):
    with pytest.raises(tltoolkit.InputError, match=f"cannot reduce {dtype}.*float16"):
        tltoolkit.build(Reduction(32, 1, False, "sum", dtype).schedule(), "sm_89")
