"""The element types as NumPy holds them. Apart from `dtypes`, because reading PTX does without NumPy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def numpy_dtype(name: str) -> np.dtype[Any]:
    """The type of NumPy's, or of ml_dtypes, with this name."""
    if hasattr(np, name):
        return np.dtype(name)
    import ml_dtypes  # here, because under `emulate` the executor runs where there is only NumPy

    return np.dtype(getattr(ml_dtypes, name, name))


def byte_bounds(array: Array) -> tuple[int, int]:
    """The host's address of its lowest byte, and the one after its highest. NumPy 1 and 2 keep theirs apart."""
    first = array.ctypes.data
    spans = [stride * (extent - 1) for stride, extent in zip(array.strides, array.shape, strict=True)]
    if not array.size:
        return first, first
    return first + sum(min(each, 0) for each in spans), first + sum(max(each, 0) for each in spans) + array.itemsize
