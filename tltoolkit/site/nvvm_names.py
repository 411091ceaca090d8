"""The NVVM intrinsic behind a `wmma` instruction, proved by compiling a call to it with the LLVM in TVM's wheel."""

import json
import tempfile
from pathlib import Path

import tvm

from tltoolkit import ptx
from tltoolkit.errors import ToolkitError
from tltoolkit.ptx.model import Instruction
from tltoolkit.ptx.operands import split

_REGISTER_TYPES = {"f16": "<2 x half>", "f32": "float"}
_ADDRESS_SPACES = {"global": 1, "shared": 3}


def _registers(vector: str, dtype: str) -> list[str]:
    return [_REGISTER_TYPES.get(dtype, "i32")] * len(split(vector.strip("{}")))


def _candidate(instruction: Instruction) -> tuple[str, list[str], list[str]]:
    """The name that LLVM's scheme would give it, and the types of its results and of its parameters."""
    operands = split(instruction.operands)
    match instruction.modifiers:
        case [("load" | "store") as step, matrix, "sync", "aligned", layout, shape, space, dtype]:
            name = f"llvm.nvvm.wmma.{shape}.{step}.{matrix}.{layout}.stride.{dtype}"
            pointer = f"ptr addrspace({_ADDRESS_SPACES[space]})"
            if step == "load":
                return name, _registers(operands[0], dtype), [pointer, "i32"]
            return name, [], [pointer, *_registers(operands[1], dtype), "i32"]
        case ["mma", "sync", "aligned", a_layout, b_layout, shape, d_type, *inputs, c_type]:
            # For f16 inputs, PTX and LLVM both name only the types of the sums.
            a_type, suffix = (inputs[0], inputs[0]) if inputs else ("f16", f"{d_type}.{c_type}")
            d, a, b, c = map(_registers, operands, (d_type, a_type, a_type, c_type))
            return f"llvm.nvvm.wmma.{shape}.mma.{a_layout}.{b_layout}.{suffix}", d, [*a, *b, *c]
    raise ToolkitError(f"no NVVM name is known for {instruction.opcode}")


def compiled_by_llvm(name: str, results: list[str], parameters: list[str], target: str) -> list[str]:
    """The `wmma` opcodes in a function that calls `name`. A name that LLVM does not know stays a call, and has none."""
    result = "{" + ", ".join(results) + "}" if len(results) > 1 else results[0] if results else "void"
    arguments = ", ".join(f"{each} %p{index}" for index, each in enumerate(parameters))
    call = f"call {result} @{name}({arguments})"
    body = f"%result = {call}\nret {result} %result" if results else f"{call}\nret void"
    options = json.dumps({"kind": "llvm", "mtriple": "nvptx64-nvidia-cuda", "mcpu": target}).replace('"', r"\22")
    with tempfile.TemporaryDirectory(prefix="tltoolkit-") as folder:
        file = Path(folder, "call.ll")
        file.write_text(
            f'target triple = "nvptx64-nvidia-cuda"\n'
            f"declare {result} @{name}({', '.join(parameters)})\n"
            f"define {result} @caller({arguments}) {{\n{body}\n}}\n"
            f'!llvm.module.flags = !{{!0}}\n!0 = !{{i32 2, !"tvm_target", !"{options}"}}\n'
        )
        assembly = tvm.runtime.load_module(str(file)).inspect_source("asm")
    return [each.opcode for each in ptx.parse(str(assembly)).instructions() if each.mnemonic == "wmma"]


def nvvm_name(instruction: Instruction, target: str) -> str:
    name, results, parameters = _candidate(instruction)
    if (found := compiled_by_llvm(name, results, parameters, target)) != [instruction.opcode]:
        raise ToolkitError(f"expected LLVM to compile {name} to {instruction.opcode}, found {found or 'no wmma'}")
    return name
