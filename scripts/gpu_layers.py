"""Validate and time the layers of real models, as `TensorizeMatmuls` builds them, beside cuBLASLt and dlight.

python scripts/gpu_layers.py build DIR           on any machine; needs TVM
python scripts/gpu_layers.py run DIR RECORD      on a Hopper host; needs CuPy and PyTorch
"""

from pathlib import Path

import gpu_common
from layers.cases import LAYERS


def build(folder: Path) -> bool:
    from layers.building import build_layer

    for layer in {each.build: each for each in LAYERS}.values():
        build_layer(layer, folder)
    return True


def run(folder: Path, record_file: Path) -> bool:
    import torch
    from layers.timing import time_layer

    from tltoolkit.gpu import cublas, device

    torch.backends.cudnn.allow_tf32 = False
    entries = []
    for layer in LAYERS:
        entries.append(entry := time_layer(layer, folder))
        figures = (f"{entry[arch]['ratio']:.3f} ({entry[arch]['microseconds']} us)" for arch in ("sm_90", "sm_89"))
        print(entry["status"], layer.name, *figures, flush=True)
    tools = f"cuBLAS {cublas.version()}, PyTorch {torch.__version__}"
    gpu_common.write_lines(record_file, device.describe_card(), entries, tools)
    return all(each["status"] == "pass" for each in entries)


if __name__ == "__main__":
    gpu_common.main(__doc__, build, run)
