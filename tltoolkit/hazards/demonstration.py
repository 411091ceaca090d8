"""Show a rule at work. Only the example that opens each rule uses this."""

from pathlib import Path
from textwrap import dedent

from tltoolkit.errors import ToolkitError
from tltoolkit.hazards import find_hazards
from tltoolkit.ptx import parse
from tltoolkit.toolchain.nvrtc import compile_cuda

EXAMPLE_FILE = "example.cu"
PRELUDE = r"""
#define SHARED(pointer) (unsigned)__cvta_generic_to_shared(pointer)
#define DESCRIPTOR(tile) ((SHARED(tile) & 0x3ffff) >> 4 | 8ull << 16 | 16ull << 32)
#define ACC(d) "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
#define WGMMA(d, a, b) asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 " \
    "{%0, %1, %2, %3}, %4, %5, 1, 1, 1, 0, 0;" : ACC(d) : "l"(DESCRIPTOR(a)), "l"(DESCRIPTOR(b)))
#define WGMMA_FENCE(d) asm volatile("wgmma.fence.sync.aligned;" : ACC(d))
#define WGMMA_COMMIT() asm volatile("wgmma.commit_group.sync.aligned;")
#define WGMMA_WAIT(d) asm volatile("wgmma.wait_group.sync.aligned 0;" : ACC(d))
#define COPY16(to, from) asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" \
    :: "r"(SHARED(to)), "l"(from) : "memory")
#define PTX(text) asm volatile(text ";" ::: "memory")
"""
"""CUDA macros for the inline PTX that the examples need."""


def show_rule(rule: str, target: str, cuda: str) -> None:
    """Compile an example with FIXED off and on. It must break `rule` and no other, then none."""
    cuda = dedent(cuda).strip()
    faulty, fixed = (find_hazards(parse(_compile(cuda, target, flag))) for flag in (0, 1))
    print(f"--- {EXAMPLE_FILE} ---\n{cuda}\n")
    for title, found in (("with FIXED = 0", faulty), ("with FIXED = 1", fixed)):
        print(f"--- {title} ---", "\n".join(map(str, found)) or "no finding", "", sep="\n")
    if fixed or {(each.rule, each.severity) for each in faulty} != {(rule, "error")}:
        raise ToolkitError(f"the example of {rule} does not show what it should")


def _compile(cuda: str, target: str, flag: int) -> str:
    """With the lines of `cuda` alone. NVRTC puts the working directory before the name of the file."""
    source = f'{PRELUDE}#define FIXED {flag}\n#line 1 "{EXAMPLE_FILE}"\n{cuda}'
    return compile_cuda(source, target, ["-lineinfo"]).replace(str(Path.cwd() / EXAMPLE_FILE), EXAMPLE_FILE)
