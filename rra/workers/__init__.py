"""Runs independent jobs, in local processes or on a Ray cluster."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rra.settings.checks import whole_number
from rra.workers.cluster import on_ray
from rra.workers.jobs import Job, Outcomes
from rra.workers.processes import in_processes

__all__ = ["Job", "Outcomes", "Workers"]


@dataclass(frozen=True)
class Workers:
    """Where jobs run."""

    workers: int | None = None
    """The number of jobs that run at once. By default one per core."""
    ray: str | None = None
    """The address of a Ray cluster to run the jobs on. "auto" finds one on this machine."""
    gpus: float = 1.0
    """The fraction of a GPU that a job with --device cuda reserves on Ray, such as 0.25."""

    def __post_init__(self) -> None:
        if self.workers is not None:
            whole_number("workers", self.workers, 1)
        if not 0 < self.gpus <= 1:
            raise ValueError(f"gpus must be above 0 and at most 1, not {self.gpus!r}")

    def run(
        self, jobs: Sequence[Job], modules: Sequence[Path] = (), reuse: bool = False
    ) -> Outcomes:
        """Runs the jobs. A failure stops no other job, and one that loses its worker is retried.

        Args:
            modules: Files and packages that the jobs import, and a cluster may not have.
            reuse: Keep local processes for the next call. Only for jobs that carry all they need.
        """
        if self.ray:
            return on_ray(jobs, self.ray, self.workers, self.gpus, modules)
        return in_processes(jobs, self.workers, reuse)
