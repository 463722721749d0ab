"""Runs kernel calls side by side.

Numba's thread pools are either unsafe to call from two threads or unsafe after a fork. Python's
threads are neither, and the kernels release the GIL.
"""

import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

Task = TypeVar("Task")


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """A forked child has none of its parent's threads, so each process gets its own pool."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="rra")


def run_all(function: Callable[[Task], None], tasks: Sequence[Task]) -> None:
    """The caller works too, and takes over any task whose helper is slow to wake."""
    waiting = deque(tasks)

    def work() -> None:
        while True:
            try:
                task = waiting.popleft()
            except IndexError:
                return
            function(task)

    helpers: list[Future[None]] = []
    try:
        for _ in tasks[1:]:
            helpers.append(_pool(os.getpid()).submit(work))
    except RuntimeError:  # no threads to be had, as at the interpreter's exit
        pass
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
