"""A cubin to SASS."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass

from tltoolkit.errors import UndecidedError
from tltoolkit.toolchain.wheels import find_in_wheel

_INSTRUCTION = re.compile(r"\s*/\*[0-9a-f]{4,}\*/\s+((?:@\S+\s+)?([A-Z][\w.]*)[^;]*;)")
_SOURCE = re.compile(r'\s*//## File "([^"]*)", line (\d+)')
_OWN_PTX = ".nv_debug_ptx_txt"
_NEW_FUNCTION = re.compile(r"\s*\.type\s.*@function")


@dataclass(frozen=True)
class SassInstruction:
    line: int
    opcode: str
    text: str

    @property
    def mnemonic(self) -> str:
        return self.opcode.partition(".")[0]


def disassemblers_on_path() -> list[str]:
    """Every nvdisasm on PATH. An older one reads what the wheel's refuses."""
    found = (shutil.which("nvdisasm", path=folder) for folder in os.get_exec_path() if folder)
    return list(dict.fromkeys(filter(None, found)))


def disassemble(cubin: bytes, options: Sequence[str] = ()) -> str:
    """The SASS listing. Raises UndecidedError, with the reason, if no nvdisasm here reads this cubin."""
    tools, refusals = disassemblers_on_path(), []
    try:
        tools.insert(0, str(find_in_wheel("cu13/bin/nvdisasm", "nvdisasm")))
    except UndecidedError as missing:
        refusals.append(str(missing))
    with tempfile.NamedTemporaryFile(prefix="tltoolkit-", suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        for tool in tools:
            command = [tool, "--print-code", *options, file.name]
            done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
            if done.returncode == 0:
                return done.stdout
            refusals.append(" ".join(done.stderr.replace(file.name, "kernel.cubin").split()))
    raise UndecidedError(f"{refusals[0]}; an older nvdisasm on PATH would be used")


def read_sass(listing: str) -> list[SassInstruction]:
    """The instructions of a listing, without its labels, directives and comments."""
    matches = ((number, _INSTRUCTION.match(line)) for number, line in enumerate(listing.split("\n"), 1))
    return [SassInstruction(number, match[2], " ".join(match[1].split())) for number, match in matches if match]


def ptx_lines(listing: str) -> dict[int, int]:
    """In a listing made with `--print-line-info-ptx`: the line of PTX of each instruction that has one, by its line.

    nvdisasm names a line where it changes. It names none for the subroutines that ptxas adds, such as the slow path of
    a division, nor for the padding after a function, which starts with a branch to itself. Neither inherits one here.
    """
    found, source, previous = {}, 0, ""
    for number, line in enumerate(listing.split("\n"), 1):
        if named := _SOURCE.match(line):
            source = int(named[2]) if named[1] == _OWN_PTX else 0
            continue
        instruction = _INSTRUCTION.match(line)
        is_padding = instruction and instruction[1].rstrip("; ") == f"BRA `({previous.rstrip(':')})"
        if is_padding or _NEW_FUNCTION.match(line):
            source = 0
        elif instruction and source:
            found[number] = source
        previous = line
    return found
