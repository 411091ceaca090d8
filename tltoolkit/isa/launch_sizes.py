"""The sizes of a grid, a block or a cluster, as people give them."""

import re
from collections.abc import Sequence
from math import prod
from operator import index

from tltoolkit.errors import InputError
from tltoolkit.isa.archs import MAX_BLOCK_THREADS

Dims = tuple[int, int, int]

_MOST_LAYERS = 64


def sizes(text: str, name: str) -> list[int]:
    parts = re.split(r"\s*[xX\u00d7,]\s*", text.strip())
    if not all(re.fullmatch(r"[0-9]{1,20}", each) for each in parts):
        raise InputError(f"{text!r} is not a {name}; write sizes such as 128, 32,4 or 32x4")
    return list(map(int, parts))


def dims(name: str, given: int | Sequence[int]) -> Dims:
    try:
        extents = [index(each) for each in (given if isinstance(given, Sequence) else [given])]
    except TypeError:
        extents = []
    if not 1 <= len(extents) <= 3 or min(extents) < 1:
        raise InputError(f"the {name} must be one to three positive integers, not {given!r}")
    x, y, z = [*extents, 1, 1][:3]
    return x, y, z


def block_dims(given: int | Sequence[int]) -> Dims:
    block = dims("block", given)
    if prod(block) > MAX_BLOCK_THREADS:
        raise InputError(f"a block of {prod(block)} threads is over the limit of {MAX_BLOCK_THREADS}")
    if block[2] > _MOST_LAYERS:
        raise InputError(f"a block can be at most {_MOST_LAYERS} threads deep, not {block[2]}")
    return block
