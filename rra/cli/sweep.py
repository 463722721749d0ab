import math
import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rra.experiments import Row


def sweep(file: Path, /, out: Path | None = None, workers: int | None = None) -> None:
    """Train and evaluate every combination in a TOML file, skipping the trials that are finished.

    Args:
        file: The sweep.
        out: The folder for the trials. By default runs/ and the file's name.
        workers: How many trials run at once. By default one for each core.
    """
    from rich.console import Console
    from rich.progress import track

    from rra.experiments import read_sweep, run_sweep, summarise
    from rra.experiments.summary import labels_of

    if workers is not None and workers < 1:
        raise ValueError(f"--workers must be 1 or more, not {workers}")
    trials, errors = read_sweep(file), Console(stderr=True, markup=False, highlight=False)
    running = run_sweep(trials, out or Path("runs", file.stem), workers or os.cpu_count() or 1)
    results = {}
    for trial, result in track(running, "trials", len(trials), console=errors, transient=True):
        if isinstance(result, Exception):
            labels = ", ".join(filter(None, labels_of(trial).values()))
            errors.print(f"failed: {labels}, seed {trial.seed}: {type(result).__name__}: {result}")
        else:
            results[trial.key] = result
    print(_markdown(summarise((x, results[x.key]) for x in trials if x.key in results)))
    if len(results) < len(trials):
        raise ValueError(f"{len(trials) - len(results)} of {len(trials)} trials failed")


def _markdown(rows: "list[Row]") -> str:
    """A table of what differs between the rows, under a line of what does not."""
    if not rows:
        return ""
    same = {k: x for k, x in rows[0].labels.items() if all(row.labels[k] == x for row in rows)}
    labels = [name for name in rows[0].labels if name not in same]
    figures = list({name: None for row in rows for name in row.figures})
    table = [[*labels, "seeds", *figures], ["---"] * (len(labels) + 1 + len(figures))]
    for row in rows:
        shown = {
            k: f"{x:.4g}" + f" ± {half:.2g}" * math.isfinite(half)
            for k, (x, half) in row.figures.items()
        }
        table.append(
            [*(row.labels[x] for x in labels), str(row.seeds), *(shown.get(x, "") for x in figures)]
        )
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in table]
    return "\n".join([", ".join(f"{name}: {x}" for name, x in same.items() if x), "", *lines])
