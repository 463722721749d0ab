from pathlib import Path
from typing import Annotated

import tyro

from rra.cli.parsing import Unset
from rra.cli.showing import print_json


def report(
    folders: Annotated[tuple[Path, ...], tyro.conf.arg(metavar="DIR ...")],
    /,
    out: Unset[Path] = None,
    json: bool = False,
) -> None:
    """Write one HTML page, which needs no network, on runs or sweeps, finished or not.

    Args:
        folders: Each is a run, or has runs in it.
        out: The page. By default report.html, in the first folder.
        json: Print its path as JSON.
    """
    from rra.experiments.report import write_report
    from rra.experiments.run import Run
    from rra.pages import REPORT

    if not folders:
        raise ValueError("give the folder of a run or a sweep")
    runs = {run.folder.resolve(): run for folder in folders for run in Run.all_in(folder)}
    if not runs:
        own = f"; a backtest has its own {REPORT}" * (folders[0] / REPORT).exists()
        raise ValueError(f"{folders[0]} holds no run{own}")
    path = out or folders[0] / REPORT
    write_report(list(runs.values()), ", ".join(x.resolve().name for x in folders), path)
    print_json({"report": str(path)}) if json else print(f"Wrote {path}.")
