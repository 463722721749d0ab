"""Jobs on a Ray cluster. They and their results travel by Ray, so no disk need be shared."""

import logging
import warnings
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from rra.workers.jobs import RETRIES, Job, Outcomes

_MOST_SUBMITTED = 5000


def _call(work: Callable[[], Any]) -> Any:
    return work()


def on_ray(
    jobs: Sequence[Job], address: str, count: int | None, gpus: float, modules: Sequence[Path]
) -> Outcomes:
    if not jobs:
        return
    try:
        import ray
    except ModuleNotFoundError:
        raise ValueError('running on Ray needs `pip install "rra[ray]"`') from None

    connected = ray.is_initialized()  # by the user, whose connection then stays
    if not connected:
        shipped = {"py_modules": list(map(str, modules))} if modules else None
        ray.init(address, runtime_env=shipped, logging_level=logging.WARNING)
    waiting, running = deque(enumerate(jobs)), dict[Any, int]()
    try:
        if any(x.device.startswith("cuda") for x in jobs) and "GPU" not in ray.cluster_resources():
            warnings.warn(f"waiting for a GPU: the Ray cluster at {address} has none", stacklevel=1)
        # A worker that has used a GPU stays bound to it, so each GPU job gets a new worker.
        remote = [ray.remote(num_cpus=1, max_retries=RETRIES, max_calls=x)(_call) for x in (0, 1)]
        while waiting or running:
            while waiting and len(running) < (count or _MOST_SUBMITTED):
                index, job = waiting.popleft()
                on_gpu = job.device.startswith("cuda")
                running[remote[on_gpu].options(num_gpus=gpus * on_gpu).remote(job.work)] = index
            (done,), _ = ray.wait(list(running))
            try:
                outcome = ray.get(done)
            except ray.exceptions.RayError as error:
                outcome = getattr(error, "cause", None) or error
            yield running.pop(done), outcome
    finally:
        for each in running:
            ray.cancel(each, force=True)
        if not connected:
            ray.shutdown()
