"""What a report can learn from runs' folders, without running any code that they name."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np

from rra import storage
from rra.agents.acting.evaluation import estimate
from rra.agents.sampling.episodes import Episode
from rra.agents.sampling.spaces import Array
from rra.algebra import Aggregator, parse
from rra.experiments.runs.metrics import Row, read_metrics
from rra.experiments.runs.plan import Plan
from rra.experiments.runs.run import Result, Run
from rra.experiments.sweeps.summary import Estimate, labels_of
from rra.experiments.user_files.own_code import OwnCode, objective_of
from rra.storage.nesting import under

_FRESH_EPISODES = 20
_NAMED_BY_VALUE = "objective", "learner", "method"


@dataclass(frozen=True)
class Findings:
    """A run's metrics and result, and the episodes of its last evaluation with their values."""

    run: Run
    rows: list[Row]
    result: Result | None
    episodes: Sequence[Episode]
    values: Array
    trusted: Collection[str]
    """The paths of the objectives that the caller has given, and which may thus be imported."""

    @classmethod
    def of(cls, run: Run, own: OwnCode) -> Self:
        """Reads a run. One that has kept no episodes plays some, if its own code is given."""
        if not (played := run.episodes()):
            with suppress(OSError, ValueError):  # as for an episode that never ends
                needed = OwnCode(**{flag: getattr(own, flag) for flag in run.plan.own})
                with run.plan.given(needed).load_agent(run.folder, "cpu") as agent:
                    evaluation = agent.evaluate(_FRESH_EPISODES)
                played = list(evaluation.episodes), evaluation.values
        episodes, values = played or ([], np.zeros(0))
        return cls(run, read_metrics(run.folder), run.result(), episodes, values, own.objectives)

    def objective(self, given: Aggregator | str) -> Aggregator | None:
        """Returns the objective of a text, or None if it is neither readable nor trusted."""
        if isinstance(given, Aggregator):
            return given
        if given in self.trusted:
            return objective_of(given)
        with suppress(ValueError):
            return parse(given)
        return None

    def score(self, given: Aggregator | str) -> float | None:
        """Returns the agent's value on an objective, or None if the run has kept too little."""
        known = {}
        if result := self.result:
            known = {"total()": result["return"], self.run.plan.objective: result["value"]}
            known |= result["scores"]
        if str(given) in known:
            return float(known[str(given)])
        if not self.episodes or not (objective := self.objective(given)):
            return None
        if all(each.quantities.keys() >= {*objective.inputs} for each in self.episodes):
            return estimate(objective, self.episodes).value
        return None

    def calibration(self) -> tuple[Array, Array] | None:
        """Returns the calibration's knots: the episodes' totals, and the targets for them."""
        settings = self.run.plan.settings
        if not settings.get("calibrate") or settings.get("rank_by", "total()") != "total()":
            return None
        with suppress(FileNotFoundError):
            record, tensors = storage.read(self.run.folder)
            knots = under("state.calibrator" if "state" in record else "calibrator", tensors)
            return knots["values"].numpy(), knots["targets"].numpy()
        return None


@dataclass(frozen=True)
class Group:
    """The runs whose plans differ only in their seed."""

    plan: Plan
    seeds: list[Findings]
    name: str
    place: int
    """Its index among the groups of its environment, which picks its colour."""

    @classmethod
    def of(cls, plan: Plan, seeds: list[Findings], varied: Sequence[str], place: int) -> Self:
        labels = labels_of(plan)
        words = [
            labels[name] if name in _NAMED_BY_VALUE else f"{name}={labels[name]}"
            for name in varied or ("learner", "objective")
            if name in labels
        ]
        return cls(plan, seeds, ", ".join(words) or "defaults", place)

    def score(self, given: Aggregator | str) -> Estimate | None:
        """Returns the mean over the seeds of an objective's value, or None if a seed lacks it."""
        scores = [x for x in (each.score(given) for each in self.seeds) if x is not None]
        return Estimate.of(scores) if len(scores) == len(self.seeds) else None
