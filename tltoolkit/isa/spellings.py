"""How Tensor Core operations are spelt above PTX: as TIR builtins, in TVMScript and in CUDA C++."""

import re

_OPERATION = re.compile(r"mma|matrix|fragment")
_MULTIPLY = re.compile(
    r"""\b(?:tvm_)?b?mma_sync\b                                       # WMMA, in TIR and in C++
    | \bptx(?:_legacy)?\.mma\b | "mma_async"                          # in TIR and TVMScript
    | \btvm_builtin_ptx_(?:mma_|wgmma_\w*mma_async)\w*                # the helpers that codegen makes of those
    | (?<![\w.])(?:mma\.s(?:ync|p)|wmma\.mma|wgmma\.mma_async)[\w.:]* # an opcode, as in inline PTX
    """,
    re.VERBOSE,
)
_COMMENT_OR_HELPER = re.compile(
    r"(?<![\w)\]] )//[^\n]*|/\*.*?\*/|__device__ \w+ tvm_builtin_ptx_\w+\(.*?\n}", re.DOTALL
)


def is_operation(name: str) -> bool:
    """Whether a builtin or opcode multiplies, or loads, stores, fills or orders the operands of a multiply."""
    return bool(_OPERATION.search(name))


def is_multiply(name: str) -> bool:
    return bool(_MULTIPLY.match(name))


def multiplies_in(source: str) -> list[tuple[int, str]]:
    """The line and name of each multiply in TVMScript or CUDA. A helper of TVM's counts where it is called."""
    code = _COMMENT_OR_HELPER.sub(lambda skipped: "\n" * skipped[0].count("\n"), source)
    return [(number, name) for number, line in enumerate(code.split("\n"), 1) for name in _MULTIPLY.findall(line)]
