"""See what a warp's registers hold at chosen instructions, by running the kernel on the executor.

The PTX gets one more parameter, and after each such instruction a store of every register that it names.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tltoolkit.errors import ToolkitError
from tltoolkit.inspection.simulating import simulate
from tltoolkit.isa.archs import WARP_THREADS
from tltoolkit.isa.arrays import Array
from tltoolkit.ptx import Instruction, find, parse

_OPERAND = re.compile(r"\{[^}]*\}|\[[^]]*\]")
_REGISTER = re.compile(r"%\w+")
_ROW_BYTES = 4 * WARP_THREADS
_LANES_ADDRESS = """
.reg .b64 %spy;
.reg .b32 %spy_lane;
ld.param.u64 %spy, [spy];
mov.u32 %spy_lane, %laneid;
mad.wide.u32 %spy, %spy_lane, 4, %spy;
"""


@dataclass(frozen=True)
class Snapshot:
    """The registers of one instruction, right after it ran."""

    instruction: Instruction
    operands: list[dict[str, Array]]
    """For each operand, each of its registers with the 32 bits that every lane holds there."""

    def values(self, operand: int, lane: int, dtype: str) -> list[tuple[str, Array]]:
        """Each register of an operand, with one lane's bits read as one or more values of `dtype`."""
        return [(name, bits[lane : lane + 1].view(dtype)) for name, bits in self.operands[operand].items()]


def watch(ptx: str, arguments: Sequence[Array], *patterns: str) -> list[Snapshot]:
    """Run a kernel of one warp and no branches, and take a snapshot at each instruction that matches a pattern."""
    module, lines = parse(ptx), ptx.split("\n")
    (kernel,) = module.kernels
    lines[kernel.parameters[-1].line - 1] += ", .param .u64 spy"
    lines[kernel.instructions[0].line - 1] += _LANES_ADDRESS

    watched = [(each, _registers_by_operand(each)) for each in find(module, *patterns)]
    stores = [(each, name) for each, operands in watched for names in operands for name in names]
    for row, (instruction, name) in enumerate(stores):
        lines[instruction.line - 1] += f"\nst.b32 [%spy+{row * _ROW_BYTES}], {name};"

    seen = np.zeros((len(stores), WARP_THREADS), np.uint32)
    run = simulate("\n".join(lines), [*arguments, seen], grid=1, block=WARP_THREADS)
    if run.findings:
        raise ToolkitError(f"the watched kernel has a finding: {run.findings[0]}")
    rows = iter(run.buffers[len(arguments)])
    return [Snapshot(each, [{name: next(rows) for name in names} for names in operands]) for each, operands in watched]


def _registers_by_operand(instruction: Instruction) -> list[list[str]]:
    return [_REGISTER.findall(operand) for operand in _OPERAND.findall(instruction.operands)]
