"""Damaged PTX and launches give a run or a one-line error, and a bug of ours is not taken for either."""

import re
from collections import Counter

import fuzz_sim
import numpy as np
import pytest

from tltoolkit import simulate
from tltoolkit.errors import InputError, UndecidedError
from tltoolkit.sim.coder import Coder

TEXT = min(fuzz_sim.CORPUS.glob("*.ok.ptx")).read_text()


def run(text):
    return simulate(text, [np.ones(16384, np.float32), np.zeros(16384, np.float32)], grid=1, block=128, max_steps=2000)


def test_seeded_damage():
    endings = Counter(map(fuzz_sim.run, range(400)))
    assert min(endings[each] for each in ("finished", "stopped at a fault", "UnfinishedError", "InputError")) > 10


@pytest.mark.parametrize(
    ("old", "new", "error", "message"),
    [
        (r"\.shared \.align \d+", ".shared .align 999999999", InputError, "alignment is too large"),
        (r"\.param \.u64", ".local .u64", InputError, "must be declared .param"),
        (r"mov\.u32\s+%r\d+", "mov.u32 {}", UndecidedError, "these operands: a .u32 has no 0 parts"),
        (r"ld\.param", "madc.lo.u32 %r1, 0, 0; ld.param", UndecidedError, "these operands: it has 3"),
        (r"ld\.param", "add.u64 %r1, 0, 0; ld.param", UndecidedError, "%r1 is too narrow"),
        (r"ld\.param", "popc.f32 %r1, 0; ld.param", UndecidedError, "does not support it on .f32"),
    ],
)
def test_damage_is_named(old, new, error, message):
    with pytest.raises(error, match=message):
        run(re.sub(old, new, TEXT, count=1))


def test_a_bug_in_the_decoder_is_not_blamed_on_the_kernel(monkeypatch):
    monkeypatch.setattr(Coder, "address", lambda *_: [][0])
    with pytest.raises(IndexError):
        run(TEXT)
