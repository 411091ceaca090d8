"""A function's host code as plain data, which needs no TVM: what it checks, computes, allocates and launches."""

from typing import Any, NamedTuple

ELEMENT_FIELD = 17
"""The field by which TVM's host code reads one number of a shape, or one stride."""
Node = tuple[Any, ...]
"""An operation's name, then its operands. `compiler/host_recording.py` makes them, and `host_running.py` runs them."""


class Parameter(NamedTuple):
    name: str
    dtype: str
    """NumPy's name for it, or that of ml_dtypes."""
    is_buffer: bool


class HostProgram(NamedTuple):
    name: str
    parameters: tuple[Parameter, ...]
    body: Node
    blocks: tuple[tuple[str, tuple[int, ...]], ...]
    """Each kernel whose block does not depend on the arguments, with that block."""
