"""Record the counts of Nsight Compute that the tests and docs/profile.md hold `--profile` against.

python scripts/gpu_profile.py build DIR                                     on any machine; needs TVM
python scripts/gpu_profile.py run DIR tests/data/nsight_counts.json.xz      on a Hopper host; needs CuPy and ncu

A launch takes about 0.15 s under ncu, and there are some thousands. Groups that are on record unchanged are kept.
"""

import csv
import ctypes
import json
import lzma
import subprocess
import sys
from pathlib import Path
from typing import Any

import gpu_common
import numpy as np

METRICS = {
    "wavefronts": [
        *(f"l1tex__data_pipe_lsu_wavefronts_mem_shared_op_{each}.sum" for each in ("ld", "st", "atom")),
        "smsp__sass_l1tex_data_pipe_lsu_wavefronts_mem_shared_op_ldgsts.sum",
    ],
    "sectors": [f"l1tex__t_sectors_pipe_lsu_mem_global_op_{each}.sum" for each in ("ld", "st", "atom", "red")],
    "requests": [f"l1tex__t_requests_pipe_lsu_mem_global_op_{each}.sum" for each in ("ld", "st", "atom", "red")],
    "wavefronts_from_sass": ["memory_l1_wavefronts_shared"],
    "sectors_from_sass": ["memory_l2_theoretical_sectors_global"],
}
_LAUNCH_ALL = "import sys; sys.path.insert(0, sys.argv[1]); import gpu_profile; gpu_profile.launch_all(sys.argv[2])"
_GROUP_SECONDS = 420


def build(folder: Path) -> bool:
    """The model was fitted on the regular patterns and on random ones of seed 0. The other groups only test it."""
    from profiled import patterns, programs

    groups = {
        "kernels": programs.small_kernels(),
        "gemms": [*programs.our_gemms(), *programs.peers_gemms()],
        "random": patterns.pattern_kernels(seed=1, randoms=12, with_regular=False),
        "regular": patterns.pattern_kernels(seed=0, randoms=0, with_regular=True),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, kernels in groups.items():
        (folder / f"{name}.json").write_text(json.dumps(list(kernels)))
    return True


def launch_all(group_file: str) -> None:
    """This is the process that ncu watches. It launches no kernel but those of the group."""
    import cupy

    from tltoolkit.evidence.launch import Launch
    from tltoolkit.gpu import device
    from tltoolkit.gpu.driver import PreparedLaunch, allow
    from tltoolkit.isa.launch_sizes import dims

    def passed(argument: dict[str, Any], alive: list[Any]) -> Any:
        if "value" in argument:
            return np.ctypeslib.as_ctypes_type(argument["dtype"])(argument["value"])
        alive.append(cupy.asarray(np.array(argument.get("values") or np.zeros(argument["shape"]), argument["dtype"])))
        return ctypes.c_void_p(alive[-1].data.ptr)

    cupy.cuda.runtime.free(0)  # makes the context
    for kernel in json.loads(Path(group_file).read_text()):
        module = cupy.cuda.Module()
        module.load(kernel["ptx"].encode() + b"\0")
        for each in kernel["launches"]:
            alive: list[Any] = []
            grid, block = (dims(name, each[name]) for name in ("grid", "block"))
            launch = Launch(kernel["entry"], grid, block, (1, 1, 1), each["shared_bytes"], (), ())
            arguments = [passed(argument, alive) for argument in each["arguments"]]
            allow(function := module.get_function(kernel["entry"]).ptr, launch.shared_bytes)
            PreparedLaunch(function, launch, arguments)()
            device.finish()


def measure(group_file: Path) -> list[dict[str, int]]:
    names = ",".join(name for each in METRICS.values() for name in each)
    profiler = [
        "ncu",
        "--csv",
        "--page=raw",
        "--print-units=base",
        "--clock-control=none",
        "--cache-control=none",
        f"--metrics={names}",
    ]
    command = [*profiler, sys.executable, "-c", _LAUNCH_ALL, str(Path(__file__).parent), str(group_file)]
    log = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=_GROUP_SECONDS).stdout
    _units, *rows = csv.DictReader(line for line in log.splitlines() if line.startswith('"'))
    return [
        {total: sum(int(row[name].replace(",", "")) for name in parts) for total, parts in METRICS.items()}
        for row in rows
    ]


def run(folder: Path, record_file: Path) -> bool:
    from tltoolkit.gpu import device

    version = subprocess.run(["ncu", "--version"], capture_output=True, text=True, check=True).stdout
    header = {"card": device.describe_card(), "ncu": version.strip().splitlines()[-1].split()[1], "metrics": METRICS}
    old = json.loads(lzma.decompress(record_file.read_bytes())) if record_file.exists() else {}
    groups = old["groups"] if all(old.get(key) == header[key] for key in ("ncu", "metrics")) else {}
    for path in sorted(folder.glob("*.json")):
        kernels = json.loads(path.read_text())
        if groups.get(path.stem, {}).get("kernels") != kernels:
            groups[path.stem] = {"kernels": kernels, "counts": measure(path)}
            assert len(groups[path.stem]["counts"]) == sum(len(each["launches"]) for each in kernels)
            record_file.write_bytes(lzma.compress(json.dumps({**header, "groups": groups}).encode()))
            print(f"{path.stem}: {len(groups[path.stem]['counts'])} launches", flush=True)
    return True


if __name__ == "__main__":
    gpu_common.main(__doc__, build, run)
