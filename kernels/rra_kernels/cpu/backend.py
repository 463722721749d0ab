"""Divides a launch among threads, and calls its kernel."""

import struct
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from rra_kernels.cpu import linking
from rra_kernels.cpu.addresses import address
from rra_kernels.cpu.codegen import Kernel, Task
from rra_kernels.cpu.schedules import widest_panel
from rra_kernels.cpu.threads import run_on
from rra_kernels.launch import Launch

ELEMENTS_PER_THREAD = 1 << 17  # less is done before a sleeping thread has woken
_LANES_PER_THREAD = 256  # shorter pieces of a row defeat the prefetcher
_ELEMENTS_IN_CACHE = 1 << 20  # up to here, prefetching only costs
_PREFETCHED_LANES = 512
_TRANSPOSED_PANEL = 32  # each lane of a transposed input keeps a cache line of its own busy


def _build(source: str, symbol: str, machine: Any) -> bytes:
    from rra_kernels.cpu import compiler  # Numba is slow to import

    return compiler.object_code(source, symbol, machine)


def load_kernel(source: str) -> linking.Native:
    """Returns the Numba source as a native function, compiling it unless it is in the cache."""
    return linking.load(source, partial(_build, source))


class Cpu(NamedTuple):
    """The `Backend` that runs Numba kernels, on at most `threads` threads."""

    threads: int

    def _useful_threads(self, launch: Launch) -> int:
        work = launch.steps * max(launch.lanes, 2) * max(len(launch.scan.step), 1)
        return max(min(self.threads, work // ELEMENTS_PER_THREAD), 1)

    def chunks(self, launch: Launch) -> int:
        threads = self._useful_threads(launch)
        # Chunks are read twice, which two threads do not make up for.
        return threads if threads >= 4 and launch.lanes < 2 * _LANES_PER_THREAD else 1

    def _tasks(self, launch: Launch) -> list[Task]:
        """Returns a task for each chunk of rows and each thread's share of the lanes."""
        pieces = min(self._useful_threads(launch), launch.lanes // _LANES_PER_THREAD) or 1
        edges = [launch.lanes * piece // pieces // 64 * 64 for piece in range(pieces)]
        panel = widest_panel(launch)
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
        native = load_kernel(kernel.source)
        words = kernel.words(tasks)
        call = native if len(tasks) == 1 else partial(run_on, self.threads, native)
        pack = struct.Struct(f"q{len(launch.buffers)}Q").pack
        return lambda buffers: call(pack(0, *map(address, buffers)) + words)

    def scratch(self, size: int) -> Any:
        return np.empty(size)
