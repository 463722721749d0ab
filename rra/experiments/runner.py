"""Runs a sweep's trials. Each is a run, in a folder of its own."""

import tempfile
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import torch

from rra.experiments import own_code
from rra.experiments.options import Options
from rra.experiments.plan import Plan
from rra.experiments.run import LOCK, RESULT, Result, Run
from rra.experiments.training import train
from rra.storage.folder import replace_file
from rra.workers import Job, Workers

Files = dict[str, bytes]


def _run_here(run: Run, options: Options, heed_signals: bool = True) -> None:
    torch.set_num_threads(1)  # the trials share the cores, and a result must not depend on how many
    with run.held():
        agent = run.agent(options.device)
        train(run, agent, options, keep_replay=False, heed_signals=heed_signals)


def _files_in(folder: Path) -> Files:
    paths = (x for x in folder.rglob("*") if x.is_file() and x.name != LOCK)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def _put(files: Files, folder: Path) -> None:
    """A record comes after its tensors, and the result last, so that a kill leaves no false one."""
    stale = [
        x for x in folder.rglob("*.safetensors") if x.relative_to(folder).as_posix() not in files
    ]
    for name in sorted(files, key=lambda x: (x == RESULT.record, x.endswith(".json"))):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        replace_file(folder / name, files[name])
    for path in stale:
        path.unlink()


def _run_elsewhere(plan: Plan, options: Options, files: Files) -> Files:
    """On another machine, from the `files` of its folder so far."""
    with tempfile.TemporaryDirectory(prefix="rra-") as name:
        _put(files, Path(name))
        _run_here(Run(Path(name), plan), options, heed_signals=False)  # which are Ray's to handle
        return _files_in(Path(name))


def _still_holds(run: Run) -> bool:
    """The user may have edited the code behind a result. If so, its job refuses or scores anew."""
    try:
        if run.plan.own.keys() - {"env"}:
            run.agent("cpu")
    except ValueError:
        return False
    return not any(map(own_code.is_path, run.plan.scores))


def run_sweep(
    trials: Sequence[Plan], out: Path, where: Workers, options: Options
) -> Generator[tuple[Plan, Result | BaseException], None, None]:
    """Each trial with its result or its error, as they come. Finished trials are not run again."""
    runs, jobs = list[Run](), []
    for run in (Run(out / trial.key, trial) for trial in trials):
        if (result := run.result()) and _still_holds(run):
            yield run.plan, result
            continue
        work: Callable[[], Files | None] = partial(_run_here, run, options)
        if where.ray:
            work = partial(_run_elsewhere, run.plan, options, _files_in(run.folder))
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
                with run.held():
                    _put(outcome, run.folder)
            yield run.plan, outcome if isinstance(outcome, BaseException) else run.record(RESULT)
