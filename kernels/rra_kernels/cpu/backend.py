"""Divides a launch among threads, and calls its kernel."""

import ctypes
import struct
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from rra_kernels.cpu import linking
from rra_kernels.cpu.codegen import Kernel, Task, most_lanes
from rra_kernels.cpu.threads import run_on
from rra_kernels.launch import Launch

ELEMENTS_PER_THREAD = 1 << 17  # less is done before a sleeping thread has woken
_LANES_PER_THREAD = 256  # shorter pieces of a row defeat the prefetcher
_ELEMENTS_IN_CACHE = 1 << 20  # up to here, prefetching only costs
_PREFETCHED_LANES = 512
_TRANSPOSED_PANEL = 32  # each lane of a transposed input keeps a cache line of its own busy

_pointer_at = ctypes.c_size_t.from_address
# PyArray_DATA is the field after the object's header, and far quicker to read than `ctypes.data`.
_DATA, _sample = object.__basicsize__, np.zeros(1)
_IS_AS_KNOWN = _pointer_at(id(_sample) + _DATA).value == _sample.ctypes.data


def address(buffer: Any) -> int:
    if type(buffer) is np.ndarray:
        return _pointer_at(id(buffer) + _DATA).value if _IS_AS_KNOWN else buffer.ctypes.data
    return buffer.data_ptr()  # type: ignore[no-any-return]


def object_code(source: str, symbol: str, machine: Any) -> bytes:
    from rra_kernels.cpu import compiler  # Numba is slow to import

    return compiler.object_code(source, symbol, machine)


class Cpu(NamedTuple):
    threads: int

    def _useful_threads(self, launch: Launch) -> int:
        work = launch.steps * max(launch.lanes, 2) * max(len(launch.scan.step), 1)
        return max(min(self.threads, work // ELEMENTS_PER_THREAD), 1)

    def chunks(self, launch: Launch) -> int:
        threads = self._useful_threads(launch)
        # Chunks are read twice, which two threads do not make up for.
        return threads if threads >= 4 and launch.lanes < 2 * _LANES_PER_THREAD else 1

    def _tasks(self, launch: Launch) -> list[Task]:
        pieces = min(self._useful_threads(launch), launch.lanes // _LANES_PER_THREAD) or 1
        edges = [launch.lanes * piece // pieces // 64 * 64 for piece in range(pieces)]
        panel = most_lanes(launch)
        if any(abs(x.lane_stride) > abs(x.row_stride) > 0 for x in launch.inputs.values()):
            panel = min(panel, _TRANSPOSED_PANEL)
        ahead = -(-_PREFETCHED_LANES // min(panel, launch.lanes // pieces))
        ahead *= -1 if launch.scan.reverse else 1
        # Threads stream their outputs too: cached, the lines at their border bounce between cores.
        ahead *= pieces > 1 or launch.steps * launch.lanes > _ELEMENTS_IN_CACHE
        cuts = pairwise([*range(0, launch.steps, launch.chunk_rows), launch.steps])
        return [
            Task(chunk, *steps, *lanes, panel, ahead)
            for chunk, steps in enumerate(cuts)
            for lanes in pairwise([*edges, launch.lanes])
        ]

    def source(self, launch: Launch) -> str:
        return Kernel(launch).source

    def compile(self, launch: Launch) -> Callable[[Sequence[Any]], None]:
        kernel, tasks = Kernel(launch), self._tasks(launch)
        native = linking.load(kernel.source, partial(object_code, kernel.source))
        words = kernel.words(tasks)
        call = native if len(tasks) == 1 else partial(run_on, self.threads, native)
        pack = struct.Struct(f"q{len(launch.buffers)}Q").pack
        return lambda buffers: call(pack(0, *map(address, buffers)) + words)

    def scratch(self, size: int) -> Any:
        return np.empty(size)
