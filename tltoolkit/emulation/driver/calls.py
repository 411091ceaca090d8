"""The table of CUDA's functions, as far as frameworks use them. `cuda.h` gives their arguments."""

import itertools
from collections.abc import Callable
from typing import Any

CALLS: dict[str, Callable[..., None]] = {}
"""Each takes all the words that may be arguments. Those of 32 bits have junk above."""

HANDLES = itertools.count(1)


def serves(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    def register(function: Callable[..., None]) -> Callable[..., None]:
        CALLS.update(dict.fromkeys(names, function))
        return function

    return register


def low(word: int) -> int:
    return word & 0xFFFFFFFF


def read(kind: Any, address: int, count: int) -> list[int]:
    return list((kind * count).from_address(address)) if count else []


def put(kind: Any, address: int, value: object) -> None:
    kind.from_address(address).value = value
