"""Trains a run to its end, with metrics, evaluations and checkpoints on the way."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np

from rra.agents import Agent, Progress
from rra.agents.acting.evaluation import Endless, estimate
from rra.agents.base.callbacks import Callback
from rra.experiments.runs.metrics import INTERRUPTED, Log, Row
from rra.experiments.runs.options import Options
from rra.experiments.runs.run import Result, Run

_ROWS, _FEWEST_EPISODES, _LISTED_EPISODES, _EPISODES_ON_THE_WAY = 100, 5, 10, 10
_OTHER_SEEDS = 2**40  # the episodes that choose the best agent must not be those that judge it
_MOST_TIME_SAVING = 0.05
_PATIENCE, _SHORT = 10, 1000  # an evaluation's episode may last 10 of training's, or 1,000 steps
_SECONDS_TO_SAVE = 1  # a Ctrl-C later than this after the first exits without waiting


class Stopped(KeyboardInterrupt):
    """Training has stopped on request, after saving the run."""


class _Interrupted(KeyboardInterrupt):
    """An evaluation has been cut off, which leaves the agent as it was."""


class _StopRequests:
    """Handles Ctrl-C and SIGTERM, which wait for the end of a round of training, and no longer."""

    def __init__(self) -> None:
        self.first: float | None = None
        """The time of the first request, by `time.monotonic`."""
        self._at_once = False

    def _note(self, number: int, _: Any) -> None:
        if self.first is None:
            self.first = time.monotonic()
        if self._at_once:
            self._at_once = False
            raise _Interrupted
        if number == signal.SIGINT and time.monotonic() > self.first + _SECONDS_TO_SAVE:
            raise KeyboardInterrupt

    @contextmanager
    def handled(self, handle: bool) -> Iterator[None]:
        before = {
            x: signal.signal(x, self._note) for x in (signal.SIGINT, signal.SIGTERM) if handle
        }
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    @contextmanager
    def at_once(self) -> Iterator[None]:
        self._at_once = True
        try:
            if self.first is not None:
                raise _Interrupted
            yield
        finally:
            self._at_once = False


class _RunCallback:
    """Logs, evaluates and saves. Its rows depend only on the steps, so resuming changes none."""

    def __init__(self, run: Run, log: Log, seconds: float, requests: _StopRequests) -> None:
        self._run, self._log, self._period, self._requests = run, log, seconds, requests
        self._start: float = time.monotonic() - (log.unfinished or log.last)["seconds"]
        self._save_at = time.monotonic() + seconds

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._start

    def _passed_one_of(self, marks: int, progress: Progress) -> bool:
        steps, before = min(progress.steps, progress.total), self._log.last["steps"]
        return bool(steps * marks // progress.total > before * marks // progress.total)

    def __call__(self, progress: Progress) -> None:
        evaluates = self._passed_one_of(self._run.plan.evaluations, progress)
        if evaluates or self._passed_one_of(_ROWS, progress):
            row = {"steps": progress.steps, **self._training(progress)}
            row["diagnostics"] = progress.diagnostics
            self.write(row, progress.agent if evaluates else None)
        if (start := time.monotonic()) >= self._save_at and self._requests.first is None:
            progress.agent.save(self._run.folder, overwrite=True)
            now = time.monotonic()
            self._save_at = now + max(self._period, (now - start) / _MOST_TIME_SAVING)

    def write(self, row: Row, evaluated: Agent[Any] | None) -> None:
        found = self._evaluation(evaluated, row) if evaluated else {}
        self._log.write(row | {"seconds": round(self.seconds, 3)} | found)

    def _training(self, progress: Progress) -> Row:
        """Returns the figures of the episodes since about the last row."""
        if not progress.recent:
            return {}
        span = progress.steps - self._log.last["steps"]
        count = max(
            int(np.searchsorted(progress.recent.lengths[::-1].cumsum(), span)), _FEWEST_EPISODES
        )
        latest = estimate(progress.agent.objective, progress.recent.episodes[-count:])
        listed = {x: getattr(latest, x)[-_LISTED_EPISODES:].tolist() for x in ("values", "returns")}
        return {"training": latest.figures() | listed}

    def _evaluation(self, agent: Agent[Any], row: Row) -> Row:
        episodes, seed = (
            min(self._run.plan.episodes, _EPISODES_ON_THE_WAY),
            agent.seed + _OTHER_SEEDS,
        )
        # Before it has learned, a policy may never end an episode.
        longest = round(_PATIENCE * row["training"]["length"]) if "training" in row else 0
        try:
            with self._requests.at_once():
                evaluation = agent.evaluate(episodes, seed=seed, longest=max(longest, _SHORT))
        except Endless as error:
            return {"evaluation_error": str(error)}
        except _Interrupted:
            return {INTERRUPTED: True}
        self._run.keep_if_best(agent, evaluation.value)
        return {"evaluation": evaluation.figures()}


def train(
    run: Run,
    agent: Agent[Any],
    options: Options,
    watch: Callable[[Progress], None] = lambda _: None,
    *,
    keep_replay: bool = True,
    handle_signals: bool = True,
) -> Result:
    """Trains the agent from where it is to the plan's steps. The folder must be `claimed`."""
    if agent.steps >= run.plan.steps + agent.settings.n_envs:
        raise ValueError(
            f"{run.folder} has taken {agent.steps:,} steps already, but {run.plan.steps:,} is "
            "its total"
        )
    tensorboard, requests = run.begin(agent, options.tensorboard), _StopRequests()
    with (
        closing(Log(run.folder, agent.steps, tensorboard)) as log,
        requests.handled(handle_signals),
    ):
        callback = _RunCallback(run, log, options.checkpoint_seconds, requests)
        if row := log.unfinished:
            callback.write(row, agent if row["steps"] == agent.steps else None)
        if agent.steps < run.plan.steps:
            callbacks: list[Callback] = [callback, watch, lambda _: requests.first is None]
            agent.learn(run.plan.steps - agent.steps, callbacks)
            agent.save(run.folder, overwrite=True, resumable=keep_replay or bool(agent.steps_left))
        try:
            with requests.at_once():
                evaluation = agent.evaluate(
                    run.plan.episodes, quantities=run.plan.scored_quantities
                )
        except _Interrupted:
            raise Stopped(f"saved {run.folder} at step {agent.steps:,}") from None
        finally:
            run.forget_files_written()
        return run.finish(agent, evaluation, callback.seconds)
