import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

import tyro

from rra.cli.backtest import summary_of
from rra.cli.parsing import Flat, Unset, UnsetSteps
from rra.cli.showing import bar, print_json
from rra.cli.sweep_backtests import SweepBacktest
from rra.experiments.runs.options import Options
from rra.experiments.user_files.own_code import OwnCode, is_path
from rra.settings.checks import whole_number
from rra.workers import Workers


def sweep(
    file: Annotated[Path, tyro.conf.arg(metavar="FILE.toml")],
    /,
    out: Unset[Path] = None,
    reduced: bool = False,
    steps: UnsetSteps = None,
    seeds: Unset[int] = None,
    json: bool = False,
    where: Flat[Workers] = Workers(),
    running: Flat[Options] = Options(),
) -> None:
    """Train and evaluate every combination in a TOML file, skipping the trials that are finished.

    Args:
        file: The TOML file that describes the sweep.
        out: The folder for the trials. By default runs/ and the file's name.
        reduced: Use the file's reduced budget.
        steps: The training steps of every trial, in place of the file's.
        seeds: The number of seeds, in place of the file's.
        json: Print the table as JSON.
        where: Where the trials run: on this machine, or on a Ray cluster.
        running: How each trial is run. These options do not change the results.
    """
    from rra.experiments.reports.report import report_path, write_report
    from rra.experiments.runs.run import Run
    from rra.experiments.sweeps.runner import SKIPPED, run_sweep
    from rra.experiments.sweeps.summary import labels_of, markdown, summarise
    from rra.experiments.sweeps.sweep import read_sweep
    from rra.storage.files import locked
    from rra.storage.folder import BACKTEST

    given = {"steps": steps, "seeds": seeds}
    overrides = {name: whole_number(name, x, 0) for name, x in given.items() if x is not None}
    trials, tables = read_sweep(file, reduced, **overrides)
    out = out or Path("runs", file.stem + "-reduced" * reduced)
    if Run.is_in(out) or (out / BACKTEST.record).exists():
        raise FileExistsError(f"{out} is a run or a backtest: give the sweep a folder of its own")
    backtests = [SweepBacktest.of(table, out, where, running.device) for table in tables]
    with locked(out):  # refuses a folder that cannot be written, before any work
        pass
    results, tested, failures = {}, {}, []

    def fail(labels: dict[str, str], error: BaseException) -> None:
        failures.append(labels | {"error": f"{type(error).__name__}: {error}"})
        print("failed:", ", ".join(f"{k}: {x}" for k, x in failures[-1].items()), file=sys.stderr)

    with bar(len(trials)) as update, closing(run_sweep(trials, out, where, running)) as outcomes:
        for trial, outcome in outcomes:
            if isinstance(outcome, BaseException):
                fail(labels_of(trial) | {"seed": str(trial.seed)}, outcome)
            else:
                results[trial.key] = outcome
            update(advance=1)
    if skipped := sum(SKIPPED in result for result in results.values()):
        print(f"Skipped {skipped:,} of {len(trials):,} trials, finished before.", file=sys.stderr)
    for number, backtest in enumerate(backtests, 1):
        try:
            tested[backtest.folder] = backtest.result()
        except Exception as error:
            fail({"backtest": str(number)}, error)
    finished = [trial for trial in trials if trial.key in results]
    rows = summarise((trial, results[trial.key]) for trial in finished)
    if json:
        table = [
            row._asdict() | {"figures": {k: x._asdict() for k, x in row.figures.items()}}
            for row in rows
        ]
        summaries = [summary_of(result, folder) for folder, result in tested.items()]
        print_json(
            {"folder": str(out), "rows": table, "backtests": summaries, "failures": failures}
        )
    else:
        print(markdown(rows), *(f"{folder}\n{x}" for folder, x in tested.items()), sep="\n")
    if finished:
        own = OwnCode(scores=tuple({x.objective: None for x in finished if is_path(x.objective)}))
        path = report_path(out)
        write_report([Run(out / x.key, x) for x in finished], file.stem, path, own)
        print(f"Wrote {path}.", file=sys.stderr)
    if failures:
        raise ValueError(f"{len(failures)} of {len(trials) + len(tables)} trials failed")
