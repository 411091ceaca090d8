"""Inputs from PTX, with the machine code and the launch that may lie beside it."""

import contextlib
import json
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from tltoolkit import ptx
from tltoolkit.errors import InputError
from tltoolkit.files import read_bytes
from tltoolkit.inputs.model import Input, Origin, Part

if TYPE_CHECKING:
    from tltoolkit.toolchain.cubin import Cubin


class NoDeviceCodeError(InputError):
    """The file was read, and there is no device code in it."""


def from_ptx(text: str, name: str, origin: Origin = Origin.PTX, machine_code: bytes = b"") -> Input:
    """`machine_code` is the cubin that was assembled from this text."""
    modules = ptx.parse_modules(text, name if origin is Origin.PTX else f"{name}, its PTX")
    if not any(module.functions for module in modules):
        if origin is not Origin.PTX:
            raise NoDeviceCodeError(f"{name} compiles to no kernel; instantiate its templates, or check -D and --arch")
        raise ptx.PtxSyntaxError(
            name, text.rstrip().count("\n") + 1, "the file ends before any function; is it cut off?"
        )
    cubin = _read_cubin(machine_code, name) if machine_code else None
    return Input(name, origin, tuple(Part(each, cubin) for each in modules), (text,))


def with_neighbours(user_input: Input, path: Path) -> Input:
    """Add what Triton's cache and our result folders keep beside a kernel. Faults in that are ignored."""
    with contextlib.suppress(InputError, OSError):
        if user_input.origin is Origin.PTX and (file := path.with_suffix(".cubin")).is_file():
            user_input = _with_machine_code(user_input, _read_cubin(read_bytes(file), str(file)))
    for record in (path.with_suffix(".json"), path.with_name("launch.json")):
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
            data = json.loads(read_bytes(record)) if record.is_file() else {}
            if "launches" in data:
                sizes = {each["kernel"]: each["shared_bytes"] for each in data["launches"]}
                blocks = {each["kernel"]: tuple(each["block"]) for each in data["launches"]}
            else:
                sizes, blocks = {data["name"]: data["shared"]}, {}
            if all(isinstance(size, int) and size >= 0 for size in chain(sizes.values(), *blocks.values())):
                return replace(user_input, dynamic_shared_bytes=sizes, blocks=blocks)
    return user_input


def _read_cubin(data: bytes, name: str) -> "Cubin":
    from tltoolkit.toolchain.cubin import read_cubin  # plain PTX does not wait for it

    return read_cubin(data, name)


def _with_machine_code(user_input: Input, cubin: "Cubin") -> Input:
    """Only if it is a build of this PTX: it carries the same code, or else has no other target or kernel."""
    from tltoolkit.inputs.same_code import Kinship, fingerprints, kinship

    sources = [each for each in user_input.modules if kinship(each.target, cubin) is Kinship.SOURCE]
    if not cubin.kernels.keys() <= {kernel.name for module in sources for kernel in module.kernels}:
        return user_input
    if cubin.ptx and not fingerprints("\n".join(cubin.ptx)) <= fingerprints("\n".join(user_input.texts)):
        return user_input
    paired = set(map(id, sources))
    return replace(
        user_input, parts=tuple(Part(each, cubin if id(each) in paired else None) for each in user_input.modules)
    )
