"""Damage PTX and launches at random, and run them. Each must give a run or one of our errors, and soon.

python scripts/fuzz_sim.py FIRST LAST      runs those seeds; `scripts/sanitized.py` puts it under the sanitizers
"""

import faulthandler
import json
import random
import re
import sys
import traceback
from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from probes import Probe, copies, forms, maps, matrices, programs

from tltoolkit import Device, ToolkitError, simulate

CORPUS = Path(__file__).parents[1] / "tests" / "data" / "corpus" / "hazards"
PAIRS = CORPUS.parents[1] / "runs" / "pairs"
MAX_STEPS = 3000
_MOST_SECONDS = 60

_OPERANDS_TEXT = (
    "0 1 -1 3 16 31 33 255 1024 65535 2147483647 -2147483648 4294967295 99999999999999999999 1.5 0f7FC00000 _ "
    "%tid.x %clock64 %smid %envreg1 %ctaid.y !%p1 %p1 %r1 %rd1 %d0 %h1 %f1 %in %pool pool probe k {} {%r1,%r2} "
    "%r1|%p1 [%r1] [0] [%pool+-16] [%d0,{0,0}] (%r1)"
)
_OPERANDS = _OPERANDS_TEXT.split()
_MODIFIERS_TEXT = (
    "b8 b16 b32 b64 b128 u8 s16 u64 s4 f16 f16x2 bf16 tf32 e4m3 e5m2x2 f32 f32x2 f64 pred v2 v4 v8 cc wide hi rz "
    "rna sat ftz shared shared::cluster global local param const volatile acquire sp trans x4 row col m8n8k4 "
    "m16n8k8 m16n8k256 m64n256k16 m32n8k16 1d 5d im2col multicast::cluster cas inc noinc parity"
)
_MODIFIERS = _MODIFIERS_TEXT.split()
_STATEMENTS_TEXT = (
    "exit; trap; bar.sync 0; bar.sync 15, 64; bar.arrive 1, 32; bar.warp.sync 1; barrier.cluster.arrive; "
    "barrier.cluster.wait; fence.proxy.async; cp.async.wait_all; wgmma.wait_group.sync.aligned 63; @%p1 ret; call"
    " vprintf, (%r1, %r1); call __assertfail, (0, 1, 2, 3, 4); mbarrier.inval.shared.b64 [%r1];"
)
_STATEMENTS = _STATEMENTS_TEXT.split("; ")


class Case(NamedTuple):
    ptx: str
    buffers: list[Any]
    launch: dict[str, Any]
    tensor_map: dict[str, Any] | None = None


def _of_probe(probe: Probe) -> Case:
    launch = {"grid": probe.blocks, "cluster": probe.blocks, "block": probe.threads, "shared_bytes": probe.shared_bytes}
    arguments, spec = dict(probe.map_arguments or {}), probe.tensor_map
    if spec:
        arguments = {"buffer": spec.buffer, "dtype": f"u{8 * probe.source.itemsize}", "dims": spec.dims}
        arguments |= {"strides": spec.stride_bytes, "box": spec.box, "swizzle": spec.swizzle_bytes}
    return Case(probe.ptx, [probe.input, np.zeros(probe.output_bytes, np.uint8)], launch, arguments or None)


@cache
def _pools() -> list[list[Case]]:
    buffers, launch = [np.ones(16384, np.float32), np.zeros(16384, np.float32)], {"grid": 1, "block": 128}
    corpus = [Case(path.read_text(), buffers, launch) for path in sorted(CORPUS.glob("*.ptx"))]
    pairs = [
        Case(path.read_text(), buffers, {key: case[key] for key in ("grid", "block", "cluster", "shared_bytes")})
        for case in json.loads((PAIRS / "cases.json").read_text())
        for path in sorted(PAIRS.glob(f"{case['name']}.*.ptx"))
    ]
    small = [each for each in matrices.probes() if len(each.body) < 3000]
    families = (small, copies.probes(), maps.probes(), forms.probes(), map(programs.program, range(100)))
    return [corpus, pairs, pairs, *([_of_probe(each) for each in family] for family in families)]


