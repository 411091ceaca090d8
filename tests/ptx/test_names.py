import pytest
from hypothesis import given
from hypothesis import strategies as st

from tltoolkit import ptx
from tltoolkit.ptx.names import readable_name
from tltoolkit.toolchain.nvrtc import compile_cuda

SOURCE = """
enum class Mode { slow, fast };
namespace lib {
  template <class... T> struct Pack {};
  struct Plain {};
  template <class T> __global__ void run() {}
  template __global__ void run<Pack<Pack<int, Plain>, Pack<Plain>>>();
  template __global__ void run<Plain>();
}
template <class T, int N, bool B, Mode M> __global__ void tile(T*) {}
template __global__ void tile<unsigned, -4, true, Mode::fast>(unsigned*);
__global__ void plain(float*, int) {}
extern "C" __global__ void _c_name() {}
"""


def test_the_names_that_a_compiler_makes():
    names = {readable_name(each.name) for each in ptx.parse(compile_cuda(SOURCE, "sm_80")).kernels}
    assert names == {"lib::run<Pack<...>>", "lib::run<Plain>", "tile<unsigned, -4, true, 1>", "plain", "_c_name"}


@pytest.mark.parametrize(
    ("symbol", "name"),
    [("_ZL4scanPi", "scan"), ("_ZN12_GLOBAL__N_14scanEPi", "scan"), ("_Z99short", "_Z99short"), ("_Z", "_Z")],
)
def test_other_symbols(symbol, name):
    assert readable_name(symbol) == name


@given(st.text("NIELSJX_123abit", max_size=300))
def test_any_symbol_gets_a_short_name(tail):
    assert 0 < len(readable_name(f"_Z{tail}")) <= 100
