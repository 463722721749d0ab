"""Divides a launch among threads, and calls its kernel."""

import ctypes
import struct
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from rra_kernels.cpu import cache
from rra_kernels.cpu.codegen import Kernel, Task, vector_width
from rra_kernels.cpu.threads import run_all
from rra_kernels.launch import Launch

_ELEMENTS_PER_THREAD = 1 << 18  # less is done before a sleeping thread has woken
_LANES_PER_THREAD = 256  # shorter pieces of a row defeat the prefetcher
_STRIDED_STRETCH = 32  # so that a transposed input's cache lines are used up while they are here

_pointer_at = ctypes.c_size_t.from_address


def _address(buffer: Any) -> int:
    if type(buffer) is np.ndarray:
        # PyArray_DATA, the field after the object's header. `ctypes.data` costs a small kernel's time.
        return _pointer_at(id(buffer) + object.__basicsize__).value
    return buffer.data_ptr()  # type: ignore[no-any-return]


class Cpu(NamedTuple):
    threads: int

    def _useful_threads(self, launch: Launch) -> int:
        work = launch.steps * max(launch.lanes, 2) * max(len(launch.scan.step), 1)
        return max(min(self.threads, work // _ELEMENTS_PER_THREAD), 1)

    def chunks(self, launch: Launch) -> int:
        threads = self._useful_threads(launch)
        return threads if launch.lanes < 2 * _LANES_PER_THREAD else 1

    def _tasks(self, launch: Launch) -> list[Task]:
        pieces = min(self._useful_threads(launch), launch.lanes // _LANES_PER_THREAD) or 1
        edges = [launch.lanes * piece // pieces // 64 * 64 for piece in range(pieces)]
        if launch.lanes <= vector_width(launch):
            stretch = launch.steps
        else:
            stretch = 1 if all(x.dense for x in launch.inputs.values()) else _STRIDED_STRETCH
        cuts = pairwise([*range(0, launch.steps, launch.chunk_rows), launch.steps])
        return [
            Task(launch.rows, launch.lanes, chunk, *steps, *lanes, stretch)
            for chunk, steps in enumerate(cuts)
            for lanes in pairwise([*edges, launch.lanes])
        ]

    def source(self, launch: Launch) -> str:
        return Kernel(launch).source

    def compile(self, launch: Launch) -> Callable[[Sequence[Any]], None]:
        kernel = Kernel(launch)
        native = cache.load(kernel.source)
        constants = np.array(kernel.constants, np.float64).tobytes()
        strides = [stride for layout in launch.inputs.values() for stride in layout[2:]]
        tasks = [np.array([*task, *strides], np.int64).tobytes() for task in self._tasks(launch)]
        count = len(launch.inputs) + len(launch.scan.outputs) + launch.has_start
        pack = struct.Struct(f"{count}Q").pack

        def run(buffers: Sequence[Any]) -> None:
            native(tasks[0], pack(*map(_address, buffers)), constants)

        def run_threaded(buffers: Sequence[Any]) -> None:
            # Each thread holds the buffers: they outlive it even if the caller is interrupted.
            run_all(lambda task: native(task, pack(*map(_address, buffers)), constants), tasks)

        return run if len(tasks) == 1 else run_threaded

    def scratch(self, size: int) -> Any:
        return np.empty(size)
