"""The batched functions: time first, NumPy in and out, or torch in and out on the same device.

Rewards and flags are [T, B] or [T]. Statistics have one more axis, of K, which may be left out of
an input where K = 1. A flag is set where it is not zero. Results are float64 if any input is, and
else float32; the arithmetic is always float64. NaN passes through, and no gradient does.
"""

from typing import Any

from torch.compiler import is_dynamo_compiling

from rra.algebra import Aggregator
from rra.targets import calls, torch_op


def _run(function: str, objective: Any, lam: float, n_step: int | None, *given: Any) -> list[Any]:
    route = torch_op.run if is_dynamo_compiling() else calls.run
    return route(function, objective, lam, n_step, given)


def statistics(
    objective: Aggregator | str,
    rewards: Any,
    *,
    terminated: Any = None,
    truncated: Any = None,
    next_values: Any = None,
    lam: float = 1.0,
    n_step: int | None = None,
) -> Any:
    """The statistic of the rewards from each step on, [T, B, K]: a critic's target.

        tail[t] = init                                          if terminated[t]
                  next_values[t]                                if truncated[t], or the last row
                  (1 - lam) * next_values[t] + lam * stat[t+1]  otherwise
        stat[t] = update(rewards[t], tail[t])

    `next_values[t]` is the critic's statistic of the state that step t led to, before any reset.
    Without it, a cut episode ends in the statistic of no rewards. With `n_step`, row t looks at
    that many rows only. `lam=0` is the one-step target, whose rows are independent, as a replay's.
    """
    given = rewards, terminated, truncated, next_values, None
    return _run("statistics", objective, lam, n_step, *given)[0]


def returns(
    objective: Aggregator | str,
    rewards: Any,
    *,
    terminated: Any = None,
    truncated: Any = None,
    next_values: Any = None,
    lam: float = 1.0,
    n_step: int | None = None,
) -> Any:
    """`post` of `statistics`, [T, B], without storing or rounding them. A stack adds an axis."""
    given = rewards, terminated, truncated, next_values, None
    return _run("returns", objective, lam, n_step, *given)[0]


def gae(
    objective: Aggregator | str,
    rewards: Any,
    *,
    values: Any,
    next_values: Any,
    terminated: Any,
    truncated: Any = None,
    lam: float = 0.95,
    n_step: int | None = None,
) -> tuple[Any, Any]:
    """The advantages `post(stat) - post(values)`, [T, B], and `stat`, shaped as `values`.

    For `dsum` this is ordinary generalised advantage estimation. See `statistics` for `stat`.
    """
    given = rewards, terminated, truncated, next_values, values
    advantages, targets = _run("gae", objective, lam, n_step, *given)
    return advantages, targets


def running(
    objective: Aggregator | str, rewards: Any, *, terminated: Any = None, truncated: Any = None
) -> Any:
    """The statistic of each episode's rewards up to and including step t, [T, B, P].

    P = K, but that a discount adds the running product of its gamma; `rra.explain` lists them.
    Row 0 begins an episode: `rra.Tracker` carries on from one batch to the next.
    """
    return _run("running", objective, 1.0, None, rewards, terminated, truncated, None, None)[0]


def signals(
    objective: Aggregator | str, rewards: Any, *, terminated: Any = None, truncated: Any = None
) -> Any:
    """What each step adds to its episode's value, [T, B]. Its signals sum to that value."""
    return _run("signals", objective, 1.0, None, rewards, terminated, truncated, None, None)[0]
