"""Runs trials in local processes. A trial's folder holds its agent, and then its result."""

import json
import multiprocessing
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from rra.agents import load
from rra.experiments.sweep import Trial
from rra.storage.folder import AGENT, replace_file

FORMAT = 1
RESULT = "result.json"

Result = dict[str, Any]


def _finished(trial: Trial, out: Path) -> Result | None:
    try:
        result: Result = json.loads((out / trial.key / RESULT).read_bytes())
    except (OSError, ValueError):
        return None
    return result if result.get("trial") == asdict(trial) else None


def run_trial(trial: Trial, out: Path) -> Result:
    """Trains, unless the folder has the agent already, and evaluates."""
    torch.set_num_threads(1)  # the trials share the cores, and a result must not depend on how many
    folder, start = out / trial.key, time.perf_counter()
    if (folder / AGENT.record).exists():
        agent = load(folder, trial.make_environment)
    else:
        agent = trial.make_agent().learn(trial.steps)
        agent.save(folder)
    evaluation = agent.evaluate(trial.episodes)
    result = {
        "format": FORMAT,
        "trial": asdict(trial),
        "method": agent.method.name,
        "value": evaluation.value,
        "interval": list(evaluation.interval),
        "return": float(evaluation.returns.mean()),
        "scores": {text: evaluation.score(text).value for text in trial.scores},
        "seconds": time.perf_counter() - start,
    }
    replace_file(folder / RESULT, json.dumps(result).encode())
    return result


def run_sweep(
    trials: Sequence[Trial], out: Path, workers: int
) -> Iterator[tuple[Trial, Result | Exception]]:
    """Each trial with its result or its error, as they come. Finished trials are not run again."""
    waiting = []
    for trial in trials:
        if (result := _finished(trial, out)) is None:
            waiting.append(trial)
        else:
            yield trial, result
    if not waiting:
        return
    others = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(min(workers, len(waiting)), multiprocessing.get_context("spawn"))
    try:
        futures = {pool.submit(run_trial, trial, out): trial for trial in waiting}
        for future in as_completed(futures):
            try:
                yield futures[future], future.result()
            except Exception as error:
                yield futures[future], error
    except BaseException:  # Ctrl-C: the pool itself would go on to the trials in its queue
        for worker in set(multiprocessing.active_children()) - others:
            worker.terminate()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
