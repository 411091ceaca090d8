"""Keep the buffers apart that TileLang merges into one array of dynamic shared memory.

In the PTX their offsets are folded into other constants. So each gets an `extern __shared__` array of its own to be
an offset of. CUDA puts all such arrays at the same address, and the symbol then tells which buffer an access means.
Buffers that reuse each other's memory share a symbol, since the compiler may take two symbols never to overlap.
"""

import re
import sys
import threading
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from tltoolkit.emulation import records
from tltoolkit.sim.names import View

_ARRAY = "buf_dyn_shmem"
_KEYWORD = "__global__"
_DEFINITION = re.compile(r"\s+void\s+(?:__\w+__\s*\([^)]*\)\s*)*(\w+)\s*\([^)]*\)\s*\{")
_POINTER = re.compile(rf"void\* (\w+) = \(\(void\*\)\(\(char\*\){_ARRAY} \+ (\d+)\)\);")
_DECLARATION = re.compile(r"extern __shared__ (?:__align__\(\d+\) )?[\w ]+ (\w+)\[\];")


class _Lowered(threading.local):
    def __init__(self) -> None:
        self.buffers: dict[str, list[View]] = {}
        """By kernel, in the order of the source, from the last lowering of this thread."""


_lowered = _Lowered()


def noting_buffers(make_pass: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """The pass that merges, which is the last to know their sizes."""
    merge, tvm = make_pass(*arguments, **options), sys.modules["tvm"]

    def run(module: Any, _context: object) -> Any:
        sizes = {name: _sizes(tvm, function) for name, function in module.functions_items()}
        merged = merge(module)
        for name, function in merged.functions_items():
            _lowered.buffers[name.name_hint] = _placed(tvm, function, sizes.get(name, {}))
        return merged

    return tvm.transform.module_pass(run, opt_level=0, name=merge.info.name)


def _statements(tvm: Any, function: Any, kind: str) -> list[Any]:
    found: list[Any] = []
    if isinstance(function, tvm.tirx.PrimFunc):
        tvm.tirx.stmt_functor.post_order_visit(function.body, found.append)
    return [each for each in found if type(each).__name__ == kind]


def _sizes(tvm: Any, function: Any) -> dict[Any, tuple[int, int]]:
    """By variable, the bytes of an element and how many there are. Types narrower than a byte count in bytes."""
    sizes = {}
    for buffer in (each.buffer for each in _statements(tvm, function, "AllocBuffer")):
        if buffer.scope() == "shared.dyn" and all(isinstance(each, tvm.tirx.IntImm) for each in buffer.shape):
            dtype = tvm.DataType(buffer.dtype)
            bits, element_bytes = dtype.bits * dtype.lanes * prod(map(int, buffer.shape)), max(1, dtype.bits // 8)
            sizes[buffer.data] = element_bytes, -(-bits // (8 * element_bytes))
    return sizes


def _placed(tvm: Any, function: Any, sizes: dict[Any, tuple[int, int]]) -> list[View]:
    """A lone buffer is not merged, and keeps its own array."""
    if len(sizes) == 1:
        return [View(variable.name, 0, size[0], [size[1]], [1]) for variable, size in sizes.items()]
    views = []
    for bound in _statements(tvm, function, "Bind"):
        if bound.var in sizes and isinstance(offset := bound.value.args[-1], tvm.tirx.IntImm):
            element_bytes, count = sizes[bound.var]
            views.append(View(bound.var.name, int(offset), element_bytes, [count], [1]))
    return views


def with_symbols(cuda: str) -> tuple[str, dict[str, dict[str, Sequence[View]]]]:
    """The source, with the same lines, and for each kernel its buffers by symbol."""
    head, *parts = cuda.split(_KEYWORD)
    shared = {}
    for at, part in enumerate(parts):
        kernel = match[1] if (match := _DEFINITION.match(part)) else ""
        buffers, pointers = _lowered.buffers.get(kernel, []), _POINTER.findall(part)
        declaration = _DECLARATION.search(part)
        if (
            declaration
            and declaration[1] == _ARRAY
            and pointers
            and [each.address for each in buffers] == [int(each) for _, each in pointers]
        ):
            parts[at], shared[kernel] = _renamed(part, declaration[0], buffers)
        elif len(buffers) == 1 and declaration and not pointers:
            shared[kernel] = {declaration[1]: buffers}
        elif pointers:
            records.note(f"the shared buffers of {kernel} could not be told apart, so overruns between them are missed")
    return _KEYWORD.join([head, *parts]), shared


def _renamed(kernel: str, declaration: str, buffers: Sequence[View]) -> tuple[str, dict[str, Sequence[View]]]:
    groups: list[list[View]] = []
    for buffer in sorted(buffers, key=lambda each: each.address):
        if not groups or buffer.address >= max(each.address + each.reach for each in groups[-1]):
            groups.append([])
        groups[-1].append(buffer)
    by_symbol: dict[str, Sequence[View]] = {f"{_ARRAY}_at_{group[0].address}": group for group in groups}
    symbols = {buffer.address: symbol for symbol, group in by_symbol.items() for buffer in group}
    kernel = _POINTER.sub(lambda match: match[0].replace(_ARRAY, symbols[int(match[2])]), kernel)
    declarations = [declaration, *(declaration.replace(_ARRAY, symbol) for symbol in by_symbol)]
    return kernel.replace(declaration, " ".join(declarations), 1), by_symbol
