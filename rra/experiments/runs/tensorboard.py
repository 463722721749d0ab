"""Writes the progress of training for TensorBoard."""

import os
from typing import Any

from rra.agents import Progress

EVENTS_SUFFIX = ".rra"  # of our files among TensorBoard's
_POINTS = 200


def summary_writer() -> Any:
    """Returns torch's `SummaryWriter`, or raises a `ValueError` that says how to install it."""
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise ValueError('TensorBoard needs `pip install "rra[tensorboard]"`') from None
    return SummaryWriter


class TensorBoard:
    """A callback for `learn`. It writes the diagnostics, and the latest episodes' figures.

    Args:
        folder: For the event files.
        interval: The steps between two points. By default, 1/200 of a call of `learn`.
        options: For torch's `SummaryWriter`.
    """

    def __init__(
        self, folder: str | os.PathLike[str], interval: int | None = None, **options: Any
    ) -> None:
        options = {"flush_secs": 10, "filename_suffix": EVENTS_SUFFIX} | options
        self._writer = summary_writer()(os.fspath(folder), **options)
        self._interval, self._written_at = interval, 0

    def __call__(self, progress: Progress) -> None:
        interval, is_last = (
            self._interval or progress.total / _POINTS,
            progress.steps >= progress.total,
        )
        if is_last or abs(progress.steps - self._written_at) >= interval:
            episodes = {"training": progress.recent.figures()} if progress.recent else {}
            self.write({"steps": progress.steps, "diagnostics": progress.diagnostics} | episodes)
        if is_last:
            self._writer.flush()

    def write(self, row: dict[str, Any]) -> None:
        """Writes a row of `metrics.jsonl`."""
        self._written_at = steps = row["steps"]
        for part in row.keys() & {"training", "evaluation"}:
            for name in ("value", "return", "length"):
                self._writer.add_scalar(f"{part}/{name}", row[part][name], steps)
        for name, value in row.get("diagnostics", {}).items():
            if value is not None:
                self._writer.add_scalar(f"train/{name}", value, steps)

    def close(self) -> None:
        self._writer.close()
