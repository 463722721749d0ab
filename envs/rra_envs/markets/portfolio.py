"""A portfolio on a table of prices, with an action for each asset."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike

from rra_envs.base.simulation import Array, State, batched_entry_point, clip_symmetric
from rra_envs.markets.market import Market
from rra_envs.markets.terms import TradingTerms
from rra_envs.markets.trading import Trading

WARM_UP = 63
"""The look-back of the features in periods, and so the row of the first decision."""
_MONTH = 21
_FEATURE_LIMIT = 5.0
_DEFAULT_TERMS: dict[str, Any] = {"rebalance": 1, "min_exposure": 0.0}


def _features(market: Market) -> Array:
    """Returns scale-free features [date, feature], each from the prices up to its date."""
    returns = np.log(np.vstack([np.ones(market.assets), market.growth.clip(1e-3)]))

    def trailing(values: Array, days: int) -> Array:
        totals = np.cumsum(values, axis=0)
        return np.concatenate([totals[:days], totals[days:] - totals[:-days]], dtype=float) / days

    recent, long_run = (np.sqrt(trailing(returns**2, x).clip(1e-12)) for x in (_MONTH, WARM_UP))
    counted = market.listed | ~market.listed.any(axis=1, keepdims=True)
    columns = [
        trailing(returns, WARM_UP) / long_run * np.sqrt(WARM_UP),
        np.log(recent / long_run),
        np.log(long_run / long_run.mean(axis=1, keepdims=True, where=counted)),
    ]
    return np.asarray(np.hstack(columns).clip(-_FEATURE_LIMIT, _FEATURE_LIMIT), np.float32)


class Portfolio(Trading):
    """Trades `prices` [date, asset] on `TradingTerms`: by default every period, with a lag of 1.

    The action holds each asset's relative weight, and then the gross exposure, from its minimum (0)
    to its maximum (1). The observation holds each asset's trend, its change in volatility and its
    relative volatility, and then the weights held or, while an order is pending, the latest order.
    With `episode_length=None`, or too few prices, an episode runs from row 63 to the end.
    """

    id = "rra/Portfolio-v0"

    def __init__(
        self,
        prices: ArrayLike | None = None,
        cost_bps: float = 5.0,
        episode_length: int | None = 252,
        render_mode: str | None = None,
        **terms: Any,
    ) -> None:
        if prices is None:
            raise ValueError(f'give prices, as in gymnasium.make("{self.id}", prices=table)')
        market = Market(prices, TradingTerms(cost_bps, **_DEFAULT_TERMS | terms))
        # The dates are dropped, so that `arguments`, which has none, rebuilds the same market.
        market = Market(
            market.prices, replace(market.terms, periods_per_year=market.periods_per_year)
        )
        super().__init__(market, episode_length, WARM_UP, render_mode)
        self._features = _features(market)
        size = self._features.shape[1] + market.assets
        self.observation_space = Box(-_FEATURE_LIMIT, _FEATURE_LIMIT, (size,), np.float32)
        self._lowest = np.append(np.full(market.assets, -1.0 if market.terms.short else 0.0), 0)
        self.action_space = Box(self._lowest.astype(np.float32), 1.0, dtype=np.float32)

    def arguments(self) -> dict[str, Any]:
        terms = asdict(self.market.terms)
        return {"prices": self.market.prices.tolist(), "episode_length": self.time_limit, **terms}

    def observe(self, state: State) -> Array:
        weights = state["orders"][:, 0] if self.delay else state["held"]
        seen = np.concatenate([self._features[state["date"]], weights], 1, dtype=np.float32)
        return clip_symmetric(seen, _FEATURE_LIMIT)

    def orders(self, state: State, actions: Array) -> Array:
        actions, terms = np.minimum(np.maximum(actions, self._lowest), 1.0), self.market.terms
        min_exposure = terms.least_exposure
        exposures = min_exposure + (terms.max_leverage - min_exposure) * actions[:, -1]
        return self.market.allocate(state["date"], actions[:, :-1], exposures)


make_batched = batched_entry_point(Portfolio)
