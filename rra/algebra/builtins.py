"""The built-in objectives, written as a user would write them. Rewards are r_0 .. r_(n-1)."""

import builtins
import math
import sys
from collections.abc import Callable
from functools import lru_cache
from numbers import Integral, Real
from typing import Any, cast

import torch

from rra.algebra.aggregator import Aggregator
from rra.algebra.combinators import floor_in_training, pooled
from rra.algebra.expressions import expression
from rra.algebra.text import of_call
from rra_kernels.source import ATOM

MAX_RANK = 256
_EPSILON = sys.float_info.epsilon

BUILTINS: dict[str, Callable[..., Aggregator]] = {}


def _builtin[Factory: Callable[..., Aggregator]](factory: Factory) -> Factory:
    """Registers a factory with the parser, and caches it so that a repeated call traces nothing."""
    BUILTINS[factory.__name__] = lru_cache(maxsize=64, typed=True)(factory)
    return cast(Factory, BUILTINS[factory.__name__])


def _named(name: str, objective: Aggregator) -> Aggregator:
    return Aggregator.of_fold(objective.fold, (name, ATOM))


def _require(name: str, value: Any, wanted: str, holds: Callable[[Any], bool]) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not holds(value):
        raise ValueError(f"{name} must be {wanted}, not {value!r}")


@_builtin
def dsum(gamma: float, terminal: float = 0.0) -> Aggregator:
    """The sum of gamma^t r_t, plus gamma^n `terminal` where the episode terminates."""
    _require("gamma", gamma, "between 0 and 1", lambda x: 0 <= x <= 1)
    _require("terminal", terminal, "a finite number", math.isfinite)
    return Aggregator(
        init=terminal,
        update=lambda r, s: r + gamma * s,
        empty=0.0,
        names=["dsum"],
        name=of_call("dsum", gamma, **{"terminal": terminal} if terminal else {}),
    )


@_builtin
def total() -> Aggregator:
    """The sum of the rewards."""
    return Aggregator(0.0, lambda r, s: s + r, names=["sum"], name="total()")


@_builtin
def count() -> Aggregator:
    """The number of rewards."""
    return Aggregator(0.0, lambda r, s: s + 1, names=["count"], bounds=[(1, None)], name="count()")


def _discounted_extreme(
    name: str, init: float, better: Callable[..., Any], gamma: float
) -> Aggregator:
    _require("gamma", gamma, "above 0 and at most 1", lambda x: 0 < x <= 1)
    return Aggregator(
        init, lambda r, s: better(r, gamma * s), names=[name], name=of_call(name, gamma)
    )


@_builtin
def dmax(gamma: float) -> Aggregator:
    """The largest gamma^t r_t."""
    return _discounted_extreme("dmax", -math.inf, torch.maximum, gamma)


@_builtin
def dmin(gamma: float) -> Aggregator:
    """The smallest gamma^t r_t."""
    return _discounted_extreme("dmin", math.inf, torch.minimum, gamma)


@_builtin
def max() -> Aggregator:
    """The largest reward."""
    return Aggregator(-math.inf, torch.maximum, names=["max"], name="max()")


@_builtin
def min() -> Aggregator:
    """The smallest reward."""
    return Aggregator(math.inf, torch.minimum, names=["min"], name="min()")


@_builtin
def range() -> Aggregator:
    """The largest reward less the smallest."""
    return _named("range()", max() - min())


@_builtin
def mean() -> Aggregator:
    """The mean reward."""
    return Aggregator(
        init=(0.0, 0.0),
        update=lambda r, s: (s[0] + 1, s[1] + r),
        post=lambda s: s[1] / s[0],
        names=("count", "sum"),
        bounds=((1, None), None),
        name="mean()",
    )


def _moments(name: str, square: Callable[[Any], Any], post: Callable[..., Any]) -> Aggregator:
    """Returns a fold of the count, the sum, and the sum of `square(r)`, which is called `name`."""
    return Aggregator(
        init=(0.0, 0.0, 0.0),
        update=lambda r, s: (s[0] + 1, s[1] + r, s[2] + square(r)),
        post=lambda s: post(*s),
        names=("count", "sum", name),
        bounds=((1, None), None, (0, None)),
    )


def _scaled_variance(n: Any, total: Any, squares: Any) -> Any:
    """Returns n^2 times the variance, or 0 if that is within the rounding error of n additions."""
    scaled = n * squares - total * total
    rounding = _EPSILON * torch.clamp(n + 2, max=2**20) * (n * squares)
    return torch.where(scaled <= rounding, 0.0, scaled)


def _over_root(total: Any, square: Any, floor: Any) -> Any:
    """Returns total / sqrt(square), or 0 where square is 0. Learners keep square >= floor."""
    square = floor_in_training(square, floor)
    return torch.where(square == 0, 0.0, total / torch.sqrt(square))


