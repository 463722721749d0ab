"""What a report can learn from runs' folders, without running any code that they name."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np

from rra import storage
from rra.agents.collector import Episode
from rra.agents.evaluation import estimate
from rra.agents.spaces import Array
from rra.algebra import parse
from rra.experiments import own_code
from rra.experiments.metrics import Row, read_metrics
from rra.experiments.plan import Plan
from rra.experiments.run import Result, Run
from rra.experiments.summary import Estimate, labels_of

_FRESH_EPISODES = 20
_NAMED_BY_VALUE = "objective", "learner", "method"


@dataclass(frozen=True)
class Findings:
    run: Run
    rows: list[Row]
    result: Result | None
    episodes: Sequence[Episode]
    values: Array

    @classmethod
    def of(cls, run: Run) -> Self:
        """A run that has kept no episodes plays some, if it needs no code of the user's."""
        played = run.episodes()
        if not played and not run.plan.own:
            with suppress(OSError, ValueError):  # as for an episode that never ends
                evaluation = run.plan.load_agent(run.folder, "cpu").evaluate(_FRESH_EPISODES)
                played = list(evaluation.episodes), evaluation.values
        return cls(run, read_metrics(run.folder), run.result(), *played or ([], np.zeros(0)))

    def score(self, text: str) -> float | None:
        known = {}
        if result := self.result:
            known = {"total()": result["return"], self.run.plan.objective: result["value"]}
            known |= result["scores"]
        if text in known:
            return float(known[text])
        if self.episodes and not own_code.is_path(text):
            return estimate(parse(text), self.episodes).value
        return None

    def calibration(self) -> tuple[Array, Array] | None:
        """The map from totals to targets."""
        settings = self.run.plan.settings
        if not settings.get("calibrate") or settings.get("rank_by", "total()") != "total()":
            return None
        with suppress(FileNotFoundError):
            tensors = storage.read(self.run.folder)[1]
            return tensors["calibrator.values"].numpy(), tensors["calibrator.targets"].numpy()
        return None


@dataclass(frozen=True)
class Group:
    """The runs of one plan."""

    plan: Plan
    seeds: list[Findings]
    name: str
    place: int
    """Among the groups of its environment, for its colour."""

    @classmethod
    def of(cls, plan: Plan, seeds: list[Findings], varied: Sequence[str], place: int) -> Self:
        labels = labels_of(plan)
        words = [
            labels[name] if name in _NAMED_BY_VALUE else f"{name}={labels[name]}"
            for name in varied or ("learner", "objective")
            if name in labels
        ]
        return cls(plan, seeds, ", ".join(words) or "defaults", place)

    def score(self, text: str) -> Estimate | None:
        scores = [x for x in (each.score(text) for each in self.seeds) if x is not None]
        return Estimate.of(scores) if len(scores) == len(self.seeds) else None
