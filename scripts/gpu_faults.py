"""Run every launch of the examples in mre/faults on a GPU, and write the record.

python scripts/gpu_faults.py build DIR           needs the environments of record_faults.py, and no GPU
python scripts/gpu_faults.py run DIR RECORD      on a Hopper host; needs CuPy and compute-sanitizer, and no framework
"""

import json
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import gpu_common
import record_faults

from tltoolkit.files import sha256, write_atomically
from tltoolkit.site.fault_records import SANITIZERS, PublicFault, read_faults

SCRIPTS = Path(__file__).resolve().parent
REPLAY = SCRIPTS / "replay_launch.py"
TIMEOUT_SECONDS = 90
_COMPLAINT = re.compile(r"^========= (?!COMPUTE-SANITIZER|\w+ SUMMARY|Program hit)(\S.*)", re.MULTILINE)


def cubin_of(ptx: Path, version: str) -> bytes:
    """Triton keeps its own beside the PTX. For the others, their ptxas makes it again."""
    if ptx.with_suffix(".cubin").exists():
        return ptx.with_suffix(".cubin").read_bytes()
    ptxas = next(record_faults.ENVIRONMENTS[version][0].glob("lib/*/site-packages/nvidia/*/bin/ptxas"))
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        subprocess.run([ptxas, "--gpu-name=sm_90a", ptx, "-o", cubin.name], check=True)
        return Path(cubin.name).read_bytes()


def store(fault: PublicFault, version: str, folder: Path) -> None:
    """What the first launch, which is sound, leaves in its buffers on the CPU is expected of every launch."""
    with tempfile.TemporaryDirectory(prefix="tltoolkit-") as scratch:
        report, _ = record_faults.emulate(version, Path(scratch), SCRIPTS / "capture_launches.py", fault.path)
        statuses = [each["status"] for each in report["launches"]]
        launches = [json.loads(Path(scratch, f"launch-{at}.json").read_text()) for at in range(len(statuses))]
    expected = {
        name: each["after"]
        for name, each in launches[0]["buffers"].items()
        if each["after"] != each["before"] and not name.startswith("Triton's") and fault.has_one_result
    }
    if statuses[0] != "pass" or (fault.has_one_result and not expected):
        raise RuntimeError(f"the first launch of {fault.name} is no control with {version}")
    for at, (launch, status) in enumerate(zip(launches, statuses, strict=True)):
        cubin = cubin_of(Path(launch.pop("ptx_file")), version)
        entry = {"name": fault.name, "version": version, "launch": at + 1, "example_sha256": fault.sha256}
        entry |= {"side": "control" if status == "pass" else "faulty", "cubin_sha256": sha256(cubin)}
        stored = launch | {"entry": entry, "cubin": cubin.hex(), "expected": expected}
        write_atomically(folder / f"{fault.name}-{version.split()[1]}-{at + 1}.json", json.dumps(stored))


def build(folder: Path) -> bool:
    for fault in (each for each in read_faults(SCRIPTS.parent) if not each.not_run):
        for version in fault.versions:
            store(fault, version, folder)
    return True


def repeat(path: Path) -> dict[str, Any]:
    """In a process of its own, as a crash ends the context."""
    done = subprocess.run([sys.executable, REPLAY, path], capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    if not done.stdout:
        raise RuntimeError(f"{path.name} could not be run: {done.stderr}")
    return dict(json.loads(done.stdout))


def sanitize(path: Path) -> dict[str, str]:
    """The first complaint of each tool, or nothing."""
    complaints = {}
    for tool in SANITIZERS:
        process = gpu_common.start_under(tool, REPLAY, path, "--once")
        try:
            log = process.communicate(timeout=TIMEOUT_SECONDS)[0]
        finally:
            process.kill()
        if '"crash"' not in log or " SUMMARY" not in log:
            raise RuntimeError(f"{tool} did not finish {path.name}: {log[-2000:]}")
        complaints[tool] = next(iter(_COMPLAINT.findall(log)), "")
    return complaints


def run(folder: Path, record_file: Path) -> bool:
    from tltoolkit.gpu import device

    paths, entries = sorted(folder.glob("*.json")), []
    with ThreadPoolExecutor(8) as pool:
        complaints = list(pool.map(sanitize, paths))
    for path, found in zip(paths, complaints, strict=True):
        entries.append(json.loads(path.read_text())["entry"] | (outcome := repeat(path) | found))
        print(path.stem, entries[-1]["side"], *outcome.values(), flush=True)
    gpu_common.write_record(record_file, device.describe_card(), entries)
    controls = [each for each in entries if each["side"] == "control"]
    return not any(each["crash"] or each["wrong_alone"] or each["wrong_beside"] for each in controls)


if __name__ == "__main__":
    gpu_common.main(__doc__, build, run)
