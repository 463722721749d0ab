"""Finds where an array's data begins. No other file relies on how CPython lays out an array."""

import ctypes
from typing import Any

import numpy as np

_pointer_at = ctypes.c_size_t.from_address
# PyArray_DATA is the field after the object's header, and far quicker to read than `ctypes.data`.
_DATA_OFFSET, _sample = object.__basicsize__, np.zeros(1)
_IS_READABLE = _pointer_at(id(_sample) + _DATA_OFFSET).value == _sample.ctypes.data


def address(buffer: Any) -> int:
    """Returns the address of the first element of a NumPy array or a CPU tensor."""
    if type(buffer) is np.ndarray:
        return _pointer_at(id(buffer) + _DATA_OFFSET).value if _IS_READABLE else buffer.ctypes.data
    return buffer.data_ptr()  # type: ignore[no-any-return]
