import hashlib
import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import tyro

from rra.cli.backtest import backtest
from rra.cli.parsing import Flat, Steps, Unset, as_flags, parse
from rra.cli.showing import bar, print_json
from rra.cli.train import Keeping
from rra.settings.checks import whole_number
from rra.workers import Workers


def sweep(
    file: Annotated[Path, tyro.conf.arg(metavar="FILE.toml")],
    /,
    out: Unset[Path] = None,
    reduced: bool = False,
    steps: Steps = None,
    seeds: Unset[int] = None,
    json: bool = False,
    where: Flat[Workers] = Workers(),
    keeping: Flat[Keeping] = Keeping(),
) -> None:
    """Train and evaluate every combination in a TOML file, skipping the trials that are finished.

    Args:
        file: The sweep.
        out: The folder for the trials. By default runs/ and the file's name.
        reduced: Use the file's reduced budget.
        steps: For every trial, in place of the file's.
        seeds: How many, in place of the file's.
        json: Print the table as JSON.
        where: This machine, or a cluster.
        keeping: These change no result.
    """
    from rra.experiments.report import write_report
    from rra.experiments.run import Run
    from rra.experiments.runner import run_sweep
    from rra.experiments.summary import labels_of, markdown, summarise
    from rra.experiments.sweep import read_sweep
    from rra.experiments.training import Options
    from rra.pages import REPORT

    given = {"steps": steps, "seeds": seeds}
    overrides = {name: whole_number(name, x, 0) for name, x in given.items() if x is not None}
    trials, tables = read_sweep(file, reduced, **overrides)
    out = out or Path("runs", file.stem + "-reduced" * reduced)
    shared = asdict(where) | {"device": keeping.device, "json": json or None}
    backtests = [_backtest(table, out, shared) for table in tables]
    results, failures = {}, []
    outcomes = run_sweep(trials, out, where, Options(**asdict(keeping)))
    with bar(len(trials)) as update, closing(outcomes):
        for trial, outcome in outcomes:
            if isinstance(outcome, BaseException):
                cause = f"{type(outcome).__name__}: {outcome}"
                failures.append(labels_of(trial) | {"seed": str(trial.seed), "error": cause})
                print("failed:", *(f"{k}: {x}," for k, x in failures[-1].items()), file=sys.stderr)
            else:
                results[trial.key] = outcome
            update(advance=1)
    finished = [trial for trial in trials if trial.key in results]
    rows = summarise((trial, results[trial.key]) for trial in finished)
    if json and trials:
        table = [
            row._asdict() | {"figures": {k: x._asdict() for k, x in row.figures.items()}}
            for row in rows
        ]
        print_json({"folder": str(out), "rows": table, "failures": failures})
    elif rows:
        print(markdown(rows))
    if finished:
        write_report([Run(out / trial.key, trial) for trial in finished], file.stem, out / REPORT)
    for each in backtests:
        each()
    if failures:
        raise ValueError(f"{len(failures)} of {len(trials)} trials failed")


def _backtest(table: dict[str, Any], out: Path, shared: dict[str, Any]) -> Callable[[], None]:
    """Its flags are checked now. One that is finished is only printed."""
    from rra.cli.backtest import print_backtest
    from rra.finance import load
    from rra.pages import REPORT

    folder = (
        out / f"backtest-{hashlib.sha256(repr(sorted(table.items())).encode()).hexdigest()[:12]}"
    )
    if (folder / REPORT).exists():
        return lambda: print_backtest(load(folder), folder, bool(shared["json"]))
    flags = table | {name: x for name, x in shared.items() if x is not None}
    return parse(
        backtest, "backtest", as_flags(flags | {"out": folder, "overwrite": True}, "files")
    )
