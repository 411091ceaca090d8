"""Kernels of one warp and one instruction, whose lanes take their addresses from a table."""

import random
from collections.abc import Callable, Iterator
from typing import Any

LANES = range(32)
ABSENT = -1
"""In a pattern, a lane that does not run the instruction."""
_ITEMS = 2048
_TYPES = {1: "u8", 2: "u16", 4: "b32", 8: "v2.b32", 16: "v4.b32"}
_REGISTERS = {1: "%a", 2: "%a", 4: "%a", 8: "{%a, %b}", 16: "{%a, %b, %c, %d}"}

_KERNEL = """.version 8.0
.target sm_90
.address_size 64
.extern .shared .align 1024 .b8 tile[];
.visible .entry pattern(.param .u64 table, .param .u64 data) {{
  .reg .pred %p;
  .reg .b32 %a, %b, %c, %d, %item, %other, %shared;
  .reg .b64 %table, %global, %generic, %wide;
  ld.param.u64 %table, [table];
  ld.param.u64 %global, [data];
  mov.u32 %a, %tid.x;
  mad.wide.u32 %wide, %a, 8, %table;
  ld.global.v2.b32 {{%item, %other}}, [%wide];
  setp.lt.s32 %p, %item, 0;
  @%p ret;
  mov.u32 %shared, tile;
  mad.lo.u32 %shared, %item, {size}, %shared;
  mad.wide.u32 %global, %other, {size}, %global;
  cvt.u64.u32 %generic, %shared;
  cvta.shared.u64 %generic, %generic;
  setp.lt.u32 %p, %other, {items};
  selp.b64 %generic, %generic, %global, %p;
  add.u32 %b, %a, %item;
  add.u32 %c, %b, %other;
  add.u32 %d, %c, %a;
  mov.b64 %wide, {{%a, %b}};
  {instruction};
  // The results are used, so that ptxas keeps all of them. The store never runs.
  mad.lo.u32 %a, %a, %b, %c;
  xor.b32 %a, %a, %d;
  setp.eq.u32 %p, %a, 0x7654321;
  @%p st.global.b32 [%table], %a;
  ret;
}}
"""


def _forms() -> Iterator[tuple[int, str]]:
    """The bytes of an item, and the instruction."""
    for space in ("shared", "global"):
        for size, name in _TYPES.items():
            yield size, f"ld.{space}.{name} {_REGISTERS[size]}, [%{space}]"
            yield size, f"st.{space}.{name} [%{space}], {_REGISTERS[size]}"
        yield 4, f"atom.{space}.add.u32 %a, [%{space}], %b"
        yield 4, f"atom.{space}.cas.b32 %a, [%{space}], %b, %c"
        yield 4, f"red.{space}.max.u32 [%{space}], %b"
        yield 8, f"atom.{space}.exch.b64 %wide, [%{space}], %wide; mov.b64 {{%a, %b}}, %wide"
    yield 4, "red.shared.add.u32 [%shared], 1"
    yield 8, "ld.v2.b32 {%a, %b}, [%generic]"
    yield 4, "st.b32 [%generic], %a"
    for count, registers in ((1, "{%a}"), (2, _REGISTERS[8]), (4, _REGISTERS[16])):
        shape = f"sync.aligned.m8n8.x{count}{'.trans' * (count == 2)}.shared.b16"
        yield 16, f"ldmatrix.{shape} {registers}, [%shared]"
        yield 16, f"stmatrix.{shape} [%shared], {registers}"
    for level, size in (("ca", 4), ("ca", 8), ("ca", 16), ("cg", 16)):
        yield size, f"cp.async.{level}.shared.global [%shared], [%global], {size}; cp.async.wait_all"


def _regular() -> list[list[int]]:
    """Strides, broadcasts and partial warps."""
    rules: list[Callable[[int], int]] = [
        *(lambda lane, n=n: lane * n for n in (0, 1, 2, 3, 4, 8, 16, 32, 33)),
        *(lambda lane, n=n: lane // n for n in (2, 4, 8, 16)),
        *(lambda lane, n=n: lane % n for n in (2, 4, 8, 16)),
        *(lambda lane, n=n: lane // n * 32 for n in (2, 8, 16)),
        *(lambda lane, n=n: lane if lane < n else ABSENT for n in (1, 2, 3, 8, 16, 24)),
        *(lambda lane, n=n: lane // n if lane % n == 0 else ABSENT for n in (2, 4, 8, 16)),
        *(lambda lane, n=n: lane * 32 if lane % n == 0 else ABSENT for n in (8, 16)),
        lambda lane: lane + 1,
        lambda lane: lane ^ 5,
        lambda lane: lane // 4 * 2 + lane % 2,
        lambda lane: lane // 2 if lane < 16 else lane // 4 * 2 + lane % 2,
        lambda lane: lane // 2 if lane < 16 else lane,
        lambda lane: lane // 4 * 2 + (lane + 1) // 2 % 2,
        lambda lane: lane % 2 * 16 + lane // 2,
        lambda lane: lane % 4 + lane // 4 * 32,
        lambda lane: lane if lane >= 24 else ABSENT,
    ]
    return [[rule(lane) for lane in LANES] for rule in rules]


def _random(rng: random.Random) -> list[int]:
    """Groups of lanes share an item or a run of items, and some lanes are absent."""
    span, stride, share = rng.choice((8, 32, 256)), rng.choice((1, 1, 2, 4)), rng.choice((1, 1, 0.7, 0.3))
    group, step = rng.choice((0, 0, 1, 2, 3, 7)), rng.choice((0, 1))
    starts = [rng.randrange(span) * stride for _ in LANES]
    items = [starts[lane & ~group] + step * (lane & group) for lane in LANES]
    return [item if lane == 5 or rng.random() < share else ABSENT for lane, item in enumerate(items)]


def pattern_kernels(seed: int, randoms: int, *, with_regular: bool) -> Iterator[dict[str, Any]]:
    """A kernel for each form of instruction, with a launch for each pattern."""
    rng = random.Random(seed)
    for size, instruction in _forms():
        patterns = _regular() * with_regular + [_random(rng) for _ in range(randoms)]
        if "matrix" in instruction:
            patterns = [each for each in patterns if ABSENT not in each]
        pairs = [(each, each) for each in patterns]
        if instruction.startswith("cp"):  # its two sides differ
            pairs += [(each, list(LANES)) for each in patterns]
            pairs += [([ABSENT if each[lane] == ABSENT else lane for lane in LANES], each) for each in patterns]
        elif "%generic" in instruction:  # some lanes go to global memory
            pairs += [(each, [item + _ITEMS * rng.randrange(2) for item in each]) for each in patterns]
        launches = [
            {
                "grid": 1,
                "block": len(LANES),
                "shared_bytes": _ITEMS * size,
                "arguments": [
                    {"dtype": "int32", "values": [item for both in zip(*pair, strict=True) for item in both]},
                    {"dtype": "uint8", "shape": [2 * _ITEMS * size]},
                ],
            }
            for pair in pairs
        ]
        ptx = _KERNEL.format(size=size, items=_ITEMS, instruction=instruction)
        name = instruction.split()[0] + f", {size} bytes" * instruction.startswith("cp")
        yield {"name": name, "ptx": ptx, "entry": "pattern", "launches": launches}
