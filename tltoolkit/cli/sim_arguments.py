"""Read the `--arg` of `sim`."""

import io
import os
import re
from pathlib import Path
from tokenize import TokenError

import numpy as np

from tltoolkit.errors import InputError
from tltoolkit.isa.arrays import Array, numpy_dtype
from tltoolkit.isa.launch_sizes import sizes
from tltoolkit.sim.launch import TensorMap

_SCALARS = {
    f"{letter}{bits}": f"{kind}{bits}"
    for letter, kind in zip("ius", ("int", "uint", "int"), strict=True)
    for bits in (8, 16, 32, 64)
}
_SCALARS |= {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}
_MAP_OPTION = re.compile(r",\s*(\w+)=([^,]*)$")
_E5M2_HEADER, _BYTES_HEADER = b"{'descr': '<f1'", b"{'descr': '|V1'"
_LONGEST_HEADER = 4096
_FORMS = "a .npy file, a scalar such as i64:512 or f32:0.5, or tensormap:A.npy,box=64x64,swizzle=128"


def read_argument(text: str) -> tuple[object, Path | None]:
    """The argument, and the file that it came from."""
    kind, colon, rest = text.partition(":")
    if colon and kind == "tensormap":
        return _tensor_map(rest)
    if colon and kind.lower() in _SCALARS:
        dtype = numpy_dtype(_SCALARS[kind.lower()])
        try:
            with np.errstate(over="raise"):
                return dtype.type(
                    int(rest, 16 if "x" in rest.lower() else 10) if dtype.kind in "iu" else float(rest)
                ), None
        except (ValueError, ArithmeticError):
            raise InputError(f"--arg {text}: {rest!r} is not a number that {kind} can hold") from None
    if not text.lower().endswith(".npy") and not os.path.isfile(text):  # noqa: PTH113  (Path raises on a long name)
        raise InputError(f"--arg {text}: give {_FORMS}")
    return _array(Path(text)), Path(text)


def _tensor_map(text: str) -> tuple[TensorMap, Path]:
    options = {}
    while match := _MAP_OPTION.search(text):
        options[match[1]], text = sizes(match[2], match[1]), text[: match.start()]
    if "box" not in options or options.keys() - {"box", "swizzle", "shape"} or len(options.get("swizzle", [0])) > 1:
        raise InputError(f"the tensor map of {text} needs box=RxC, and may have swizzle=BYTES and shape=RxC")
    return TensorMap(_array(Path(text)), options["box"], options.get("swizzle", [0])[0], options.get("shape")), Path(
        text
    )


def _array(path: Path) -> Array:
    try:
        # Mapped, so that a damaged header cannot ask for more memory than the file has.
        array = _map(path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, SyntaxError, TypeError, OverflowError, TokenError) as error:
        raise InputError(f"{path} is not a .npy file of numbers ({error}); write it with numpy.save") from None
    # NumPy saves bf16 as two raw bytes, and a tensor map that reduces needs to know the type.
    return np.atleast_1d(array.view(numpy_dtype("bfloat16")) if array.dtype == "V2" else array)


def _map(path: Path) -> Array:
    """NumPy saves e5m2 as `<f1`, a type that it cannot load. It becomes raw bytes, as e4m3 does in any file."""
    with path.open("rb") as file:
        start = file.read(_LONGEST_HEADER)
    if not start.startswith(_E5M2_HEADER, np.lib.format.MAGIC_LEN + 2):  # after the two bytes of its length
        return np.lib.format.open_memmap(path, mode="r")
    header = io.BytesIO(start.replace(_E5M2_HEADER, _BYTES_HEADER, 1))
    np.lib.format.read_magic(header)
    shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(header)
    return np.memmap(path, dtype, "r", header.tell(), shape, "F" if is_fortran else "C")
