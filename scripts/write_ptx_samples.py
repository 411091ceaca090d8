"""Write `ptx_samples/`: the 16x16x16 f16 PTX of each architecture and path."""

import sys
import tempfile
from pathlib import Path

from tltoolkit.evidence.folder import PTX
from tltoolkit.files import write_atomically
from tltoolkit.mre.cases import expand
from tltoolkit.mre.runner import run_cases

SAMPLES = Path(__file__).parent.parent / "ptx_samples"


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        results = run_cases(expand(shapes=["16x16x16"]), Path(scratch))
        if failures := [f"{each.case.name}: {each.reason}" for each in results if each.status != "pass"]:
            print("\n".join(failures), file=sys.stderr)
            return 1
        samples = {f"{each.case.arch}_{each.case.path}.ptx": each.folder.read(PTX) for each in results if each.folder}
    for stale in {path.name for path in SAMPLES.glob("*.ptx")} - samples.keys():
        (SAMPLES / stale).unlink()
    for name, text in samples.items():
        write_atomically(SAMPLES / name, text)
    print(f"wrote {len(samples)} files to {SAMPLES}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
