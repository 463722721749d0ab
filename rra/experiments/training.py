"""Trains a run to its end, with metrics, evaluations and checkpoints on the way."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import numpy as np

from rra.agents import Agent, Progress
from rra.agents.evaluation import Endless, estimate
from rra.experiments.metrics import Log, Row, figures_of
from rra.experiments.options import Options
from rra.experiments.run import Result, Run

_ROWS, _FEWEST_EPISODES, _LISTED_EPISODES, _EPISODES_ON_THE_WAY = 100, 5, 10, 10
_OTHER_SEEDS = 2**40  # the episodes that choose the best agent must not be those that judge it
_MOST_TIME_SAVING = 0.05


class Stopped(KeyboardInterrupt):
    """On request, and after saving."""


@contextmanager
def _requests_to_stop(heed: bool) -> Iterator[list[int]]:
    """Ctrl-C and SIGTERM wait for the end of the round. A second Ctrl-C does not."""
    requests: list[int] = []

    def note(number: int, _: Any) -> None:
        if number == signal.SIGINT and number in requests:
            raise KeyboardInterrupt
        requests.append(number)

    before = {x: signal.signal(x, note) for x in (signal.SIGINT, signal.SIGTERM) if heed}
    try:
        yield requests
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class _Keeper:
    """The callback. Its rows depend only on the steps, so that a resumed run's are the same."""

    def __init__(self, run: Run, log: Log, seconds: float) -> None:
        self._run, self._log, self._period = run, log, seconds
        self._start: float = time.monotonic() - log.last["seconds"]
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
            row = self._training(progress) | (self._evaluation(progress.agent) if evaluates else {})
            self._log.write({"steps": progress.steps, "seconds": round(self.seconds, 3), **row})
        if (now := time.monotonic()) >= self._save_at:
            progress.agent.save(self._run.folder, overwrite=True)
            spent = time.monotonic() - now
            self._save_at = now + max(self._period, spent / _MOST_TIME_SAVING)

    def _training(self, progress: Progress) -> Row:
        """On the episodes since about the last row."""
        if not progress.recent:
            return {}
        span = progress.steps - self._log.last["steps"]
        count = max(
            int(np.searchsorted(progress.recent.lengths[::-1].cumsum(), span)), _FEWEST_EPISODES
        )
        latest = estimate(progress.agent.objective, progress.recent.episodes[-count:])
        listed = {x: getattr(latest, x)[-_LISTED_EPISODES:].tolist() for x in ("values", "returns")}
        return {"training": figures_of(latest) | listed}

    def _evaluation(self, agent: Agent[Any]) -> Row:
        episodes = min(self._run.plan.episodes, _EPISODES_ON_THE_WAY)
        with suppress(Endless):  # as a policy may be, before it has learned
            evaluation = agent.evaluate(episodes, seed=agent.seed + _OTHER_SEEDS)
            self._run.keep_if_best(agent, evaluation.value)
            return {"evaluation": figures_of(evaluation)}
        return {}


def train(
    run: Run,
    agent: Agent[Any],
    options: Options,
    watch: Callable[[Progress], None] = lambda _: None,
    *,
    keep_replay: bool = True,
    heed_signals: bool = True,
) -> Result:
    """From wherever the agent is. The run must be `held`."""
    if agent.steps >= run.plan.steps + agent.settings.n_envs:
        raise ValueError(
            f"{run.folder} has taken {agent.steps:,} steps already, but {run.plan.steps:,} is "
            "its total"
        )
    run.begin(agent, options.tensorboard)
    with closing(Log(run.folder, agent.steps)) as log:
        keeper = _Keeper(run, log, options.checkpoint_seconds)
        if agent.steps < run.plan.steps:
            with _requests_to_stop(heed_signals) as requests:
                agent.learn(run.plan.steps - agent.steps, [keeper, watch, lambda _: not requests])
                agent.save(
                    run.folder, overwrite=True, resumable=keep_replay or bool(agent.steps_left)
                )
            if requests:
                raise Stopped(f"saved {run.folder} at step {agent.steps:,}")
        return run.finish(agent, keeper.seconds)
