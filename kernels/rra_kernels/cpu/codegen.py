"""Writes a launch's Numba source: a loop in which each thread takes tasks until none is left.

A kernel takes one array of 64-bit words: a counter of the tasks taken, the buffers' addresses, and
then `Kernel.words`. Whatever the buffers' types, it computes in float64.
"""

from typing import NamedTuple

import numpy as np

from rra_kernels.cpu import schedules
from rra_kernels.cpu.rows import RowWriter
from rra_kernels.launch import Launch


class Task(NamedTuple):
    """The steps and lanes that a thread takes at a time. Each field is a variable in the kernel."""

    chunk: int
    begin: int
    end: int
    first_lane: int
    end_lane: int
    panel: int
    """How many lanes go through the rows together."""
    prefetch_rows: int
    """How many rows ahead to prefetch, or 0 to use neither prefetches nor non-temporal stores."""


class Kernel:
    """The source of a launch, and the arguments that do not change from call to call."""

    def __init__(self, launch: Launch) -> None:
        out = RowWriter(launch, schedules.vector_width(launch))
        self._sizes = {"rows": launch.rows, "lanes": launch.lanes}
        for name, layout in launch.inputs.items():
            axes = ("row",) if layout.dense else ("row", "lane", "component")
            self._sizes |= {f"{name}_{x}": getattr(layout, f"{x}_stride") for x in axes}
        with out.block("def kernel(words)"), out.block("for _ in range(tasks)"):
            out.line("task = fetch_and_increment(words)")
            with out.block("if task >= tasks"):
                out.line("break")
            for index, name in enumerate(Task._fields):
                out.line(f"{name} = words[table + task * {len(Task._fields)} + {index}]")
            schedules.write_loops(out)
        integers = [*launch.buffers, *self._sizes, "tasks"]
        head = [f"{name} = words[{index}]" for index, name in enumerate(integers, 1)]
        for index in range(len(out.constants)):
            head.append(f"c{index} = splat(as_float(words[{len(head) + 1}]), {out.width})")
        head.append(f"table = {len(head) + 1}")
        out.lines[1:1] = ["    " + line for line in head]
        self.source, self._constants = "\n".join(out.lines) + "\n", out.constants

    def words(self, tasks: list[Task]) -> bytes:
        """Returns the words that follow the addresses: sizes, constants and the table of tasks."""
        parts = [*self._sizes.values(), len(tasks)], self._constants, tasks
        return b"".join(np.array(x, t).tobytes() for x, t in zip(parts, "qdq", strict=True))
