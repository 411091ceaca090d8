"""Instructions that no GPU probe covers, against Python's own arithmetic."""

import math
from fractions import Fraction

import numpy as np
import pytest

from tltoolkit import simulate

FRAME = """.version 8.5
.target sm_90a
.address_size 64
.entry k(.param .u64 rows) {{
  .reg .b32 a, b, c, d, e, lane; .reg .b64 p, x, y, z, w;
  ld.param.u64 p, [rows]; mov.u32 lane, %tid.x; mad.wide.u32 p, lane, 32, p;
  ld.global.v2.b64 {{x, y}}, [p]; mov.b64 {{a, b}}, x; mov.b64 {{c, d}}, y; mov.b32 e, 0; mov.b64 z, 0; mov.b64 w, 0;
  {body}
  st.global.v2.b64 [p+16], {{z, w}}; ret;
}}"""
EDGES = [0, 1, 2**64 - 1, 2**63, 2**32 - 1, 2**31, 5 << 32 | 33]
X, Y = (
    np.array(edges + np.random.default_rng(seed).integers(0, 2**64, 25, np.uint64).tolist(), np.uint64)
    for seed, edges in enumerate((EDGES, EDGES[1:] + EDGES[:1]))
)


def run(body, x=X, y=Y):
    """The registers z and w of each lane."""
    rows = np.zeros((32, 4), np.uint64)
    rows[:, 0], rows[:, 1] = x.view(np.uint64).ravel(), y.view(np.uint64).ravel()
    return simulate(FRAME.format(body=body), [rows], grid=1, block=32).buffers[0][:, 2:].copy()


