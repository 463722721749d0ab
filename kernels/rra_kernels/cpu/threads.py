"""Runs a kernel on torch's own OpenMP threads.

They are awake when a training loop calls us, so a second pool would only fight them for the cores.
Python's threads take longer to wake than most kernels run, and Numba's pools are unsafe either to
call from two threads or after a fork.
"""

import ctypes
import os
import sys
from functools import cache
from pathlib import Path
from typing import Any

import torch

_FORKED_WITHOUT_EXEC = 0x40  # in the flags of /proc/self/stat


def _is_forked() -> bool:
    try:
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
    except OSError:
        return False
    return bool(flags & _FORKED_WITHOUT_EXEC)


def _use_one_thread() -> None:
    """Keeps a forked child, and its torch, from waiting for ever for its parent's threads."""
    global _forked
    _forked = True
    torch.set_num_threads(1)


_forked = False
if sys.platform == "linux":
    os.register_at_fork(after_in_child=_use_one_thread)
    if _is_forked():
        _use_one_thread()


@cache
def _openmp() -> Any:
    """Returns `GOMP_parallel` from the OpenMP library that torch has loaded, or None."""
    if sys.platform != "linux":
        return None
    try:
        parallel = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    except (OSError, AttributeError):
        return None
    parallel.argtypes = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_uint, ctypes.c_uint
    return parallel


@cache
def _function_addresses() -> tuple[int, ...]:
    library = ctypes.CDLL(torch._C.__file__)
    functions = library.omp_get_thread_num, library.omp_get_num_threads, library.GOMP_barrier
    return tuple(ctypes.cast(each, ctypes.c_void_p).value or 0 for each in functions)


def openmp_functions() -> tuple[int, ...] | None:
    """Returns the addresses of omp_get_thread_num, omp_get_num_threads and a barrier, if usable."""
    return _function_addresses() if not _forked and _openmp() else None


def run_on(threads: int, kernel: Any, arguments: bytes) -> None:
    """Calls the kernel on each of `threads` threads, or on just one where OpenMP is not usable."""
    parallel = None if _forked else _openmp()
    if parallel is None:
        kernel(arguments)
    else:
        parallel(kernel, arguments, threads, 0)