@_builtin
def variance() -> Aggregator:
    """The population variance."""

    def post(n: Any, total: Any, squares: Any) -> Any:
        return _scaled_variance(n, total, squares) / (n * n)

    return _named("variance()", _moments("squares", torch.square, post))


@_builtin
def std() -> Aggregator:
    """The population standard deviation."""
    return _named("std()", variance() ** 0.5)


@_builtin
def sharpe() -> Aggregator:
    """The Sharpe ratio per step, mean / std, pooled over all episodes; 0 for constant rewards."""

    def post(n: Any, total: Any, squares: Any) -> Any:
        floor = 1e-2 * torch.maximum(n * squares, total * total)
        return _over_root(total, _scaled_variance(n, total, squares), floor)

    return _named("sharpe()", pooled(_moments("squares", torch.square, post)))


@_builtin
def sortino() -> Aggregator:
    """The Sortino ratio per step, mean / sqrt(mean of min(r, 0)^2), pooled; 0 without losses."""

    def post(n: Any, total: Any, downside: Any) -> Any:
        square = torch.where(n * downside <= (_EPSILON * total) ** 2, 0.0, n * downside)
        return _over_root(total, square, 1e-4 * total * total)

    losses = _moments("downside", lambda r: torch.clamp(r, max=0) ** 2, post)
    return _named("sortino()", pooled(losses))


def _order_statistics(name: str, k: int, largest: bool, post: Callable[[Any], Any]) -> Aggregator:
    """Returns a fold of the k largest or smallest rewards, with the most extreme first."""
    wanted = f"a whole number from 1 to {MAX_RANK}"
    _require("k", k, wanted, lambda x: isinstance(x, Integral) and 1 <= int(x) <= MAX_RANK)
    better, worse = (torch.maximum, torch.minimum)[:: 1 if largest else -1]
    first = "max" if largest else "min"
    ranks = builtins.range(1, k)
    return Aggregator(
        init=(-math.inf if largest else math.inf,) * k,
        update=lambda r, s: (better(r, s[0]), *(better(s[i], worse(s[i - 1], r)) for i in ranks)),
        post=post,
        names=(first, *(f"{first}{i + 1}" for i in ranks)),
        name=of_call(name, k),
    )


@_builtin
def top_k(k: int) -> Aggregator:
    """The k-th largest reward, or -inf with fewer than k rewards."""
    return _order_statistics("top_k", k, True, lambda s: s[-1])


@_builtin
def bottom_k(k: int) -> Aggregator:
    """The k-th smallest reward, or inf with fewer than k rewards."""
    return _order_statistics("bottom_k", k, False, lambda s: s[-1])


@_builtin
def worst_mean(k: int) -> Aggregator:
    """The mean of the k smallest rewards, or of all if fewer: the expected shortfall."""

    def post(s: Any) -> Any:
        return sum(torch.where(x == math.inf, 0.0, x) for x in s) / sum(x != math.inf for x in s)

    return _order_statistics("worst_mean", k, False, post)


@_builtin
def logsumexp(beta: float) -> Aggregator:
    """log(sum of exp(beta r_t)) / beta: a soft maximum, or a soft minimum where beta < 0."""
    _require("beta", beta, "a finite number other than 0", lambda x: math.isfinite(x) and x != 0)
    return Aggregator(
        init=-math.inf,
        update=lambda r, s: torch.logaddexp(beta * r, s),
        post=lambda s: s / beta,
        names=["logsumexp"],
        name=of_call("logsumexp", beta),
    )


@_builtin
def growth() -> Aggregator:
    """The compounded return: the product of (1 + r_t), less 1."""
    return Aggregator(
        1.0, lambda r, s: (1 + r) * s, lambda s: s - 1, names=["wealth"], name="growth()"
    )


@_builtin
def max_drawdown() -> Aggregator:
    """The largest fall of compounded wealth from a peak, as a fraction of that peak.

    A reward of -1 or less loses all the wealth.
    """

    def update(r: Any, s: Any) -> tuple[Any, Any]:
        low = torch.clamp(torch.clamp(1 + r, min=0) * s[0], max=1)
        return low, torch.minimum(low, s[1])

    return Aggregator(
        init=(1.0, 1.0),
        update=update,
        post=lambda s: 1 - s[1],
        names=("low", "lowest"),
        bounds=((0, 1), (0, 1)),
        name="max_drawdown()",
    )


@_builtin
def reach_avoid(goal: str, safe: str) -> Aggregator:
    """The largest over t of min(goal_t, safe_0, ..., safe_t), for two margins written as for `of`.

    It is positive exactly if the goal's margin becomes positive while the safety margin has been
    positive at every step so far.
    """
    return Aggregator(
        init=-math.inf,
        update=lambda x, s: torch.minimum(x[1], torch.maximum(x[0], s)),
        inputs=(goal, safe),
        names=["reach_avoid"],
        name=f"reach_avoid({expression(goal).text}, {expression(safe).text})",
    )
