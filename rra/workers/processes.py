"""Runs jobs in local processes. Unlike multiprocessing, loky needs no `__main__` guard."""

import contextlib
import os
import signal
import threading
import time
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from rra.workers.jobs import RETRIES, Job, Outcomes

_IDLE_SECONDS, _SECONDS_TO_SAVE = 300, 20
_VARIABLES = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# With psutil installed, loky would mistake the import of torch, or a replay buffer, for a leak.
_VARIABLES["LOKY_MAX_MEMORY_LEAK_SIZE"] = "1e18"
_VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"


def _init_worker(parent: int) -> None:
    """Leaves Ctrl-C to the parent, and makes the worker stop if the parent dies."""

    def watch() -> None:
        while True:
            time.sleep(1)
            if os.getppid() != parent:
                os.kill(os.getpid(), signal.SIGTERM)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


class _Process:
    """One worker, as a pool of its own, since a pool that loses a process fails all its jobs."""

    def __init__(self, gpu: str | None) -> None:
        from loky import ProcessPoolExecutor

        self.gpu = gpu
        self._pool = ProcessPoolExecutor(
            1,
            timeout=_IDLE_SECONDS,
            initializer=_init_worker,
            initargs=(os.getpid(),),
            env=_VARIABLES | ({_VISIBLE_GPUS: gpu} if gpu else {}),
        )

    def start(self, job: Job) -> "Future[Any]":
        self._id = self._pool.submit(os.getpid)
        future: Future[Any] = self._pool.submit(job.work)
        return future

    def ask_to_stop(self) -> bool:
        """Sends SIGTERM, so that a running job can save. Returns whether the job had started."""
        if begun := self._id.done() and not self._id.exception():
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._id.result(), signal.SIGTERM)
        return begun

    def end(self) -> None:
        self._pool.shutdown(kill_workers=True)


_idle_processes: list[_Process] = []


def _gpu_for(job: Job, running: Iterable[tuple[int, _Process]]) -> str | None:
    """Returns the least busy GPU if the job's device is "cuda" with no index, or else None."""
    if job.device != "cuda":
        return None
    import torch

    count, busy = torch.cuda.device_count(), Counter(process.gpu for _, process in running)
    gpus = (
        os.environ[_VISIBLE_GPUS].split(",")
        if _VISIBLE_GPUS in os.environ
        else map(str, range(count))
    )
    return min(list(gpus)[:count], key=busy.__getitem__, default=None)


def _take(idle: list[_Process], gpu: str | None) -> _Process:
    for process in (x for x in reversed(idle) if x.gpu == gpu):
        idle.remove(process)
        return process
    return _Process(gpu)


def in_processes(jobs: Sequence[Job], count: int | None, reuse: bool) -> Outcomes:
    from loky import BrokenProcessPool, cpu_count

    waiting, losses, count = deque(range(len(jobs))), Counter[int](), count or cpu_count()
    running: dict[Future[Any], tuple[int, _Process]] = {}
    idle = _idle_processes if reuse else []
    try:
        while waiting or running:
            while waiting and len(running) < count:
                process = _take(idle, _gpu_for(jobs[waiting[0]], running.values()))
                with contextlib.suppress(BrokenProcessPool):  # it was lost while idle
                    running[process.start(jobs[waiting[0]])] = waiting[0], process
                    waiting.popleft()
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                (index, process), error = running.pop(future), future.exception()
                if not isinstance(error, BrokenProcessPool | KeyboardInterrupt):
                    idle.append(process)
                    yield index, error or future.result()
                    continue
                process.end()
                losses[index] += 1
                if losses[index] <= RETRIES:
                    waiting.appendleft(index)
                else:
                    yield (
                        index,
                        RuntimeError(f"its process was lost {losses[index]} times: {error}"),
                    )
    finally:
        _stop(running, [] if reuse else idle)


def _stop(running: dict["Future[Any]", tuple[int, _Process]], idle: list[_Process]) -> None:
    busy = [process for _, process in running.values()]
    try:
        asked = [future for future, (_, process) in running.items() if process.ask_to_stop()]
        wait(asked, _SECONDS_TO_SAVE)
    finally:
        for process in (*busy, *idle):
            process.end()
