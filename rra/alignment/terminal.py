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
    """One inside the range: 0 where that is, and else just inside its finite end."""
    theorem: int
    gamma: float
    delta: float = 1.0
    """The least positive probability that an episode ends within one step fewer than the states."""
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
    """The range for `dsum(gamma, terminal=...)`. If no theorem applies, a ValueError says why.

    Args:
        table_or_env: With `start`, as for `rra.solve`. Only the states that can be reached count.
        rewards: In place of a table: the least and the greatest reward. Then you vouch that some
            policy can end an episode and, but for Theorem 4, that another never does.
        states: How many there are, with the terminal one. One constant reward needs no count.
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

    ending = Ending(table_of(table_or_env, start)[0])
    if not ending.exits.any():
        raise ValueError(
            "Assumption 3 fails: no policy ends an episode, so no terminal value counts"
        )
    least, most = _of_one_sign(float(ending.rewards.min()), float(ending.rewards.max()))
    if least == most and ending.is_deterministic:
        return _constant(gamma, least)
    for state in ending.states[ending.exits.all(axis=1)][:1]:
        raise ValueError(
            f"Assumption 3 fails: in state {state} each action may end the episode, and Theorems 2 "
            "and 3 need a policy that never ends one. Try calibration"
        )
    return _varied(gamma, least, most, len(ending.states) + 1, *ending.delta())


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
        return _constant(gamma, least)
    if deterministic == (delta is not None):
        raise TypeError("give either delta or deterministic=True")
    count = checked(
        "states", states, "a whole number, 2 or more", lambda x: x >= 2 and x.is_integer()
    )
    delta = (
        1.0 if deterministic else checked("delta", delta, "above 0, up to 1", lambda x: 0 < x <= 1)
    )
    return _varied(gamma, least, most, int(count), delta, True)


def _of_one_sign(least: float, most: float) -> tuple[float, float]:
    if least <= 0 <= most:
        raise ValueError(
            f"the rewards run from {least:g} to {most:g}, and the theorems need them all above 0 "
            "or all below. Try calibration"
        )
    return least, most


def _constant(gamma: float, reward: float) -> TerminalValue:
    edge = reward / (1 - gamma)
    return TerminalValue(*((-math.inf, edge) if reward > 0 else (edge, math.inf)), 0.0, 4, gamma)


def _varied(
    gamma: float, least: float, most: float, states: int, delta: float, is_exact: bool
) -> TerminalValue:
    weight = delta * gamma ** (states - 1) * (1 - gamma)
    edge = 0.0 if least == most else (most - least) / weight if weight else math.inf
    size = _MARGIN * edge or abs(least)
    if size == math.inf:
        raise ValueError(
            f"with {states:,} states and delta {'=' if is_exact else 'known only to be at least'} "
            f"{delta:.3g}, the bound is past the largest float. Try calibration"
        )
    if least > 0:
        return TerminalValue(-math.inf, -edge, -size, 2, gamma, delta, is_exact)
    return TerminalValue(edge, math.inf, size, 3, gamma, delta, is_exact)
