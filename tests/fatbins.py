"""Kernels from NVRTC, packed into the files that nvcc and a linker would make of them."""

import io
import struct
import zipfile
from functools import cache

import lz4.block
import zstandard
from support import ROOT, run_json

from tltoolkit.toolchain.nvrtc import compile_cuda
from tltoolkit.toolchain.ptxas import assemble

BUILT_BY_NVCC = ROOT / "tests" / "data" / "binaries"
RACY = (BUILT_BY_NVCC / "reverse.cu").read_text()
CLEAN = 'extern "C" __global__ void fill(float* x) { x[threadIdx.x] = 1; }\n'
MENDED = RACY.replace("  x[threadIdx.x] =", "  __syncthreads();\n  x[threadIdx.x] =")
PTX, CUBIN = 1, 2
COMPRESSIONS = {
    "none": (0, bytes),
    "lz4": (0x2000, lambda data: lz4.block.compress(data, store_size=False)),
    "zstd": (0x8000, zstandard.compress),
}


@cache
def ptx(source, target="sm_80", *options):
    return compile_cuda(source, target, options).encode()


@cache
def cubin(source, target="sm_80", *options, assembled_for=None):
    return assemble(ptx(source, target, *options).decode(), assembled_for or target).cubin


def entry(kind, content, compression="zstd", sm=80, claimed=None):
    flag, compress = COMPRESSIONS[compression]
    packed = compress(content)
    padded = packed + bytes(-len(packed) % 8)
    sizes = (len(packed), claimed or len(content)) if flag else (0, 0)
    return struct.pack("<HHIQI8xI8xQQQ", kind, 0x101, 64, len(padded), sizes[0], sm, 0x11 | flag, 0, sizes[1]) + padded


def fatbin(*entries):
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, sum(map(len, entries))) + b"".join(entries)


def default_build(source, compression="zstd"):
    return fatbin(entry(CUBIN, cubin(source), compression), entry(PTX, ptx(source) + b"\0", compression))


def library(*fatbins, section=".nv_fatbin"):
    """An x86-64 ELF file with one section."""
    content, names = b"".join(fatbins), f"\0.shstrtab\0{section}\0".encode()
    places = [(0, 0, 0, 0), (1, 3, 64 + len(content), len(names)), (11, 1, 64, len(content))]
    table = 64 + len(content) + len(names)
    header = b"\x7fELF\2\1\1" + struct.pack("<9xHHI16xQIHHHHHH", 3, 62, 1, table, 0, 64, 0, 0, 64, 3, 1)
    return header + content + names + b"".join(struct.pack("<II16xQQ24x", *each) for each in places)


def archive(*objects):
    members = (
        f"{f'{i}.o/':<48}{len(each):<10}`\n".encode() + each + b"\n" * (len(each) % 2) for i, each in enumerate(objects)
    )
    return b"!<arch>\n" + b"".join(members)


def wheel(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as packed:
        for name, content in files.items():
            packed.writestr(name, content)
    return buffer.getvalue()


def save(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def check(path, *options):
    """The exit code, the kernel of each finding, and all that is said on what was not read."""
    code, result = run_json("check", path, *options)
    return code, [each["kernel"] for each in result["findings"]], "\n".join(result.get("errors", []))
