"""Whole kernels: those of `kernels.cu`, our own GEMMs, and those of Triton and TileLang among the test data."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gpu_passes

import tltoolkit
from tltoolkit.compiler.generate import generate
from tltoolkit.mre.cases import expand
from tltoolkit.toolchain.nvrtc import compile_cuda

_PEERS = Path(__file__).parents[2] / "tests" / "data" / "peers"
_GEMMS = (
    ("80", "mma", "f16", "row.col", "256x256x128"),
    ("80", "mma", "f16", "col.row", "200x136x72"),
    ("80", "mma", "s8", "row.col", "128x128x256"),
    ("80", "mma", "tf32", "row.row", "128x128x64"),
    ("80", "wmma", "f16", "row.col", "128x128x64"),
    ("90", "wgmma", "f16", "row.col", "128x128x128"),
)


def small_kernels() -> Iterator[dict[str, Any]]:
    source = Path(__file__).with_name("kernels.cu").read_text()
    ptx = compile_cuda(source, "sm_90")
    launch = {"grid": 4, "block": 128, "shared_bytes": 0, "arguments": [{"dtype": "uint8", "shape": [1 << 20]}] * 2}
    for name in re.findall(r"^KERNEL\((\w+)\)", source, re.MULTILINE):
        yield {"name": name, "ptx": ptx, "entry": name, "launches": [launch]}


def our_gemms() -> Iterator[dict[str, Any]]:
    for arch, path, dtype, layout, shape in _GEMMS:
        (case,) = expand([arch], [shape], [dtype], layout=layout, path=path)
        function = generate(case.plan())
        kernel = tltoolkit.build(function, f"sm_{arch}")
        plan = gpu_passes.launch_plan(function, kernel.target)
        (launch,) = plan.launches
        sizes = {"grid": launch.grid, "block": launch.block, "shared_bytes": launch.shared_bytes}
        buffers = {each.name: {"dtype": each.dtype, "shape": each.shape} for each in plan.buffers}
        launches = [{**sizes, "arguments": [buffers[str(each.buffer)] for each in launch.arguments]}]
        yield {
            "name": f"{path} {dtype} {layout} {shape}",
            "ptx": kernel.ptx,
            "entry": launch.kernel,
            "launches": launches,
        }


def peers_gemms() -> Iterator[dict[str, Any]]:
    for name, launch in json.loads((_PEERS / "launches.json").read_text()).items():
        if not any("box" in each for each in launch["params"]):  # with TMA they have next to nothing to count
            # They use nothing that a driver for CUDA 12 lacks, whatever version they name.
            ptx = re.sub(r"\.version \S+", ".version 8.8", (_PEERS / f"{name}.ptx").read_text())
            arguments = [
                {**each, "dtype": ("float" if each["dtype"][0] == "f" else "int") + each["dtype"][1:]}
                for each in launch["params"]
            ]
            sizes = {"grid": launch["grid"], "block": launch["block"], "shared_bytes": launch["dynamic_shared_bytes"]}
            (entry,) = re.findall(r"\.entry (\w+)", ptx)
            yield {"name": name, "ptx": ptx, "entry": entry, "launches": [{**sizes, "arguments": arguments}]}
