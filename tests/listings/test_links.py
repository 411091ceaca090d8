import pytest
from support import ROOT, ptx_kernel

from tltoolkit.errors import UndecidedError
from tltoolkit.evidence.folder import ResultFolder
from tltoolkit.listings import link_lines, links, wgmma
from tltoolkit.toolchain.nvdisasm import disassemble
from tltoolkit.toolchain.nvrtc import compile_cuda
from tltoolkit.toolchain.ptxas import assemble

CUDA = r"""#include <cuda_fp16.h>
__forceinline__ __device__ void meet() {
  asm volatile("bar.sync 1;\n\nbar.sync 2;");
}
__device__ __noinline__ float far(float x) {
  return x * x + 3.f;
}
extern "C" __global__ void one(float* a, float* b) {
  float x = a[threadIdx.x] / a[0];
  meet();
  b[77] = far(x);
}
extern "C" __global__ void two(half* a, float* b) {
  half x = a[1];
  float wide = __half2float(x);
  meet();
  b[threadIdx.x] = wide;
}
"""


@pytest.fixture(scope="module")
def built():
    ptx = compile_cuda(CUDA, "sm_80")
    return ptx, disassemble(assemble(ptx, "sm_80").cubin)


@pytest.fixture(scope="module")
def found(built):
    return link_lines(CUDA, *built, "sm_80")


def lines_with(words, text):
    return [number for number, line in enumerate(text.split("\n"), 1) if words in line]


@pytest.mark.parametrize(
    ("words", "sources"),
    [
        ("div.rn", [[9]]),
        ("bar.sync 1", [[10, 3], [16, 3]]),  # a helper: the call in each kernel, then the helper's own line
        ("bar.sync 2", [[10, 3], [16, 3]]),  # a later line of the same asm statement
        ("cvt.f32.f16", [[15]]),  # from NVIDIA's header
        ("fma.rn", [[6]]),
    ],
)
def test_ptx_leads_to_its_cuda(words, sources, built, found):
    assert found.notes == []
    assert [found.cuda_of_ptx[line] for line in lines_with(words, built[0])] == sources


def test_sass_leads_to_its_ptx_in_each_kernel(built, found):
    ptx, sass = built
    barriers = [found.ptx_of_sass[line] for line in lines_with("BAR.SYNC", sass)]
    assert sorted(barriers) == lines_with("bar.sync", ptx)
    assert [found.ptx_of_sass[line] for line in lines_with("FCHK", sass)] == lines_with("div.rn", ptx)


def test_what_ptxas_adds_inherits_no_line(built, found):
    sass = built[1]
    (slow_path,) = lines_with("slowpath:", sass)
    added = [*lines_with(" NOP;", sass), *range(slow_path, slow_path + 50)]
    assert not found.ptx_of_sass.keys() & added
    assert found.ptx_of_sass.keys() >= set(lines_with(" EXIT", sass))


def test_a_kernel_that_differs_is_not_linked_and_its_neighbour_is(built):
    ptx = built[0].replace("div.rn", "div.approx")
    found = link_lines(CUDA, ptx, built[1], "sm_80")
    assert [line in found.cuda_of_ptx for line in lines_with("bar.sync 1", ptx)] == [False, True]
    assert found.ptx_of_sass == {}
    assert [note[:22] for note in found.notes] == ["The PTX of one is not ", "The SASS is not linked"]


@pytest.mark.parametrize(("start", "words"), [("#line 100\n", "#line directive"), ("nonsense\n", "NVRTC refused")])
def test_a_source_that_cannot_be_followed_leaves_a_note(start, words, built):
    found = link_lines(start + CUDA, built[0], None, "sm_80")
    (note,) = found.notes
    assert words in note and found.cuda_of_ptx == {}


def test_a_missing_tool_costs_only_its_own_links(built, monkeypatch):
    def missing(*_):
        raise UndecidedError("nvdisasm is not installed")

    monkeypatch.setattr(links, "disassemble", missing)
    found = link_lines(CUDA, *built, "sm_80")
    assert found.cuda_of_ptx and found.notes == ["The SASS is not linked to the PTX: nvdisasm is not installed."]


def test_a_pipelined_kernel_of_an_older_release():
    folder = ResultFolder.open(ROOT / "tests/data/release-0.1.0/sm_90-wgmma-f16-f32-f32-row.col-64x64x16384")
    cuda, ptx, sass = (folder.read(f"kernel.{kind}").decode() for kind in ("cu", "ptx", "sass"))
    found = link_lines(cuda, ptx, sass, folder.evidence.target)
    multiplies = [found.ptx_of_sass[line] for line in lines_with("HGMMA", sass)]
    assert multiplies == lines_with("wgmma.mma_async", ptx) != []
    assert all("mma_async" in cuda.split("\n")[found.cuda_of_ptx[line][0] - 1] for line in multiplies)
    waits = [found.ptx_of_sass[line] for line in lines_with("SYNCS.PHASECHK", sass) if line in found.ptx_of_sass]
    assert set(waits) == set(lines_with("mbarrier.try_wait", ptx))


def test_integer_wgmmas_are_followed_where_the_sass_has_another_order_than_the_ptx(monkeypatch):
    """Their widths tell which is whose."""

    def multiply(width):
        sums = ", ".join(f"%r{each}" for each in range(width // 2))
        return f"wgmma.mma_async.sync.aligned.m64n{width}k32.s32.s8.s8 {{{sums}}}, %rd0, %rd0, 1;"

    zeros = "".join(f"mov.b32 %r{each}, 0;" for each in range(9))
    body = f""".reg .b32 %r<9>; .reg .b64 %rd<1>; .reg .pred %p; mov.u64 %rd0, %clock64; {zeros}
        wgmma.fence.sync.aligned;
        bra LOOP;
        LAST: {multiply(16)}
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; st.global.b32 [%rd0], %r0; ret;
        LOOP: {multiply(8)}
        add.s32 %r8, %r8, 1; setp.lt.s32 %p, %r8, 2; @%p bra LOOP;
        bra LAST;"""
    ptx = ptx_kernel(body, "sm_90a").replace(".version 8.0", ".version 8.8")
    sass = disassemble(assemble(ptx, "sm_90a").cubin)
    found = link_lines(None, ptx, sass, "sm_90a")
    assert lines_with("IGMMA.64x8x", sass)[0] < lines_with("IGMMA.64x16x", sass)[0]
    for width in (8, 16):
        sources = {found.ptx_of_sass[line] for line in lines_with(f"IGMMA.64x{width}x", sass)}
        assert sources == set(lines_with(f"m64n{width}k", ptx))

    monkeypatch.setattr(wgmma, "_altered", lambda text, _: text.replace("st.global.b32", "st.global.b8"))
    found = link_lines(None, ptx, sass, "sm_90a")
    assert found.ptx_of_sass and not found.ptx_of_sass.keys() & lines_with("IGMMA", sass)
    assert found.notes[0].startswith("The multiplies in the SASS are not linked")
