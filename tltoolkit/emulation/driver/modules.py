"""From the cubin that a framework loads back to its PTX and the names in its source.

Under `emulate` a framework still builds a real cubin. What the executor needs is kept in our cache, by its digest.
"""

import ctypes
import json
import re
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tltoolkit.emulation import records
from tltoolkit.emulation.card import Code
from tltoolkit.emulation.settings import settings
from tltoolkit.files import sha256, write_atomically
from tltoolkit.sim.names import View
from tltoolkit.toolchain.cubin import read_cubin
from tltoolkit.toolchain.elf import ELF_MAGIC, Elf
from tltoolkit.toolchain.fatbin import FATBIN_MAGIC

_FATBIN = struct.Struct("<4s2xHQ")
_LONGEST_IMAGE = 1 << 31
_KERNEL = re.compile(r"__global__\s+void\s+(?:__\w+__\s*\([^)]*\)\s*)*(\w+)\s*\(([^)]*)\)")
_BYTES_OF_TYPES = {
    1: r"bool|char|uchar|u?int8_t|\w*fp[48]\w*",
    2: r"short|ushort|u?int16_t|\w*half(_t)?|\w*bfloat16(_t)?",
    4: r"float|int|uint|u?int32_t|tfloat32_t",
    8: r"double|long|u?int64_t",
}


@dataclass(eq=False)
class Image:
    code: Code
    parameters: Mapping[str, Sequence[tuple[str, int]]] = field(default_factory=dict)
    """For each kernel their names, and the bytes of what they point to. That is 0 for a type that is not known."""
    shared: Mapping[str, Mapping[str, Sequence[View]]] = field(default_factory=dict)
    """For each kernel, as in `Names`."""


def remember(binary: bytes, ptx: str, cuda: str, shared: Mapping[str, Mapping[str, Sequence[View]]]) -> None:
    parameters = {name: list(map(_parameter, filter(None, text.split(",")))) for name, text in _KERNEL.findall(cuda)}
    path = settings().cache / "modules" / sha256(_image_in(binary))
    write_atomically(path.with_suffix(".ptx"), ptx)
    write_atomically(path.with_suffix(".json"), json.dumps({"parameters": parameters, "shared": shared}))


def remember_tvm(binary: bytes, ptx: str, cuda: str) -> None:
    remember(binary, ptx, re.sub(r"_ptr\b", "", cuda), {})  # TVM appends that to a buffer's name


def _parameter(declaration: str) -> tuple[str, int]:
    words = re.findall(r"\w+", declaration) or [""]
    sizes = [size for size, pattern in _BYTES_OF_TYPES.items() for word in words[:-1] if re.fullmatch(pattern, word)]
    return words[-1], sizes[0] if sizes else 0


def load(address: int) -> Image:
    """The driver is given an image with no length."""
    binary = _image_in((ctypes.c_char * _LONGEST_IMAGE).from_address(address))
    path = settings().cache / "modules" / sha256(binary)
    if path.with_suffix(".json").exists():
        names, file = json.loads(path.with_suffix(".json").read_text()), path.with_suffix(".ptx")
        shared = {
            kernel: {symbol: [View(*each) for each in views] for symbol, views in symbols.items()}
            for kernel, symbols in names["shared"].items()
        }
        return Image(Code(file.read_text(errors="replace"), str(file)), names["parameters"], shared)
    if binary.startswith((ELF_MAGIC, FATBIN_MAGIC)):
        texts = read_cubin(binary, "the module").ptx if binary.startswith(ELF_MAGIC) else ()
        if len(texts) != 1:
            records.refuse("a binary module that carries no PTX", "build it under emulate")
    else:
        texts = (binary.decode(errors="replace"),)
    records.note(
        "a module was not built under emulate, so its findings lack names and its shared buffers have no bounds"
    )
    write_atomically(path.with_suffix(".ptx"), texts[0])
    return Image(Code(texts[0], str(path.with_suffix(".ptx"))))


def _image_in(data: "bytes | ctypes.Array[ctypes.c_char]") -> bytes:
    """A cubin, a fatbin or PTX, each of which says in its own way where it ends."""
    magic, header_bytes, size = _FATBIN.unpack_from(data)
    if magic == ELF_MAGIC:
        return Elf(data).data  # type: ignore[arg-type]
    if magic == FATBIN_MAGIC:
        return bytes(memoryview(data)[: header_bytes + size])
    return data.partition(b"\0")[0] if isinstance(data, bytes) else data.value
