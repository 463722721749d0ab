"""The environment of a backtest: a parametric portfolio policy, shared by all the assets."""

import numpy as np
from gymnasium.spaces import Box

from rra_envs.base.simulation import Array, State, clip_symmetric
from rra_envs.markets.market import Market
from rra_envs.markets.signals import LIMIT, SIGNALS, signals_of
from rra_envs.markets.trading import Trading

# A tilt is the tangent of an action. Near a right angle, it can put all the weight on one asset.
_MAX_ANGLE = 1.56
# Small inputs make a constant policy be learned before a varying one, which overfits more easily.
_OBSERVATION_SCALE = 0.2


def episode_length(periods_per_year: float, rebalance: int) -> int:
    """Returns the number of decisions in a year, and at least 12."""
    return max(round(periods_per_year / rebalance), 12)


class Tilts(Trading):
    """An action tilts equal weights by each of the `SIGNALS`, and the exposure by each condition.

    The action's last entry is the base exposure, and an action of zeros holds equal weights, fully
    invested. The observation is the market conditions, including those from the `features` [date,
    series]. Neither grows with the number of assets or identifies one, so there is little to
    memorise.
    """

    id = "rra/Tilts"

    def __init__(self, market: Market, features: Array | None = None, first: int = 0) -> None:
        super().__init__(
            market, episode_length(market.periods_per_year, market.rebalance), first, None
        )
        self._signals, self._conditions = signals_of(market, features)
        conditions, terms = self._conditions.shape[1], market.terms
        self._exposures = terms.least_exposure, 1.0, terms.max_leverage
        self.equal_weights = np.zeros((1, len(SIGNALS) + conditions + 1))
        self.observation_space = Box(-LIMIT, LIMIT, (conditions,), np.float32)
        self.action_space = Box(-1.0, 1.0, self.equal_weights.shape[1:], np.float32)

    def initial_state(self, count: int, random: np.random.Generator) -> State:
        """Starts the environments in pairs on the same dates, for a learner's `mirror_noise`."""
        pairs = super().initial_state(-(-count // 2), random)
        return {name: rows.repeat(2, axis=0)[:count] for name, rows in pairs.items()}

    def observe(self, state: State) -> Array:
        return np.asarray(_OBSERVATION_SCALE * self._conditions[state["date"]])

    def orders(self, state: State, actions: Array) -> Array:
        actions, dates = clip_symmetric(actions, 1.0), state["date"]
        tilts, split = np.tan(_MAX_ANGLE * actions[:, :-1], dtype=np.float32), len(SIGNALS)
        scores = 1 + np.einsum("ls,lsa->la", tilts[:, :split], self._signals[dates])
        timing = 1 + np.einsum("lc,lc->l", tilts[:, split:], self._conditions[dates])
        base_exposure = np.interp(actions[:, -1], (-1, 0, 1), self._exposures)
        return self.market.allocate(dates, scores, base_exposure * timing)