def signed(number, bits=32):
    return (number + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def nth_set(mask, base):
    return [*(bit for bit in range(base, 32) if mask >> bit & 1), -1, -1, -1][2]


WORDS = {
    "sad.s32 e, a, b, c;": lambda a, b, c: abs(signed(a) - signed(b)) + c,
    "bmsk.wrap.b32 e, a, b;": lambda a, b, _: (1 << b % 32) - 1 << a % 32,
    "bmsk.clamp.b32 e, 3, b;": lambda _, b, __: (1 << min(b, 32)) - 1 << 3,
    "szext.clamp.s32 e, a, 7;": lambda a, *_: signed(a, 7),
    "mul24.hi.u32 e, a, b;": lambda a, b, _: a % 2**24 * (b % 2**24) >> 16,
    "dp2a.hi.s32.u32 e, a, b, c;": lambda a, b, c: (
        signed(a, 16) * (b >> 16 & 255) + signed(a >> 16, 16) * (b >> 24) + c
    ),
    "max.s32.relu e, a, b;": lambda a, b, _: max(signed(a), signed(b), 0),
    "min.u16x2 e, a, b;": lambda a, b, _: min(a >> 16, b >> 16) << 16 | min(a % 2**16, b % 2**16),
    "and.b32 b, b, 31; fns.b32 e, a, b, 3;": lambda a, b, _: nth_set(a, b % 32),
    "cvt.pack.sat.s8.s32.b32 e, a, -3, c;": lambda a, _, c: c << 16 | max(-128, min(signed(a), 127)) % 256 << 8 | 253,
}


@pytest.mark.parametrize("body", WORDS)
def test_words(body):
    expected = [WORDS[body](x % 2**32, x >> 32, y % 2**32) % 2**32 for x, y in zip(X.tolist(), Y.tolist(), strict=True)]
    assert run(f"{body} cvt.u64.u32 z, e;")[:, 0].tolist() == expected


CARRIES = {
    "add.cc.u64 z, x, y; addc.u64 w, y, 0;": lambda x, y: (y << 64) + x + y,
    "sub.cc.u64 z, x, y; subc.u64 w, x, y;": lambda x, y: (x - y) * (2**64 + 1),
    "mad.lo.cc.u64 z, x, y, x; madc.hi.u64 w, x, y, 0;": lambda x, y: x * y + x,
    "add.cc.u32 a, a, c; addc.cc.u32 b, b, d; addc.u64 w, 0, 0; mov.b64 z, {a, b};": lambda x, y: x + y,
}


@pytest.mark.parametrize("body", CARRIES)
def test_carries(body):
    expected = [CARRIES[body](x, y) % 2**128 for x, y in zip(X.tolist(), Y.tolist(), strict=True)]
    assert [high << 64 | low for low, high in run(body).tolist()] == expected


@pytest.mark.parametrize(("name", "exact"), [("add", Fraction.__add__), ("div", Fraction.__truediv__)])
def test_doubles_rounded_down_and_up_enclose_the_result(name, exact):
    x, y = np.random.default_rng(0).normal(size=(2, 32))
    results = run(f"{name}.rm.f64 z, x, y; {name}.rp.f64 w, x, y;", x, y).view(np.float64).tolist()
    for a, b, (low, high) in zip(x, y, results, strict=True):
        assert low <= exact(Fraction(a), Fraction(b)) <= high <= math.nextafter(low, math.inf)


def test_a_product_of_doubles():
    a, b = np.random.default_rng(0).integers(-9, 9, (2, 8, 4)).astype(np.float64)
    result = run("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {z, w}, {x}, {y}, {z, w};", a, b)
    np.testing.assert_array_equal(result.view(np.float64).reshape(8, 8), a @ b.T)


def test_a_product_of_nibbles():
    a, b = np.random.default_rng(0).integers(-8, 8, (2, 8, 32))
    x, y = (((each & 15).reshape(32, 8) << np.arange(0, 32, 4)).sum(axis=1) for each in (a, b))
    body = "mma.sync.aligned.m8n8k32.row.col.s32.s4.s4.s32 {b, d}, {a}, {c}, {e, e}; mov.b64 z, {b, d};"
    np.testing.assert_array_equal(run(body, x, y).view(np.int32)[:, :2].reshape(8, 8), a @ b.T)


def test_movmatrix_transposes():
    matrix = np.arange(64, dtype=np.uint16).reshape(8, 8)
    body = "movmatrix.sync.aligned.m8n8.trans.b16 e, a; cvt.u64.u32 z, e;"
    result = run(body, matrix.view(np.uint32).astype(np.uint64))
    np.testing.assert_array_equal(result.view(np.uint16)[:, :2].reshape(8, 8), matrix.T)


# Hopper lacks these, so each is held to instructions that it has, and that the probes cover.
HALF = ".reg .b16 h, i; mov.b32 {h, i}, a;"
BLACKWELL = {
    "min.f32 e, a, b, c;": "min.f32 e, a, b; min.f32 e, e, c;",
    "max.NaN.abs.f32 e, a, b, c;": "abs.f32 a, a; abs.f32 b, b; abs.f32 c, c;max.NaN.f32 e, a, b; max.NaN.f32 e, e, c;",
    f"{HALF} sub.rz.sat.f32.f16 e, h, c;": f"{HALF} cvt.f32.f16 e, h; sub.rz.sat.f32 e, e, c;",
    f"{HALF} fma.rp.f32.bf16 e, h, i, c;": f"{HALF} cvt.f32.bf16 a, h; cvt.f32.bf16 b, i; fma.rp.f32 e, a, b, c;",
    "fma.rm.ftz.f32x2 w, x, y, x;": "fma.rm.ftz.f32 a, a, c, a; fma.rm.ftz.f32 b, b, d, b; mov.b64 w, {a, b};",
}


@pytest.mark.parametrize("body", BLACKWELL)
def test_blackwell_arithmetic(body):
    ours, expected = (run(f"{each} cvt.u64.u32 z, e;") for each in (body, BLACKWELL[body]))
    assert ours.tolist() == expected.tolist() and len(np.unique(ours)) > 2


@pytest.mark.parametrize("form", ["min", "max", "min.abs", "max.NaN", "min.abs.NaN"])
def test_a_warps_float_reduction_is_that_of_its_shuffles(form):
    """Each four lanes are one reduction."""
    x = np.array(
        [0, -0.0, 0, -0.0, *[-np.nan] * 4, -3, np.nan, 2, -1, -np.inf, 1e-40, 5, -7, *range(-9, 7)], np.float32
    )
    reduced = f"and.b32 b, lane, 28; shl.b32 b, 15, b; redux.sync.{form}.f32 e, a, b;"
    shuffled = f"{'abs' if 'abs' in form else 'mov'}.f32 e, a;" + "".join(
        f"shfl.sync.bfly.b32 b, e, {step}, 31, -1; {form.replace('.abs', '')}.f32 e, e, b;" for step in (1, 2)
    )
    bits = x.view(np.uint32).astype(np.uint64)
    ours, expected = (run(f"{each} cvt.u64.u32 z, e;", bits) for each in (reduced, shuffled))
    assert ours.tolist() == expected.tolist() and len(np.unique(ours)) > 5


@pytest.mark.parametrize(
    ("name", "exact"),
    [("ex2", np.exp2), ("lg2", np.log2), ("sin", np.sin), ("tanh", np.tanh), ("rsqrt", lambda x: x**-0.5)],
)
def test_approximate_functions_are_correctly_rounded(name, exact):
    x = np.array([0, np.inf, 1, 127.99, 128, 1e-40, *np.geomspace(1e-3, 160, 26)], np.float32)
    x *= np.where(np.arange(32) % 2, -1 if name == "ex2" else 1, 1)
    with np.errstate(all="ignore"):
        expected = exact(x.astype(float)).astype(np.float32)
    result = run(f"{name}.approx.f32 e, a; cvt.u64.u32 z, e;", x.view(np.uint32).astype(np.uint64))
    np.testing.assert_array_equal(result.view(np.float32)[:, 0], expected)


def test_a_rough_quotient_by_a_huge_divisor_is_zero():
    assert not run("div.approx.f32 e, 0f7F000000, 0f7F000000; cvt.u64.u32 z, e;").any()


def test_a_generic_access_may_name_a_shared_variable():
    body = ".shared .u32 cell[2]; st.shared.u32 [cell+4], 7; bar.sync 0; ld.u32 z, [cell+4];"
    assert run(body)[:, 0].tolist() == [7] * 32


def test_a_peers_memory_is_the_clusters_and_not_the_blocks():
    text = """.version 8.5
    .target sm_90
    .entry k(.param .u64 out) { .reg .b64 p, q; .reg .b32 r, s; .reg .pred own, near; .shared .u32 cell;
      cvta.shared.u64 q, cell; mapa.u64 q, q, 1; isspacep.shared::cta own, q; isspacep.shared::cluster near, q;
      ld.param.u64 p, [out]; mad.wide.u32 p, %cluster_ctarank, 8, p;
      selp.u32 r, 1, 0, own; selp.u32 s, 1, 0, near; st.global.v2.u32 [p], {r, s}; }"""
    assert simulate(text, [np.zeros(4, np.int32)], grid=2, cluster=2, block=1).buffers[0].tolist() == [0, 1, 1, 1]
