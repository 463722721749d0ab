from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import tyro

from rra.cli.backtest_spec import BacktestSpec
from rra.cli.parsing import Flat
from rra.cli.showing import print_json
from rra.pages import REPORT
from rra.workers import Workers

if TYPE_CHECKING:
    from rra.finance import Backtest


def backtest(
    spec: Annotated[BacktestSpec, tyro.conf.arg(name="")] = BacktestSpec(),
    out: Path = Path("runs/backtest"),
    overwrite: bool = False,
    json: bool = False,
    where: Flat[Workers] = Workers(),
) -> None:
    """Run a walk-forward backtest: train on earlier dates, trade the later ones, and compare.

    Args:
        out: The folder for the run, its CSV files and its report.
        overwrite: Replace a run that is already in the folder.
        json: Print the metrics as JSON.
        where: Where the jobs run: on this machine, or on a Ray cluster.
    """
    print_result(spec.run(out, overwrite, where), out, json)


def print_result(result: "Backtest", out: Path, json: bool = False) -> None:
    if json:
        print_json(summary_of(result, out))
    else:
        print(result, f"Wrote {out / REPORT}, and the CSV files beside it.", sep="\n")


def summary_of(result: "Backtest", out: Path) -> dict[str, Any]:
    """Returns what `--json` prints of a backtest."""
    return {
        "folder": str(out),
        "metrics": result.comparison.to_dict(),
        "scores": result.scores.to_dict(),
        "verdict": str(result.edge),
    }
