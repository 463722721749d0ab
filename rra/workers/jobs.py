"""The types that local processes and the Ray cluster share."""

from collections.abc import Callable, Generator
from typing import Any, NamedTuple

RETRIES = 3
"""How often to retry a job whose worker is lost. The job itself may be crashing them."""

Outcomes = Generator[tuple[int, Any], None, None]
"""Yields each job's index and its result or exception, as it ends. Closing it stops the rest."""


class Job(NamedTuple):
    work: Callable[[], Any]
    device: str = "cpu"
