"""A portfolio whose agent sets one rule for all the assets."""

import numpy as np
from gymnasium.spaces import Box

from rra_envs.base import Array, Outcome, State
from rra_envs.market import Market
from rra_envs.signals import LIMIT, SIGNALS, signals_of
from rra_envs.trading import Trading

_REACH = 1.56  # just short of a right angle, whose tangent can put all into one asset


class Tilts(Trading):
    """An action tilts equal weights along each of the `SIGNALS`, and last sets the exposure.

    An action of zeros is equal weights, fully invested. The observation is the market's conditions
    and the last action. Neither grows with the assets, and neither can tell one from another: there
    is little to memorise. `features` [date, series] are further conditions.
    """

    id = "rra/Tilts"

    def __init__(self, market: Market, features: Array | None = None, first: int = 0) -> None:
        year = max(round(market.year / market.rebalance), 12)
        super().__init__(market, year, first, None)
        self._signals, self._conditions = signals_of(market, features)
        self._choices, terms = len(SIGNALS) + 1, market.terms
        self._exposures = terms.least_exposure, 1.0, terms.max_leverage
        size = self._conditions.shape[1] + self._choices
        self.observation_space = Box(-LIMIT, LIMIT, (size,), np.float32)
        self.action_space = Box(-1.0, 1.0, (self._choices,), np.float32)
        self.equal_weights = np.zeros((1, self._choices))

    def state_at(self, dates: Array, steps: int) -> State:
        return super().state_at(dates, steps) | {"action": np.zeros((len(dates), self._choices))}

    def observe(self, state: State) -> Array:
        parts = self._conditions[state["date"]], state["action"]
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def orders(self, state: State, actions: Array) -> Array:
        tilts = np.tan(_REACH * actions[:, :-1], dtype=np.float32)
        wishes = 1 + np.einsum("ls,lsa->la", tilts, self._signals[state["date"]])
        exposures = np.interp(actions[:, -1], (-1, 0, 1), self._exposures)
        return self.market.allocate(state["date"], wishes, exposures)

    def advance(self, state: State, actions: Array, random: np.random.Generator) -> Outcome:
        state["action"] = np.minimum(np.maximum(actions, -1), 1)
        return super().advance(state, state["action"], random)
