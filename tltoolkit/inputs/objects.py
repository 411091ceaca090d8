"""Inputs from what a Python caller holds. Kernels are known by their attributes, so no compiler is imported."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tltoolkit.errors import InputError, ToolkitError, UndecidedError
from tltoolkit.files import read_bytes
from tltoolkit.inputs.model import BuildOptions, Input
from tltoolkit.inputs.reading import read_data, read_inputs


def read_object(kernel: Any, options: BuildOptions) -> list[Input | ToolkitError]:
    """Text, bytes, a path, our kernel, or a compiled kernel of Triton or TileLang.

    What cannot be read stands as an error beside the rest. If there is no rest, it is raised.
    """
    if isinstance(kernel, os.PathLike) or (isinstance(kernel, str) and not _is_code(kernel)):
        results = list(read_inputs([os.fsdecode(kernel)], options))
    else:
        code = kernel if isinstance(kernel, str | bytes | bytearray) else _code_of(kernel)
        data = code.encode(errors="replace") if isinstance(code, str) else bytes(code)
        results = list(read_data(data, "<kernel>", options))
        if blocks := getattr(kernel, "_blocks", None):  # ours knows its launch
            results = [replace(each, blocks=blocks) if isinstance(each, Input) else each for each in results]
    errors = [each for each in results if isinstance(each, ToolkitError)]
    if len(errors) == len(results):
        raise min(errors, key=lambda error: error.exit_code)
    return results


def _is_code(text: str) -> bool:
    return not text or any(sign in text for sign in ("\n", "\r", "\0", ".version ", "__global__ "))


def _code_of(kernel: Any) -> str | bytes:
    if isinstance(ptx := getattr(kernel, "ptx", None), str | bytes):
        return ptx
    if isinstance(stages := getattr(kernel, "asm", None), Mapping):  # Triton
        if code := stages.get("ptx") or stages.get("cubin"):
            return code if isinstance(code, str) else bytes(code)
    elif hasattr(kernel, "export_ptx"):  # TileLang
        return _exported(kernel)
    raise InputError(
        f"a {type(kernel).__name__} holds no PTX; pass text, a path, or the compiled kernel that "
        "tltoolkit.build, triton.compile or tilelang.compile returns for an NVIDIA target"
    )


def _exported(kernel: Any) -> bytes:
    import tempfile  # here, because it takes longer to load than a small kernel to check

    with tempfile.TemporaryDirectory(prefix="tltoolkit-") as folder:
        file = Path(folder, "kernel.ptx")
        kernel.export_ptx(str(file))
        if not file.exists():  # it logs its errors and raises none
            raise UndecidedError("TileLang's export_ptx wrote nothing; its log says why, and it needs nvcc")
        return read_bytes(file)
