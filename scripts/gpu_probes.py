"""Run the probes on a Hopper GPU, and write the outputs that the tests hold the CPU executor to.

python scripts/gpu_probes.py tests/data/hopper_outputs.json.xz      needs CuPy and ptxas, and no TVM
"""

import ctypes
import json
import lzma
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from probes import Probe, all_probes, maps

from tltoolkit.isa.descriptors import TENSOR_MAP_SWIZZLES, TENSOR_MAP_TYPES
from tltoolkit.workers import run_isolated

_ALIGNED_ADDRESS = 1 << 40


def encode(arguments: Mapping[str, Any], address: int) -> Any:
    """The driver's tensor map for arguments as `Device` takes them, or None if it refuses them."""

    def array(kind: Any, name: str, default: list[int] | None = None) -> Any:
        return (kind * 8)(*arguments.get(name, default))

    storage, rank, is_im2col = ctypes.create_string_buffer(192), len(arguments["dims"]), "pixels" in arguments
    encoded = (ctypes.c_char * 128).from_buffer(storage, -ctypes.addressof(storage) % 64)
    box = (
        [array(ctypes.c_int, each) for each in ("lower_corner", "upper_corner")]
        if is_im2col
        else [array(ctypes.c_uint, "box")]
    )
    status = getattr(ctypes.CDLL("libcuda.so.1"), f"cuTensorMapEncode{'Im2col' if is_im2col else 'Tiled'}")(
        *(encoded, TENSOR_MAP_TYPES.index(arguments["dtype"]), rank, ctypes.c_void_p(address)),
        *(array(ctypes.c_uint64, "dims"), array(ctypes.c_uint64, "strides"), *box),
        *(arguments[each] for each in ("channels", "pixels") if is_im2col),
        array(ctypes.c_uint, "element_strides", [1] * rank),
        *(arguments.get("interleave", 0) // 16, TENSOR_MAP_SWIZZLES.index(arguments.get("swizzle", 0))),
        *(0, int(arguments.get("nan_fill", False))),
    )
    return None if status else encoded


def image_of(probe: Probe) -> bytes:
    if probe.may_be_optimised:
        return probe.ptx.encode()
    with tempfile.NamedTemporaryFile() as cubin:
        subprocess.run(["ptxas", "-O0", "-arch=sm_90a", "-o", cubin.name, "-"], input=probe.ptx.encode(), check=True)
        return Path(cubin.name).read_bytes()


def execute(probe: Probe | None) -> Any:
    """The output's bytes. Without a probe, a description of the card, and which tensor maps its driver accepts."""
    import cupy

    from tltoolkit.gpu import device
    from tltoolkit.gpu.driver import PreparedLaunch, allow
    from tltoolkit.gpu.loading import LoadedPlan

    if probe is None:
        cupy.zeros(1)  # the driver encodes only in a context
        accepted = [encode(each, _ALIGNED_ADDRESS + each["offset"]) is not None for each in maps.encodings()]
        return {"card": device.describe_card(), "accepted_maps": "".join(str(int(each)) for each in accepted)}
    if probe.map_arguments is None:
        return LoadedPlan(image_of(probe), probe.plan).run(probe.input).tobytes()
    loaded, module = LoadedPlan(probe.ptx.encode(), replace(probe.plan, launches=())), cupy.cuda.Module()
    module.load(probe.ptx.encode() + b"\0")
    pointers = {"source": loaded.inputs[0].pointer, "target": loaded.output.pointer}
    if (encoded := encode(probe.map_arguments, pointers[probe.map_arguments["buffer"]])) is None:
        raise ValueError("the driver refuses the tensor map")
    loaded.run(probe.input)
    arguments = [*map(ctypes.c_void_p, pointers.values()), encoded]
    function, launch = module.get_function("probe").ptr, probe.plan.launches[0]
    allow(function, launch.shared_bytes, launch.cluster)
    PreparedLaunch(function, launch, arguments)()
    device.finish()
    return loaded.output.download().tobytes()


def main(record: Path, probes: list[Probe]) -> bool:
    outcomes: dict[int, Any] = dict(run_isolated(execute, [*probes, None], min(8, os.cpu_count() or 1), 60))
    outputs = {}
    for index, probe in enumerate(probes):
        if isinstance(outcomes[index], Exception):
            print(f"{probe.name}: {outcomes[index]}")
        else:
            outputs[probe.name] = {"fingerprint": probe.fingerprint, "output": outcomes[index].hex()}
    record.write_bytes(lzma.compress(json.dumps({**outcomes[len(probes)], "probes": outputs}).encode()))
    print(f"{len(outputs)} of {len(probes)} probes ran")
    return len(outputs) == len(probes)


if __name__ == "__main__":
    sys.exit(0 if main(Path(sys.argv[1]), all_probes()) else 1)
