"""The built-in objectives, and the ways to combine them."""

from rra.algebra.builtins import (
    bottom_k, count, dmax, dmin, dsum, growth, logsumexp, max, max_drawdown, mean, min, range,
    sharpe, sortino, std, top_k, total, variance, worst_mean,
)
from rra.algebra.combinators import floor_in_training, maximum, minimum, pooled, stack

__all__ = [
    "bottom_k", "count", "dmax", "dmin", "dsum", "floor_in_training", "growth", "logsumexp", "max",
    "max_drawdown", "maximum", "mean", "min", "minimum", "pooled", "range", "sharpe", "sortino",
    "stack", "std", "top_k", "total", "variance", "worst_mean",
]
