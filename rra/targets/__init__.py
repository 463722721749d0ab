"""Returns, advantages and the two Bellman methods, with no learner in sight."""

from rra.targets.batched import gae, returns, running, signals, statistics

__all__ = ["gae", "returns", "running", "signals", "statistics"]
