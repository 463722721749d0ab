"""A run's progress: a line of JSON at each hundredth of its steps, and TensorBoard on request."""

import json
import math
from pathlib import Path
from typing import Any

from rra.experiments.runs.tensorboard import TensorBoard
from rra.storage.files import naming

METRICS, TENSORBOARD = "metrics.jsonl", "tensorboard"
INTERRUPTED = "interrupted"

Row = dict[str, Any]


def strict(value: Any) -> Any:
    """Returns the value with None for each number that JSON cannot spell."""
    if isinstance(value, dict):
        return {name: strict(x) for name, x in value.items()}
    if isinstance(value, list | tuple):
        return list(map(strict, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _lines(folder: Path) -> list[bytes]:
    """Returns the whole lines: a kill or a full disk may have cut the last one short."""
    file = folder / METRICS
    return file.read_bytes().split(b"\n")[:-1] if file.exists() else []


def read_metrics(folder: Path) -> list[Row]:
    try:
        return list(map(json.loads, _lines(folder)))
    except ValueError as error:
        raise ValueError(f"{folder / METRICS} is damaged: {error}") from None


class Log:
    """Appends to a run's metrics from `steps`. It drops later rows, whose training was lost."""

    def __init__(self, folder: Path, steps: int, tensorboard: bool) -> None:
        rows = [row for row in read_metrics(folder) if row["steps"] <= steps]
        self.unfinished = rows.pop() if rows and rows[-1].pop(INTERRUPTED, False) else None
        """The last row, if its evaluation was cut off. It is to be written again."""
        self.last: Row = rows[-1] if rows else {"steps": 0, "seconds": 0.0}
        self._board = (
            TensorBoard(folder / TENSORBOARD, purge_step=steps + 1) if tensorboard else None
        )
        self._path = folder / METRICS
        self._file = self._path.open("ab", buffering=0)
        self._file.truncate(sum(len(line) + 1 for line in _lines(folder)[: len(rows)]))

    def write(self, row: Row) -> None:
        self.last = row
        line = json.dumps(strict(row)).encode() + b"\n"
        with naming(self._path):
            while line:
                line = line[self._file.write(line) :]
        if self._board:
            self._board.write(row)

    def close(self) -> None:
        if self._board:
            self._board.close()
        self._file.close()
