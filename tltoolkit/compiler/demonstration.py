"""Print what a stage did. Only the demonstrations at the end of each stage use this."""

import difflib
from typing import Any

import tvm

from tltoolkit.compiler.build import build
from tltoolkit.compiler.generate import generate
from tltoolkit.compiler.rocm import llvm_ir
from tltoolkit.gemm import Gemm
from tltoolkit.isa.archs import parse_arch
from tltoolkit.isa.instructions import TensorPath
from tltoolkit.kernels.matmul import plain_matmul
from tltoolkit.ptx import find, parse
from tltoolkit.stages.selection import plan


def show(title: str, text: str) -> None:
    print(f"--- {title} ---\n{text.rstrip()}\n")


def script(ir: Any) -> str:
    """TVMScript, without the commented imports at its top."""
    return "\n".join(line for line in ir.script().splitlines() if not line.startswith("#")).strip()


def show_pass(func: Any, transform: Any) -> None:
    """The function before and after a pass, and the difference."""
    before, after = script(func), script(transform(tvm.IRModule({"main": func}))["main"])
    show("before", before)
    show("after", after)
    show("difference", "\n".join(list(difflib.unified_diff(before.split("\n"), after.split("\n"), lineterm=""))[2:]))


def show_ptx(ptx: str, *patterns: str) -> None:
    """The instructions that match any of the patterns, in program order."""
    show("PTX", "\n".join(each.text for each in find(parse(ptx), *patterns)))


def show_llvm(func: Any, processor: str, *texts: str) -> None:
    """The lines of a function's LLVM IR for an AMD GPU that hold any of the texts."""
    lines = llvm_ir(func, processor).splitlines()
    show(f"LLVM IR for {processor}", "\n".join(line.strip() for line in lines if any(text in line for text in texts)))


def show_tensorize(arch: str, path: str) -> None:
    chosen = plan(Gemm.parse("16x16x16"), parse_arch(arch), TensorPath(path))
    scheduled = generate(chosen)
    show("before", script(plain_matmul(chosen.gemm)))
    show("after", script(scheduled))
    show_ptx(build(scheduled, chosen.target).ptx, "wmma", "ldmatrix", "mma", "fence", "wgmma")
