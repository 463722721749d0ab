"""What the two ways of running jobs agree on."""

from collections.abc import Callable, Generator
from typing import Any, NamedTuple

RETRIES = 3
"""Of a job whose worker is lost. It may be the job itself that brings them down."""

Outcomes = Generator[tuple[int, Any], None, None]
"""Each job's index, with its result or its exception, as they come. Closing it stops the rest."""


class Job(NamedTuple):
    work: Callable[[], Any]
    device: str = "cpu"
