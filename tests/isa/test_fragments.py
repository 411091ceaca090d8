"""The layouts against the index formulas of the PTX ISA, written out separately here."""

from itertools import product

import pytest

from tltoolkit.isa.dtypes import F16, F32, S8, TF32
from tltoolkit.isa.fragments import (
    Digit,
    Fragment,
    accumulator_fragment,
    operand_fragment,
    volta_accumulator_fragment,
    volta_operand_fragment,
)
from tltoolkit.isa.instructions import INSTRUCTIONS, TensorPath

FORMULAS = {
    "m16n8k16 A": (
        operand_fragment(16, 16, F16),
        lambda t, i: (t // 4 + (0 if i < 2 or 4 <= i < 6 else 8), t % 4 * 2 + (i & 1) + (8 if i >= 4 else 0)),
    ),
    "m16n8k16 B": (operand_fragment(8, 16, F16), lambda t, i: (t // 4, t % 4 * 2 + (i & 1) + (8 if i >= 2 else 0))),
    "m16n8k8 tf32 A": (
        operand_fragment(16, 8, TF32),
        lambda t, i: (t // 4 + 8 * (i & 1), t % 4 + (4 if i >= 2 else 0)),
    ),
    "m16n8k32 s8 A": (
        operand_fragment(16, 32, S8),
        lambda t, i: (t // 4 + (0 if i < 4 or 8 <= i < 12 else 8), t % 4 * 4 + (i & 3) + (16 if i >= 8 else 0)),
    ),
    "m16n8 C": (accumulator_fragment(16, 8), lambda t, i: (t // 4 + (8 if i >= 2 else 0), t % 4 * 2 + (i & 1))),
    "m64n24 D": (
        accumulator_fragment(64, 24),
        lambda t, i: (t // 32 * 16 + t % 32 // 4 + (8 if i & 2 else 0), i // 4 * 8 + t % 4 * 2 + (i & 1)),
    ),
}
VOLTA_FORMULAS = {
    "A row": (volta_operand_fragment("a", True), lambda t, i: (t % 4 + (4 if t >= 16 else 0), i)),
    "A col": (volta_operand_fragment("a", False), lambda t, i: (i + (4 if t >= 16 else 0), t % 4)),
    "C f16": (volta_accumulator_fragment(F16), lambda t, i: (t % 4 + (4 if t >= 16 else 0), i)),
    "C f32": (
        volta_accumulator_fragment(F32),
        lambda t, i: ((t & 1) + (i & 2) + (4 if t >= 16 else 0), (i & 4) + (t & 2) + (i & 1)),
    ),
}


def cells(fragment):
    return list(product(range(fragment.threads), range(fragment.values)))


@pytest.mark.parametrize(("fragment", "formula"), FORMULAS.values(), ids=FORMULAS)
def test_layout(fragment, formula):
    assert [fragment.position(*cell) for cell in cells(fragment)] == [formula(*cell) for cell in cells(fragment)]


@pytest.mark.parametrize(("fragment", "formula"), VOLTA_FORMULAS.values(), ids=VOLTA_FORMULAS)
def test_volta_layout_within_each_quad_pair(fragment, formula):
    for cell in cells(fragment):
        assert tuple(each % 8 for each in fragment.position(*cell)) == formula(*cell)


def test_every_accumulator_holds_each_element_once():
    for each in INSTRUCTIONS:
        if each.path is not TensorPath.WMMA and each.n <= 32:
            fragment = each.fragment("c")
            positions = sorted(fragment.position(*cell) for cell in cells(fragment))
            assert positions == list(product(range(each.tile[0]), range(each.tile[1])))


def test_a_layout_with_a_gap_is_refused():
    with pytest.raises(ValueError, match="skips or repeats"):
        Fragment((Digit(4, cols=2),), (Digit(2, cols=8),))
