"""What a callback of `learn` is given, and how it stops the training."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np

from rra.agents.acting.evaluation import Evaluation, estimate
from rra.agents.base.diagnostics import Diagnostics
from rra.agents.sampling.episodes import Episode


class Progress:
    """The state of training after a round: a rollout and its updates, or `train_freq` steps."""

    def __init__(
        self, agent: Any, total: int, episodes: list[Episode], diagnostics: Diagnostics
    ) -> None:
        self.agent = agent
        self.steps: int = agent.steps
        """The environment steps that the agent has taken."""
        self.total = total
        """The number that it will have taken when this call of `learn` ends."""
        self._episodes, self._diagnostics = episodes, diagnostics.frozen()

    @cached_property
    def recent(self) -> Evaluation | None:
        """The objective on the latest training episodes, or None before one has ended."""
        return estimate(self.agent.objective, self._episodes) if self._episodes else None

    @cached_property
    def diagnostics(self) -> dict[str, float]:
        """Losses and the like, by name. Each is a mean over the latest round that computed it."""
        return self._diagnostics.state_dict()


Callback = Callable[[Progress], object]


def run_callbacks(callbacks: Iterable[Callback], progress: Progress) -> bool:
    """Calls every one, and returns whether the training is to go on."""
    answers = [each(progress) for each in callbacks]
    return not any(map(_is_false, answers))


def _is_false(answer: Any) -> bool:
    """Whether it is the False of Python, NumPy or torch. A loss of 0 is not."""
    kind = str(getattr(answer, "dtype", type(answer).__name__))
    return kind in ("bool", "torch.bool") and np.prod(np.shape(answer)) == 1 and not answer
