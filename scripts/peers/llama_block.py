"""Print the seconds from an exported Llama block to a cubin: `llama_block.py tltoolkit|dlight static|dynamic ARCH`.

With no driver, TVM's executable holds only CUDA source, so we compile that as TVM would when it loads it.
"""

import sys
import time
from importlib import import_module
from pathlib import Path
from typing import Any

import tvm
from tvm import relax

import tltoolkit
from tltoolkit.compiler.models import cuda_target
from tltoolkit.tir.compat.prelude import prepare_for_nvrtc


def cuda_of(module: Any) -> str:
    return str(module.inspect_source("cuda") if "cuda" in module.kind else "") + "".join(map(cuda_of, module.imports))


if __name__ == "__main__":
    side, shape, arch = sys.argv[1:]
    sys.path.append(str(Path(__file__).parents[2] / "tests"))
    models = import_module("relax_models")
    mod = models.exported(models.LlamaBlock(512, 4, 1408), 1, 128 if shape == "static" else "length", 512)
    start = time.perf_counter()
    if side == "tltoolkit":
        executable = tltoolkit.compile(mod, arch)
    else:
        executable = tvm.compile(relax.transform.FuseTransposeMatmul()(mod), cuda_target(arch.removesuffix("a")))
    tltoolkit.Kernel.compile(prepare_for_nvrtc(cuda_of(executable.mod)), arch)
    print(time.perf_counter() - start)
