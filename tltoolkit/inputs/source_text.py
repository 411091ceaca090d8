"""Whether a source file may make a kernel, judged without a compiler. In doubt, it may."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from tltoolkit.files import decode_text, read_bytes
from tltoolkit.inputs.model import BuildOptions

_CPP_SUFFIXES = {
    ".c",
    ".cc",
    ".cpp",
    ".cu",
    ".cuh",
    ".cxx",
    ".h",
    ".hh",
    ".hip",
    ".hpp",
    ".hxx",
    ".inc",
    ".inl",
    ".tpp",
}
_SCRIPT_SUFFIXES = {".py", ".pyx", ".ipynb"}
_DOCUMENT_SUFFIXES = {".html", ".md", ".rst"}
_IR_SUFFIXES = {".ltoir", ".nvvm", ".optixir"}

_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*+"?)|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]?([^">\n]*)', re.MULTILINE)
_DEFINE = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)(.*)", re.MULTILINE)
_KERNEL_WORD = re.compile(r"\b__global__\b|\(\(global\)\)")
_KERNEL_BODY = re.compile(rf"(?:{_KERNEL_WORD.pattern})[^;{{}}]{{0,4096}}+\{{")
_PTX_KERNEL = re.compile(r"\.entry\s+[\w$]+\s*\(")
_EMBEDDED_CODE = re.compile(
    rb"(?s)\.version\s+\d\.\d.{0,200}?\.target\s+sm_|0x50, ?0xed, ?0x55, ?0xba|0x[0-9a-f]{0,8}ba55ed50", re.IGNORECASE
)
_PYTHON_KERNEL = re.compile(r"\bprim_func\b|\b(?:triton|gluon|tilelang|cuda|cute)\.(?:jit|kernel)\b")
# The headers of C, C++, POSIX and the CUDA runtime define no kernel. Those of Thrust or CUTLASS do.
_PLAIN_HEADER = re.compile(
    r"[a-z_]+|(?:std\w+|assert|ctype|errno|float|inttypes|limits|math|string|time|unistd|sys/\w+"
    r"|cuda|cuda_(?:runtime\w*|[bf]\w?\d+)|cublas\w*|device_launch_parameters|mma)\.h"
)


def may_compile_to_kernel(source: Path, options: BuildOptions) -> bool:
    """False only if all that it includes is found or standard, and nothing there or in `-D` speaks of a kernel."""
    return any(map(_KERNEL_WORD.search, options.defines)) or any(
        text is None or _KERNEL_WORD.search(text) for text in _with_headers(source, options)
    )


def why_unread(path: Path, options: BuildOptions) -> str | None:
    """What to say of a text that a folder's walk does not compile or run, if it may hold a kernel."""
    suffixes = {each.lower() for each in path.suffixes}
    if suffixes & _SCRIPT_SUFFIXES:
        text = decode_text(read_bytes(path))
        if any(each.search(text) for each in (_PYTHON_KERNEL, _KERNEL_BODY, _PTX_KERNEL)):
            return "may define kernels, and a folder's Python is never run; name a TVM script, or give the PTX"
    elif suffixes & _CPP_SUFFIXES and defines_kernel(path, options):
        return "defines kernels that no .cu file here builds; name it, or a .cu file that instantiates them"
    elif suffixes & _IR_SUFFIXES or (".ll" in suffixes and b'triple = "nvptx' in read_bytes(path)):
        return "is a compiler's IR, which is not read; give its PTX"
    elif path.suffix.lower() not in _DOCUMENT_SUFFIXES and _EMBEDDED_CODE.search(read_bytes(path)):
        return "holds PTX or a fatbin inside other text; save that as a file of its own"
    return None


def defines_kernel(source: Path, options: BuildOptions) -> bool:
    """By itself, in a string, or through a macro of any header that it includes."""
    texts = filter(None, _with_headers(source, options))
    own = next(texts, "")
    code = _DEFINE.sub("", own)
    if _KERNEL_BODY.search(code) or _PTX_KERNEL.search(own):
        return True
    macros = [each for text in (own, *texts) for each in _DEFINE.findall(text)]
    makers = {name for name, body in macros if _KERNEL_WORD.search(body)}
    while makers and (more := {name for name, body in macros if makers & _words(body)} - makers):
        makers |= more
    return bool(makers and makers & _words(code))


def _words(code: str) -> set[str]:
    return set(re.findall(r"\w+", code))


def _with_headers(source: Path, options: BuildOptions) -> Iterator[str | None]:
    """Its code and that of all it includes, under any `#if`. None stands for a header that is not found."""
    files, seen = [source], {os.path.realpath(source)}
    for file in files:
        yield (code := _code(file))
        for header in _INCLUDE.findall(code):
            places = (folder / header for folder in (file.parent, source.parent, *map(Path, options.includes)))
            if found := next(filter(os.path.isfile, places), None):
                if (real := os.path.realpath(found)) not in seen:
                    seen.add(real)
                    files.append(found)
            elif not _PLAIN_HEADER.fullmatch(header):
                yield None


def _code(file: Path) -> str:
    """Without comments, and with each macro on one line."""
    return _COMMENT.sub(lambda match: match[1] or " ", decode_text(read_bytes(file)).replace("\\\n", ""))
