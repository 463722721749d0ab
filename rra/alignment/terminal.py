"""The terminal values under which a discount cannot mislead: the paper's Theorems 2 to 4."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from rra.algebra import Aggregator
from rra.algebra.builtins import dsum
from rra.alignment.arguments import checked
from rra_envs.problems.table import table_of

_MARGIN = 1.001
_EFFECTS = {
    2: "the best discounted policy never ends an episode, and so has the best total",
    3: "the best discounted policy may end the episode, from each state where any policy may",
    4: "discounted and total return put all policies in the same order",
}


@dataclass(frozen=True)
class TerminalValue:
    """Any terminal value between `low` and `high`, both excluded, has the `effect`."""

    low: float
    high: float
    value: float
    """A value to use: 0 if that is in the range, and otherwise just inside its finite end."""
    theorem: int
    gamma: float
    delta: float = 1.0
    """The least positive probability that an episode ends within S - 1 steps, for S states."""
    is_exact: bool = True
    """False if `delta` is a lower bound, so that the theorem's range may be wider than this."""

    @property
    def effect(self) -> str:
        return _EFFECTS[self.theorem]

    @property
    def objective(self) -> Aggregator:
        return dsum(self.gamma, terminal=self.value)


def terminal_value(
    table_or_env: Any = None,
    gamma: float = 0.99,
    *,
    start: Any = None,
    rewards: tuple[float, float] | None = None,
    states: int | None = None,
    delta: float | None = None,
    deterministic: bool = False,
) -> TerminalValue:
    """Returns the range for `dsum(gamma, terminal=...)`. If no theorem holds, an error says why.

    Args:
        table_or_env: With `start`, as for `rra.solve`. Only the states that can be reached count.
        rewards: In place of a table: the least and the greatest reward. This assumes that some
            policy can end an episode and, except for Theorem 4, that another never does.
        states: The number of states, with the terminal one. A constant reward needs none.
        delta: See `TerminalValue`. Give this, or `deterministic=True`, which makes it 1.
    """
    gamma = checked("gamma", gamma, "above 0 and below 1", lambda x: 0 < x < 1)
    if isinstance(table_or_env, float):
        raise TypeError(
            f"the first argument is a table or an environment: write gamma={table_or_env}"
        )
    if table_or_env is None:
        return _from_bounds(gamma, rewards, states, delta, deterministic)
    if (rewards, states, delta, deterministic) != (None, None, None, False):
        raise TypeError("give a table, or else rewards, states and delta, but not both")
    from rra.alignment.ending import Ending  # SciPy is slow to import

    table, _ = table_of(table_or_env, start)
    if table.reward.ndim > 1:
        raise ValueError("the theorems need one reward a step, but this table's are vectors")
    ending = Ending(table)
    if not ending.exits.any():
        raise ValueError(
            "Assumption 3 fails: no policy ends an episode, so no terminal value counts"
        )
    least, most = _of_one_sign(float(ending.rewards.min()), float(ending.rewards.max()))
    if least == most and ending.is_deterministic:
        return _for_constant_reward(gamma, least)
    for state in ending.states[ending.exits.all(axis=1)][:1]:
        raise ValueError(
            f"Assumption 3 fails: in state {state} each action may end the episode, and Theorems 2 "
            "and 3 need a policy that never ends one. Try calibration"
        )
    return _for_varying_rewards(gamma, least, most, len(ending.states) + 1, *ending.delta())


def _from_bounds(
    gamma: float, rewards: Any, states: Any, delta: Any, deterministic: bool
) -> TerminalValue:
    if np.shape(rewards) != (2,):
        raise TypeError(
            f"give a table, an environment, or rewards=(least, greatest), not {rewards!r}"
        )
    least, most = _of_one_sign(
        *sorted(checked("a reward", x, "finite", math.isfinite) for x in rewards)
    )
    if least == most and deterministic:
        return _for_constant_reward(gamma, least)
    if deterministic == (delta is not None):
        raise TypeError("give either delta or deterministic=True")
    count = checked(
        "states", states, "a whole number, 2 or more", lambda x: x >= 2 and x.is_integer()
    )
    delta = (
        1.0 if deterministic else checked("delta", delta, "above 0, up to 1", lambda x: 0 < x <= 1)
    )
    return _for_varying_rewards(gamma, least, most, int(count), delta, True)


def _of_one_sign(least: float, most: float) -> tuple[float, float]:
    if least <= 0 <= most:
        raise ValueError(
            f"the rewards run from {least:g} to {most:g}, and the theorems need them all above 0 "
            "or all below. Try calibration"
        )
    return least, most


def _for_constant_reward(gamma: float, reward: float) -> TerminalValue:
    """Returns the range of Theorem 4."""
    threshold = reward / (1 - gamma)
    return TerminalValue(
        *((-math.inf, threshold) if reward > 0 else (threshold, math.inf)), 0.0, 4, gamma
    )


def _for_varying_rewards(
    gamma: float, least: float, most: float, states: int, delta: float, is_exact: bool
) -> TerminalValue:
    """Returns the range of Theorem 2 for positive rewards, or of Theorem 3 for negative ones."""
    weight = delta * gamma ** (states - 1) * (1 - gamma)
    threshold = 0.0 if least == most else (most - least) / weight if weight else math.inf
    size = _MARGIN * threshold or abs(least)
    if size == math.inf:
        raise ValueError(
            f"with {states:,} states and delta {'=' if is_exact else 'known only to be at least'} "
            f"{delta:.3g}, the bound is past the largest float. Try calibration"
        )
    if least > 0:
        return TerminalValue(-math.inf, -threshold, -size, 2, gamma, delta, is_exact)
    return TerminalValue(threshold, math.inf, size, 3, gamma, delta, is_exact)
