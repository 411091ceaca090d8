"""Damaged PTX that still parses gives a run or a one-line error."""

import contextlib
import random
import re

import numpy as np
import pytest
from support import CORPUS

from tltoolkit import simulate
from tltoolkit.errors import InputError, ToolkitError, UndecidedError

TEXTS = [path.read_text() for path in sorted((CORPUS / "hazards").glob("*.ok.ptx"))]
OPERANDS = ["0", "-1", "99999999999999999999", "1.5", "_", "%tid.x", "!%p1", "%rd1", "%f1", "{}", "{%r1, %r2}", "[%r1]"]
MODIFIERS = ["b128", "f16x2", "f64", "pred", "u8", "v4", "cc", "shared", "local", "wide"]
DAMAGE = [(r"%\w+(?=[,;])", OPERANDS), (r"(?<=\w\.)\w+", MODIFIERS), (r", %\w+(?=;)", ["", ", %r1, %r1"])]
BUFFERS = [np.ones(16384, np.float32), np.zeros(16384, np.float32)]


def run(text):
    return simulate(text, BUFFERS, grid=1, block=128, max_steps=2000)


def test_seeded_damage():
    ran = 0
    for seed in range(120):
        choice = random.Random(seed).choice
        text, (pattern, replacements) = choice(TEXTS), choice(DAMAGE)
        match = choice(list(re.finditer(pattern, text)))
        with contextlib.suppress(ToolkitError):
            ran += run(text[: match.start()] + choice(replacements) + text[match.end() :]).steps > 0
    assert 10 < ran < 110


@pytest.mark.parametrize(
    ("old", "new", "error", "message"),
    [
        (r"\.shared \.align \d+", ".shared .align 999999999", InputError, "alignment is too large"),
        (r"\.param \.u64", ".local .u64", InputError, "must be declared .param"),
        (r"mov\.u32\s+%r\d+", "mov.u32 {}", UndecidedError, "these operands"),
        (r"ld\.param", "madc.lo.u32 %r1, 0, 0; ld.param", UndecidedError, "these operands"),
    ],
)
def test_damage_is_named(old, new, error, message):
    with pytest.raises(error, match=message):
        run(re.sub(old, new, TEXTS[0], count=1))
