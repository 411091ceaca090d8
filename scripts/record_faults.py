"""Run the examples of mre/faults under `emulate`, and write what it finds to mre/faults/findings.jsonl.

It needs the environments of .ci/frameworks.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from tltoolkit.evidence import SCHEMA
from tltoolkit.files import write_atomically
from tltoolkit.site.fault_records import FINDINGS, PublicFault, read_faults

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENTS = {
    "Triton 3.8": (ROOT / ".venv-triton-3.8", "triton"),
    "Triton 3.9": (ROOT / ".venv-triton", "triton"),
    "TileLang 0.1.16": (ROOT / ".venv-tilelang", "tilelang"),
    "TVM 0.27": (Path(sys.prefix), "apache-tvm"),
}
"""The folder that has each version, and the name of its package."""
_PRINTED = re.compile(r"^\S+\.ptx:\d+: (?:error|warning) \[.*\n(?: .*\n)+", re.MULTILINE)


def emulate(version: str, folder: Path, *arguments: Path) -> tuple[dict[str, Any], str]:
    """Run that version's Python in `folder`. Returns the report, and the standard error."""
    home, report = ENVIRONMENTS[version][0], folder / "report.json"
    toolkit = {"CUDA_HOME": str(next(home.glob("lib/*/site-packages/nvidia/cu13")))} if "TileLang" in version else {}
    command = [sys.executable, "-m", "tltoolkit", "emulate", "--strict", "--report", str(report), "--"]
    command += map(str, [home / "bin" / "python", *arguments])
    done = subprocess.run(command, cwd=folder, env=os.environ | toolkit, capture_output=True, text=True, check=False)
    found = json.loads(report.read_text()) if report.exists() else {}
    if not found.get("launches"):
        raise RuntimeError(f"{arguments[-1]} launched nothing with {version}:\n{done.stderr}")
    return found, done.stderr


def installed(version: str) -> str:
    """Such as `Triton 3.8.0` for `Triton 3.8`."""
    home, package = ENVIRONMENTS[version]
    ask = f"from importlib.metadata import version; print(version({package!r}))"
    number = subprocess.run([home / "bin" / "python", "-c", ask], capture_output=True, text=True, check=True).stdout
    if not (exact := f"{version.split()[0]} {number.strip()}").startswith(version):
        raise RuntimeError(f"{home} has {exact}, and should have {version}")
    return exact


def record(fault: PublicFault, version: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="tltoolkit-") as folder:
        report, errors = emulate(version, Path(folder), fault.path)
    printed = _PRINTED.findall(errors.replace(f"{folder}/", "").replace(f"{ROOT}/", ""))
    if len(printed) != len(report["findings"]):
        raise RuntimeError(f"the findings of {fault.name} could not be read from:\n{errors}")
    return {
        "name": fault.name,
        "version": version,
        "installed": installed(version),
        "example_sha256": fault.sha256,
        "launches": [each["status"] for each in report["launches"]],
        "rules": sorted({each["rule"] for each in report["findings"]}),
        "printed": printed,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="record only these examples, and keep the entries of the others")
    names, file = parser.parse_args().names, ROOT / FINDINGS
    faults = read_faults(ROOT)
    if unknown := set(names) - {each.name for each in faults}:
        parser.error(f"there is no example {unknown.pop()}")
    kept = list(map(json.loads, file.read_text().splitlines()[1:])) if names else []
    entries = [each for each in kept if each["name"] not in names]
    for fault in (each for each in faults if each.name in names or not names):
        for version in fault.versions:
            entries.append(entry := record(fault, version))
            print(fault.name, version, *entry["launches"], *entry["rules"], flush=True)
    entries.sort(key=lambda each: (each["name"], each["version"]))
    write_atomically(file, "".join(json.dumps(line) + "\n" for line in ({"schema": SCHEMA}, *entries)))


if __name__ == "__main__":
    main()
