"""Large outputs, in memory that earlier outputs have given up.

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


def _give_up(block: NDArray[np.uint8]) -> None:
    if block.nbytes <= MOST_IDLE_BYTES:
        _idle[id(block)] = block
    kept = 0
    for key, each in reversed(_idle.copy().items()):
        kept += each.nbytes
        if kept > MOST_IDLE_BYTES:
            _idle.pop(key, None)


def _take(size: int) -> NDArray[np.uint8]:
    for key, block in reversed(_idle.copy().items()):
        if block.nbytes == size:
            with contextlib.suppress(KeyError):
                return _idle.pop(key)
    return np.empty(size, np.uint8)


def empty(shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
    """As `np.empty`, on a cache line's edge."""
    count = math.prod(shape)
    block = _take(count * np.dtype(dtype).itemsize + _ALIGNMENT)
    # Through a memoryview, so that every view of the result keeps `lease` alive, not just `block`.
    lease = np.frombuffer(block.data, dtype, count, -block.ctypes.data % _ALIGNMENT)
    weakref.finalize(lease, _give_up, block).atexit = False
    return lease.reshape(shape)