def _damage_text(text: str, rng: random.Random) -> str:
    statements = re.findall(r"[^;\n{}:]+;", text)
    pattern, replacements = rng.choice(
        [
            (r"%\w+(?=[,;\]}])", _OPERANDS),
            (r"%\w+(?=[,;\]}+])", re.findall(r"%\w+", text)),
            (r"(?<=[ +\[<{])-?\d+\b|0x\w+", _OPERANDS[:14]),
            (r"(?<=\w\.)[\w:]+", _MODIFIERS),
            (r"(?<=\w)\.[\w:]+", ["", *(f".{each}" for each in _MODIFIERS)]),
            (r"(?<=\w)(?=\.)", [f".{each}" for each in _MODIFIERS]),
            (r", *[%\w]+(?=[;}])", ["", ", %r1, %r1"]),
            (r"\b[a-z]\w*(?:\.[\w:]+)+", re.findall(r"\b[a-z]\w*(?:\.[\w:]+)+", text)),
            (r"(?<=;)\s*[@a-z][^;{}]*;", ["", *statements]),
            (r"(?<=;)", [*statements, *(f"{each.rstrip(';')};" for each in _STATEMENTS * 4)]),
            (r"(?<=;)\s*(?=[a-z])", ["@%p1 ", "@!%p1 ", "@%first "]),
        ]
    )
    matches = list(re.finditer(pattern, text))
    if not matches:
        return text
    # The instruction that a probe is about has a long opcode.
    weights = [
        1 + 20 * bool(re.search("mma|matrix|cp[.]|mbarrier", text[max(0, each.start() - 90) : each.end()]))
        for each in matches
    ]
    (match,) = rng.choices(matches, weights)
    return text[: match.start()] + str(rng.choice(replacements)) + text[match.end() :]


def _damage_launch(case: Case, rng: random.Random) -> Case:
    choices: dict[str, list[Any]] = {
        "grid": [0, 2, 4, (2, 2, 2), 300, 2**31, -1],
        "block": [1, 31, 33, 96, 160, (8, 4, 4), 1024, 1025],
        "cluster": [2, 4, (2, 2, 2), 16, 17],
        "shared_bytes": [0, 16, 1000, 227 * 1024, 2**20, -1, None],
    }
    name = rng.choice([*choices, "buffer"])
    if name == "buffer":
        at = rng.randrange(2)
        other = rng.choice(
            [case.buffers[at][: rng.randrange(70)], case.buffers[1 - at], 0, rng.getrandbits(rng.choice((32, 47, 64)))]
        )
        return case._replace(buffers=[other if each == at else case.buffers[each] for each in range(2)])
    launch = case.launch | {name: rng.choice(choices[name])}
    return case._replace(launch=launch | {"grid": launch["cluster"]} if name == "cluster" else launch)


def run(seed: int) -> str:
    """How it ended."""
    rng = random.Random(seed)
    case = rng.choice(rng.choice(_pools()))
    for _ in range(rng.choice((1, 1, 2, 3))):
        is_launch = rng.random() < 0.2 and all(isinstance(each, np.ndarray) for each in case.buffers)
        case = _damage_launch(case, rng) if is_launch else case._replace(ptx=_damage_text(case.ptx, rng))
    try:
        if case.tensor_map is None and seed % 2:
            result = simulate(case.ptx, case.buffers, max_steps=MAX_STEPS, profile=seed % 3 == 0, **case.launch)
        else:  # in place, so that the sanitizers guard the very ends of the arrays
            device = Device(multiprocessors=2)
            arguments = [each.copy() if isinstance(each, np.ndarray) else each for each in case.buffers]
            arguments += [_tensor_map(device, case.tensor_map, arguments, rng)] if case.tensor_map else []
            result = device.launch(case.ptx, arguments, max_steps=MAX_STEPS, **case.launch)
    except ToolkitError as error:
        return type(error).__name__
    return "finished" if result.finished else "stopped at a fault"


def _tensor_map(device: Device, arguments: dict[str, Any], buffers: list[Any], rng: random.Random) -> bytes:
    options = dict(arguments)
    address, encode = (
        buffers[options.pop("buffer") == "target"],
        device.encode_im2col if "pixels" in options else device.encode_tiled,
    )
    encoded = bytearray(encode(address=address, **options))
    for _ in range(rng.choice((0, 1, 3))):
        encoded[rng.randrange(120)] = rng.choice((0, 1, 2, 3, 4, 16, 128, 255))
    return bytes(encoded)


def main(first: int, last: int) -> bool:
    endings = Counter[str]()
    for seed in range(first, last + 1):
        faulthandler.dump_traceback_later(_MOST_SECONDS, exit=True)
        try:
            endings[run(seed)] += 1
        except Exception:
            endings["our bug"] += 1
            print(f"seed {seed}: {traceback.format_exc(-2)}", flush=True)
    faulthandler.cancel_dump_traceback_later()
    print(dict(endings))
    return not endings["our bug"]


if __name__ == "__main__":
    sys.exit(0 if main(*map(int, sys.argv[1:3])) else 1)
