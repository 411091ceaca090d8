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
