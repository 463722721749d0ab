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


def _leave_threads() -> None:
    """In a forked child, OpenMP would wait for ever for its parent's threads: in torch too."""
    global _forked
    _forked = True
    torch.set_num_threads(1)


_forked = False
if sys.platform == "linux":
    os.register_at_fork(after_in_child=_leave_threads)
    if _is_forked():
        _leave_threads()


@cache
def _openmp() -> Any:
    if sys.platform != "linux":
        return None
    try:
        parallel = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    except (OSError, AttributeError):
        return None
    parallel.argtypes = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_uint, ctypes.c_uint
    return parallel


@cache
def _team_functions() -> tuple[int, ...]:
    library = ctypes.CDLL(torch._C.__file__)
    functions = library.omp_get_thread_num, library.omp_get_num_threads, library.GOMP_barrier
    return tuple(ctypes.cast(each, ctypes.c_void_p).value or 0 for each in functions)


def team() -> tuple[int, ...] | None:
    """The addresses of OpenMP's functions for a thread's number, their count, and a barrier."""
    return _team_functions() if not _forked and _openmp() else None


def run_on(threads: int, kernel: Any, arguments: bytes) -> None:
    """Each thread calls the kernel, which must be able to do it all with one."""
    parallel = None if _forked else _openmp()
    if parallel is None:
        kernel(arguments)
    else:
        parallel(kernel, arguments, threads, 0)
