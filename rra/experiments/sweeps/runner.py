"""Runs a sweep's trials. Each is a run, in a folder of its own."""

import tempfile
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import torch

from rra.experiments.runs.options import Options
from rra.experiments.runs.plan import Plan
from rra.experiments.runs.run import RESULT, Result, Run
from rra.experiments.runs.training import train
from rra.experiments.user_files import own_code
from rra.storage import files
from rra.workers import Job, Workers

Files = dict[str, bytes]
SKIPPED = "skipped"
"""A key that is set in the result of a trial that was finished already."""


def _outdated(run: Run) -> ValueError:
    names = " or ".join([run.plan.environment["id"], *run.plan.training_code])
    return ValueError(
        f"the code or files of {names} have changed since {run.folder} was trained: delete that "
        "folder, or give another --out"
    )


def _run_here(run: Run, options: Options, handle_signals: bool = True) -> None:
    torch.set_num_threads(1)  # the trials share the cores, and a result must not depend on how many
    with files.claimed(run.folder), run.agent(options.device) as agent:
        train(run, agent, options, keep_replay=False, handle_signals=handle_signals)


def _files_of(run: Run) -> Files:
    return {x.relative_to(run.folder).as_posix(): x.read_bytes() for x in run.own_files()}


def _put(contents: Files, run: Run) -> None:
    with files.staging(run.folder) as staged:
        for name, each in contents.items():
            (staged / name).parent.mkdir(exist_ok=True)
            files.write_whole(staged / name, [each])
        files.commit(staged, run.own_files())


def _run_elsewhere(plan: Plan, options: Options, contents: Files) -> Files:
    """Runs a trial on another machine from its folder's `contents`, and returns the new ones."""
    with tempfile.TemporaryDirectory(prefix="rra-") as name:
        _put(contents, run := Run(Path(name), plan))
        _run_here(run, options, handle_signals=False)  # which are Ray's to handle
        return _files_of(run)


def _still_holds(run: Run) -> bool:
    """Returns whether a result can be reused, given that the user may have edited their code."""
    try:
        if run.plan.own.keys() - {"env"}:
            run.agent("cpu").close()
    except ValueError:
        return False
    return not any(map(own_code.is_path, run.plan.scores))


def run_sweep(
    trials: Sequence[Plan], out: Path, where: Workers, options: Options
) -> Generator[tuple[Plan, Result | BaseException], None, None]:
    """Yields each trial with its result or error, as they come. Finished ones are not rerun."""
    runs, jobs = list[Run](), []
    for run in (Run(out / trial.key, trial) for trial in trials):
        if run.code_has_changed():
            yield run.plan, _outdated(run)
            continue
        if (result := run.result()) and _still_holds(run):
            yield run.plan, result | {SKIPPED: True}
            continue
        work: Callable[[], Files | None] = partial(_run_here, run, options)
        if where.ray:
            work = partial(_run_elsewhere, run.plan, options, _files_of(run))
        runs.append(run)
        jobs.append(Job(work, options.device or run.plan.settings.get("device", "cpu")))
    paths = {
        x
        for run in runs
        for x in (*run.plan.own.values(), *filter(own_code.is_path, run.plan.scores))
    }
    modules = sorted({source for source in map(own_code.source_of, paths) if source})
    with closing(where.run(jobs, modules)) as outcomes:
        for index, outcome in outcomes:
            run = runs[index]
            if isinstance(outcome, dict):
                with files.claimed(run.folder):
                    _put(outcome, run)
            yield run.plan, outcome if isinstance(outcome, BaseException) else run.record(RESULT)
