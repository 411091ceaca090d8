"""The table of a trace: each function, its instruction, or why it has none."""

import re
from typing import Any

import tvm
from tvm import tirx

from tltoolkit import ptx
from tltoolkit.isa.archs import parse_arch
from tltoolkit.isa.instructions import TensorPath
from tltoolkit.stages.tensorize_matmuls import INSTRUCTION, Wishes, main_plan, variants_or_reason
from tltoolkit.tir.recorder import PassRun
from tltoolkit.tir.tensor_cores import multiplies
from tltoolkit.tracing.record import FunctionRow

REMOVED = "its multiplies were removed on the way down"


def tabulate(mod: tvm.IRModule, target: str, history: list[PassRun]) -> list[FunctionRow]:
    """By what the IR says. `history` has the passes that made the module."""
    kernels = {str(symbol.name_hint): func for symbol, func in mod.functions_items() if isinstance(func, tirx.PrimFunc)}
    return [_row(name, kernels[name], target, history) for name in sorted(kernels)]


def _row(name: str, func: Any, target: str, history: list[PassRun]) -> FunctionRow:
    if opcodes := multiplies(func):
        return FunctionRow(name, str(func.attrs.get(INSTRUCTION, opcodes[0])))
    plain = _before_scheduling(name, func, history)
    found = variants_or_reason(plain, Wishes(parse_arch(target)))
    if isinstance(found, str):
        return FunctionRow(name, reason=found)
    opcode, when = main_plan(found).opcode, "" if plain is func else ", if it ran before this function was scheduled"
    return FunctionRow(name, reason=f"TensorizeMatmuls would put it on {opcode}{when}", would_use=opcode)


def _before_scheduling(name: str, func: Any, history: list[PassRun]) -> Any:
    """That dlight has scheduled a function is not why it is no matmul."""
    versions = [func, *(each.before[name] for each in reversed(history) if name in each.before)]
    return next((each for each in versions if not each.attrs.get("tirx.is_scheduled")), func)


def confirmed(rows: list[FunctionRow], mod: tvm.IRModule, compiled: ptx.Module) -> list[FunctionRow]:
    """Corrected by the PTX: lowering may make multiplies, and a compiler may remove them."""
    multiplying = set(map(id, ptx.find(compiled, *(each.opcode for each in TensorPath))))
    symbols = {row.name: str(mod[row.name].attrs.get("global_symbol", row.name)) for row in rows}

    def checked(row: FunctionRow) -> FunctionRow:
        if [*symbols.values()].count(symbol := symbols[row.name]) > 1:  # as TE calls each function main
            return row
        kernels = [each for each in compiled.kernels if re.fullmatch(rf"{re.escape(symbol)}_kernel(_\d+)?", each.name)]
        opcodes = [each.opcode for kernel in kernels for each in kernel.instructions if id(each) in multiplying]
        if opcodes:
            return FunctionRow(row.name, row.instruction if row.instruction in opcodes else opcodes[0])
        return FunctionRow(row.name, reason=REMOVED) if kernels and row.instruction else row

    return list(map(checked, rows))
