"""Print what a stage did. The examples that open each stage use this."""

import difflib
import textwrap
from math import inf
from typing import Any

import tvm
from tvm import s_tir, tirx

from tltoolkit.compiler.build import as_module, build
from tltoolkit.compiler.generate import generate
from tltoolkit.compiler.kernel import Kernel
from tltoolkit.compiler.observing import intrinsic_names
from tltoolkit.compiler.outline import LONGEST_CALL, outline
from tltoolkit.compiler.rocm import llvm_ir
from tltoolkit.errors import CompileError
from tltoolkit.gemm import Gemm
from tltoolkit.isa.archs import parse_arch
from tltoolkit.isa.instructions import TensorPath
from tltoolkit.ptx import find, parse
from tltoolkit.stages.pipeline import stock_pipeline_for
from tltoolkit.stages.selection import plan

_PROSE_WIDTH = 80


def show(title: str, text: str) -> None:
    print(f"--- {title} ---\n{text.rstrip()}\n")


def show_wrapped(title: str, *sentences: str) -> None:
    show(title, "\n".join(textwrap.fill(each, _PROSE_WIDTH, subsequent_indent="    ") for each in sentences))


def script(ir: Any) -> str:
    """TVMScript, without the commented imports at its top."""
    return "\n".join(line for line in ir.script().splitlines() if not line.startswith("#")).strip()


def show_change(func: Any, transform: Any, context: int = 99, longest_call: int = LONGEST_CALL) -> None:
    """One listing of a function in outline, with the lines that a pass removes and adds, and `context` around them.

    Raises AssertionError if there are none.
    """
    changed = transform(tvm.IRModule({"main": func}))["main"]
    before, after = (outline(script(each), longest_call).split("\n") for each in (func, changed))
    lines = list(difflib.unified_diff(before, after, lineterm="", n=context))[3:]
    if not lines:
        raise AssertionError("the pass does not change this example, so its page is out of date")
    show("difference that the pass makes (shortened)", "\n".join(" ..." if each[0] == "@" else each for each in lines))


def show_ptx(ptx: str, *patterns: str, title: str = "PTX", until: str | None = None) -> None:
    """The instructions that match any of the patterns, in program order, as far as the first that matches `until`."""
    module = parse(ptx)
    last_line = find(module, until)[0].line if until else inf
    show(title, "\n".join(each.text for each in find(module, *patterns) if each.line <= last_line))


def show_cuda(cuda: str, *texts: str, title: str) -> None:
    """The last kernel of a source: all of it, or only the lines that hold any of the texts."""
    lines = cuda[cuda.rindex('extern "C"') :].splitlines()
    show(title, "\n".join([line.strip() for line in lines if any(text in line for text in texts)] if texts else lines))


def show_llvm(func: Any, processor: str, *texts: str) -> None:
    """The lines of a function's LLVM IR for an AMD GPU that hold any of the texts."""
    lines = [line.strip() for line in llvm_ir(func, processor).splitlines() if any(text in line for text in texts)]
    show(f"LLVM IR for {processor} (excerpt)", "\n".join(lines))


def show_findings(title: str, kernel: Kernel, *arguments: Any) -> None:
    """What the executor finds when it runs a kernel on the CPU."""
    findings = [f"{each.rule}: {each.message}" for each in kernel.simulate(*arguments).findings]
    show_wrapped(title, *(findings or ["no finding"]))


def both_builds(func: Any, arch: str) -> dict[str, Kernel]:
    """The function through TVM's own pipeline and through ours, each under the words that say which."""
    return {
        "from TVM alone": build(func, arch, tir_pipeline=stock_pipeline_for(func)),
        "with our passes": build(func, arch),
    }


def stock_kernel(func: Any, arch: str) -> Any:
    """The device function as TVM's own pipeline leaves it, which is what our later passes are given."""
    lowering, _, _ = tirx.get_tir_pipeline(stock_pipeline_for(func))
    with tvm.target.Target({"kind": "cuda", "arch": arch}, host="llvm") as target:
        lowered = lowering(tirx.transform.BindTarget(target)(as_module(func)))
    (kernel,) = (each for each in lowered.functions.values() if each.attrs.get("tirx.is_global_func"))
    return kernel


def show_refusal(func: Any, arch: str) -> None:
    """The error with which TVM's own pipeline refuses a function. Raises AssertionError if it no longer does."""
    try:
        build(func, arch, tir_pipeline=stock_pipeline_for(func))
    except CompileError as refusal:
        show_wrapped("the error from TVM alone", str(refusal).splitlines()[0])
    else:
        raise AssertionError("TVM alone now builds this example, so its page is out of date")


def show_tensorize(arch: str, path: str) -> Kernel:
    """Both halves of the tensor intrinsic that multiplies in a 16x16x16 GEMM. Returns that GEMM's kernel."""
    chosen = plan(Gemm.parse("16x16x16"), parse_arch(arch), TensorPath(path))
    intrinsic = s_tir.TensorIntrin.get(intrinsic_names(chosen)[-1])
    show("before: the loop that the intrinsic describes (shortened)", outline(script(intrinsic.desc)))
    show("after: what tensorize puts in its place (shortened)", outline(script(intrinsic.impl)))
    return build(generate(chosen), chosen.target)
