"""Returns, advantages and the two Bellman methods, independent of any learner."""

from rra.targets.batched import gae, returns, running, signals, statistics
from rra.targets.explanation import explain
from rra.targets.ragged import episode_returns
from rra.targets.tracker import Tracker

__all__ = [
    "Tracker",
    "episode_returns",
    "explain",
    "gae",
    "returns",
    "running",
    "signals",
    "statistics",
]
