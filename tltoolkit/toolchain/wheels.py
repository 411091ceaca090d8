"""Find the files and versions of the wheels that we compile with."""

import sys
from functools import cache
from importlib import metadata
from pathlib import Path

from tltoolkit.errors import UndecidedError

_DISTRIBUTIONS = {
    "tvm": "apache-tvm",
    "tvm_ffi": "apache-tvm-ffi",
    "nvrtc": "nvidia-cuda-nvrtc-cu12",
    "ptxas": "nvidia-cuda-nvcc-cu12",
    "cuda_headers": "nvidia-cuda-runtime-cu12",
    "cccl": "nvidia-cuda-cccl-cu12",
    "nvdisasm": "nvidia-cuda-nvdisasm",
}
FURTHER_FOLDERS: list[str] = []
"""Under `emulate`, in another interpreter, the folders of our own that have wheels."""


def find_in_wheel(relative: str, tool: str) -> Path:
    """The path of `nvidia/<relative>`, which the wheel of `tool` installs."""
    for entry in (*sys.path, *FURTHER_FOLDERS):
        path = Path(entry, "nvidia", relative)
        if path.exists():
            return path.absolute()
    raise UndecidedError(f"{_DISTRIBUTIONS[tool]} is not installed; in a clone of tltoolkit, run: pip install .")


@cache
def tool_version(tool: str) -> str | None:
    try:
        return metadata.version(_DISTRIBUTIONS[tool])
    except metadata.PackageNotFoundError:
        return None


def tool_versions() -> dict[str, str | None]:
    """The installed version of every tool, read without loading any."""
    return {tool: tool_version(tool) for tool in _DISTRIBUTIONS}
