"""The batched functions: time first, NumPy in and out, or torch in and out on the same device.

Rewards and flags are [T, B] or [T]. Statistics have one more axis, of K, which may be left out of
an input where K = 1. A flag is set where it is not zero. Results are float64 if any input is, and
else float32; the arithmetic is always float64. NaN passes through, and no gradient does.

In place of `rewards`, each function takes a mapping from the names in `objective.inputs` to arrays
of that shape. "reward[i]" may also come from an entry "reward" that has one more axis.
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
    """Returns the statistic [T, B, K] of the rewards from each step on: a critic's target.

        tail[t] = init                                          if terminated[t]
                  next_values[t]                                if truncated[t], or the last row
                  (1 - lam) * next_values[t] + lam * stat[t+1]  otherwise
        stat[t] = update(rewards[t], tail[t])

    `next_values[t]` is the critic's statistic of the state that step t led to, before any reset.
    Without it, a truncated episode ends in the statistic of no rewards. With `n_step`, row t reads
    that many rows only. `lam=0` is the one-step target, whose rows are independent.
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
    """Returns `post` of `statistics`, [T, B], without storing them. A stack adds an axis."""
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
    """Returns the advantages `post(stat) - post(values)`, [T, B], and `stat`, like `values`.

    For `dsum` this is ordinary generalised advantage estimation. See `statistics` for `stat`.
    """
    given = rewards, terminated, truncated, next_values, values
    advantages, targets = _run("gae", objective, lam, n_step, *given)
    return advantages, targets


def running(
    objective: Aggregator | str, rewards: Any, *, terminated: Any = None, truncated: Any = None
) -> Any:
    """Returns the statistic [T, B, P] of each episode's rewards up to and including step t.

    P is K, plus one for the running product of each discount; `rra.explain` lists them.
    Row 0 begins an episode: `rra.Tracker` carries on from one batch to the next.
    """
    return _run("running", objective, 1.0, None, rewards, terminated, truncated, None, None)[0]


def signals(
    objective: Aggregator | str, rewards: Any, *, terminated: Any = None, truncated: Any = None
) -> Any:
    """Returns each step's change [T, B] in its episode's value. They sum to that value."""
    return _run("signals", objective, 1.0, None, rewards, terminated, truncated, None, None)[0]
