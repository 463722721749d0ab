"""A portfolio whose agent sets one rule for all the assets."""

import numpy as np
from gymnasium.spaces import Box

from rra_envs.base.simulation import Array, State, within
from rra_envs.markets.market import Market
from rra_envs.markets.signals import LIMIT, SIGNALS, signals_of
from rra_envs.markets.trading import Trading

_REACH = 1.56  # just short of a right angle, whose tangent can put all into one asset
_FAINT = 0.2  # so that a steady rule is learned before one that changes, which is easier to overfit


def episode_length(year: float, rebalance: int) -> int:
    """A year's decisions, and 12 at least."""
    return max(round(year / rebalance), 12)


class Tilts(Trading):
    """An action tilts equal weights by each of the `SIGNALS`, and the exposure by each condition.

    Its last entry is the usual exposure. All zeros is equal weights, fully invested. The
    observation is the market's conditions, with those of the `features` [date, series]. Nothing
    grows with the assets or can tell one from another, so there is little to memorise.
    """

    id = "rra/Tilts"

    def __init__(self, market: Market, features: Array | None = None, first: int = 0) -> None:
        super().__init__(market, episode_length(market.year, market.rebalance), first, None)
        self._signals, self._conditions = signals_of(market, features)
        conditions, terms = self._conditions.shape[1], market.terms
        self._exposures = terms.least_exposure, 1.0, terms.max_leverage
        self.equal_weights = np.zeros((1, len(SIGNALS) + conditions + 1))
        self.observation_space = Box(-LIMIT, LIMIT, (conditions,), np.float32)
        self.action_space = Box(-1.0, 1.0, self.equal_weights.shape[1:], np.float32)

    def begin(self, count: int, random: np.random.Generator) -> State:
        """In pairs on the same dates, for a learner's `mirror_noise`."""
        pairs = super().begin(-(-count // 2), random)
        return {name: rows.repeat(2, axis=0)[:count] for name, rows in pairs.items()}

    def observe(self, state: State) -> Array:
        return np.asarray(_FAINT * self._conditions[state["date"]])

    def orders(self, state: State, actions: Array) -> Array:
        actions, dates = within(actions, 1.0), state["date"]
        tilts, split = np.tan(_REACH * actions[:, :-1], dtype=np.float32), len(SIGNALS)
        wishes = 1 + np.einsum("ls,lsa->la", tilts[:, :split], self._signals[dates])
        timing = 1 + np.einsum("lc,lc->l", tilts[:, split:], self._conditions[dates])
        usual = np.interp(actions[:, -1], (-1, 0, 1), self._exposures)
        return self.market.allocate(dates, wishes, usual * timing)
