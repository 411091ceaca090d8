"""Time six Triton kernels under `emulate` and under Triton's interpreter, each on one core, with compiling left out.

python scripts/bench_emulate.py PYTHON    an interpreter that has Triton and PyTorch
"""

import json
import os
import subprocess
import sys
from pathlib import Path

KERNELS = ("add", "dropout", "softmax", "layer_norm", "matmul", "attention")


def timed(command: list[str], **variables: str) -> dict[str, float]:
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"} | variables
    seconds: dict[str, float] = json.loads(subprocess.check_output(command, env=environment))
    return seconds


def main(python: str) -> int:
    program = [python, str(Path(__file__).with_name("peers") / "triton_six.py"), *KERNELS]
    ours = timed([sys.executable, "-m", "tltoolkit", "emulate", "--", *program])
    theirs = timed(program, TRITON_INTERPRET="1")
    print("| Kernel | `emulate`, ms | Interpreter, ms | Ratio |\n| --- | --- | --- | --- |")
    for name in KERNELS:
        print(f"| {name} | {1000 * ours[name]:.1f} | {1000 * theirs[name]:.1f} | {theirs[name] / ours[name]:.1f}x |")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
