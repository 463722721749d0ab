"""Progress on standard error, and results on standard output."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def bar(total: int | None, done: int = 0) -> Iterator[Any]:
    """Shows a progress bar. Yields a function to set its `completed`, `total` or `description`."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    counts = TextColumn("{task.completed:,.0f}/{task.total:,.0f}")
    columns = (
        BarColumn(),
        counts,
        TimeRemainingColumn(),
        TextColumn("{task.description}", markup=False),
    )
    console = Console(stderr=True, soft_wrap=True)
    options: dict[str, Any] = {"transient": True, "redirect_stdout": False, "refresh_per_second": 4}
    with Progress(*columns, console=console, disable=not console.is_terminal, **options) as bars:
        task = bars.add_task("", total=total or 1, completed=done)
        yield lambda **changes: bars.update(task, **changes)


def print_json(value: Any) -> None:
    from rra.experiments.runs.metrics import strict

    print(json.dumps(strict(value)))


def print_figures(objective: str, episodes: int, figures: dict[str, Any]) -> None:
    value, (low, high) = figures["value"], figures["interval"]
    interval = f", 95% interval {low:.5g} to {high:.5g}" if high < float("inf") else ""
    print(f"{objective} = {value:.5g}{interval}, on {episodes:,} episode{'s' * (episodes > 1)}")
    for name, score in figures["scores"].items():
        print(f"{name} = {score:.5g}")
    print(", ".join(f"mean {x} {figures[x]:.5g}" for x in ("return", "length") if x in figures))
