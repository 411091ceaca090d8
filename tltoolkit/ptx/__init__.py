"""Read PTX, count what it uses and match instructions. Nothing here needs TVM or a CUDA tool."""

from tltoolkit.ptx.census import census
from tltoolkit.ptx.expectations import find
from tltoolkit.ptx.model import Function, Instruction, Module
from tltoolkit.ptx.parser import PtxSyntaxError, parse, parse_modules

__all__ = ["Function", "Instruction", "Module", "PtxSyntaxError", "census", "find", "parse", "parse_modules"]
