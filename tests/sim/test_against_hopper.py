"""The executor and our kernels share `isa`. A real GPU is the independent witness."""

import json
import lzma
from functools import cache

import numpy as np
import pytest
from probes import FAMILIES, maps, programs
from probes.probe import STORAGE
from support import ROOT

from tltoolkit import Device, InputError, ptx
from tltoolkit.sim import native
from tltoolkit.sim.plans import run_launch_plan

SHARES = 6


@cache
def record():
    return json.loads(lzma.decompress((ROOT / "tests" / "data" / "hopper_outputs.json.xz").read_bytes()))


def encode(device, address, buffer=None, offset=0, **arguments):
    return (device.encode_im2col if "pixels" in arguments else device.encode_tiled)(
        address=address + offset, **arguments
    )


def run(probe):
    """The output's bytes, and the findings."""
    output = np.full(probe.output_bytes, 0xFF, np.uint8)
    if not probe.map_arguments:
        inputs = [probe.input, output.view(probe.input.dtype)]
        result = run_launch_plan(ptx.parse(probe.ptx), probe.plan, inputs)
        return result.buffers[1].view(np.uint8), result.findings
    device, buffers = Device("sm_90"), {"source": aligned(probe.input), "target": aligned(output)}
    tensor_map = encode(device, device.map(buffers[probe.map_arguments["buffer"]]), **probe.map_arguments)
    launched = device.launch(
        probe.ptx, [*buffers.values(), tensor_map], grid=1, block=32, shared_bytes=probe.shared_bytes
    )
    return buffers["target"], launched.findings


def aligned(data):
    spare = np.empty(data.size + 32, np.uint8)
    copy = spare[-spare.ctypes.data % 32 :][: data.size]
    copy[:] = data
    return copy


def differing(probes):
    wrong = []
    for probe in probes:
        recorded = record()["probes"][probe.name]
        assert recorded["fingerprint"] == probe.fingerprint, "run scripts/gpu_probes.py again"
        (output, findings), dtype = run(probe), STORAGE[probe.float_result or "u8"]
        ours, theirs = output.view(dtype), np.frombuffer(bytes.fromhex(recorded["output"]), dtype)
        compared = ~(np.isnan(ours) & np.isnan(theirs))
        if findings or ours[compared].tobytes() != theirs[compared].tobytes():
            wrong.append(probe.name)
    return wrong


@pytest.mark.parametrize("family", FAMILIES, ids=lambda module: module.__name__)
def test_every_probe_gives_the_bits_that_a_hopper_gave(family):
    assert differing(family.probes()) == []


@pytest.mark.parametrize("share", range(SHARES))
def test_random_programs_give_the_bits_that_a_hopper_gave(share):
    assert differing(map(programs.program, range(share, programs.COUNT, SHARES))) == []


@pytest.mark.parametrize("path", native.usable_libraries()[:-1], ids=lambda path: path.stem)
def test_the_builds_for_narrower_vectors_give_the_same(monkeypatch, path):
    core = native.open_library(path)
    monkeypatch.setattr(native, "library", lambda: core)
    probes = [each for family in FAMILIES for each in list(family.probes())[::3]]
    assert differing([*probes, *map(programs.program, range(200))]) == []


def test_the_tensor_maps_that_the_driver_refused_are_refused():
    def is_accepted(arguments):
        try:
            return bool(encode(Device("sm_90"), 1 << 40, **arguments))
        except InputError:
            return False

    verdicts = zip(maps.encodings(), record()["accepted_maps"], strict=True)
    assert [each for each, verdict in verdicts if is_accepted(each) != int(verdict)] == []
