from pathlib import Path
from typing import Annotated

import tyro

from rra.cli.parsing import Flat, Unset
from rra.cli.showing import print_json
from rra.experiments.user_files.own_code import OwnCode


def report(
    folders: Annotated[tuple[Path, ...], tyro.conf.arg(metavar="DIR ...")],
    /,
    out: Unset[Path] = None,
    json: bool = False,
    own: Flat[OwnCode] = OwnCode(),
) -> None:
    """Write a self-contained HTML report on runs or sweeps, finished or not.

    Args:
        folders: Folders that each are a run, or contain runs.
        out: The file to write. By default report.html, in the first folder.
        json: Print the report's path as JSON.
        own: Your own code, to score every agent on your objectives or evaluate an unfinished one.
    """
    from rra.experiments.reports.report import report_path, write_report
    from rra.experiments.runs.run import Run
    from rra.pages import REPORT

    if not folders:
        raise ValueError("give the folder of a run or a sweep")
    runs = {run.folder.resolve(): run for folder in folders for run in Run.all_in(folder)}
    if not runs:
        advice = f"; a backtest has its own {REPORT}" * (folders[0] / REPORT).exists()
        raise ValueError(f"{folders[0]} holds no run{advice}")
    path = out or report_path(folders[0])
    write_report(list(runs.values()), ", ".join(x.resolve().name for x in folders), path, own)
    print_json({"report": str(path)}) if json else print(f"Wrote {path}.")
