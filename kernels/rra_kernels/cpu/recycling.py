"""A memory pool, from which large outputs reuse the memory of those that have been dropped.

The system takes a large block back when it is freed, and clears each page of the next one. That
costs up to three times as much as the kernel that fills it.
"""

import contextlib
import math
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

FEWEST_ELEMENTS = 1 << 18
MOST_IDLE_BYTES = 1 << 28
_ALIGNMENT = 64

# No lock: a finaliser can run at any moment, in a thread that holds it. Each dict call is atomic.
_idle: dict[int, NDArray[np.uint8]] = {}


def _release(block: NDArray[np.uint8]) -> None:
    if block.nbytes <= MOST_IDLE_BYTES:
        _idle[id(block)] = block
    kept = 0
    for key, each in reversed(_idle.copy().items()):
        kept += each.nbytes
        if kept > MOST_IDLE_BYTES:
            _idle.pop(key, None)


def _acquire(size: int) -> NDArray[np.uint8]:
    for key, block in reversed(_idle.copy().items()):
        if block.nbytes == size:
            with contextlib.suppress(KeyError):
                return _idle.pop(key)
    return np.empty(size, np.uint8)


def empty(shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
    """Returns an uninitialised array from the pool, aligned to a cache line."""
    count = math.prod(shape)
    block = _acquire(count * np.dtype(dtype).itemsize + _ALIGNMENT)
    # Through a memoryview, so that every view of the result keeps `array` alive, not just `block`.
    array = np.frombuffer(block.data, dtype, count, -block.ctypes.data % _ALIGNMENT)
    weakref.finalize(array, _release, block).atexit = False
    return array.reshape(shape)
