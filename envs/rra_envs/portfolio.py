"""A long-only portfolio on a table of prices."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike

from rra_envs.base import Array, Outcome, Simulation, State, batched_entry_point, none_of
from rra_envs.trading import allocation_space, kept_after_trading, weights_of

WARM_UP = 63
"""How many returns the features look back, and so the row of the first decision."""
_MONTH = 21
_FEATURE_LIMIT = 5.0


def _checked(prices: ArrayLike) -> Array:
    try:
        table = np.array(prices, float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"prices must be numbers, with any dates as the index: {error}") from None
    if table.ndim != 2 or not table.shape[1] or len(table) < WARM_UP + 2:
        raise ValueError(
            f"prices must have shape [dates, assets], with at least {WARM_UP + 2} dates, not "
            f"{list(table.shape)}"
        )
    dates = np.asarray(
        getattr(prices, "index", None) if hasattr(prices, "columns") else range(len(table))
    )
    if dates.dtype.kind == "M" and not (dates[1:] > dates[:-1]).all():
        raise ValueError(
            f"dates must ascend, but do not after {dates[np.argmin(dates[1:] > dates[:-1])]}"
        )
    for row, column in np.argwhere(~((table > 0) & (table < np.inf)))[:1]:
        asset = getattr(prices, "columns", range(table.shape[1]))[column]
        raise ValueError(
            f"prices must be positive, but asset {asset} is {table[row, column]} at {dates[row]}"
        )
    return table


def _features(prices: Array) -> Array:
    """[date, feature] from the prices up to each date, free of the prices' scale."""
    returns = np.diff(np.log(prices), axis=0, prepend=np.log(prices[:1]))

    def trailing(values: Array, days: int) -> Array:
        totals = np.cumsum(values, axis=0)
        return np.concatenate([totals[:days], totals[days:] - totals[:-days]], dtype=float) / days

    recent, usual = (np.sqrt(trailing(returns**2, x).clip(1e-12)) for x in (_MONTH, WARM_UP))
    columns = [
        trailing(returns, WARM_UP) / usual * np.sqrt(WARM_UP),
        np.log(recent / usual),
        np.log(usual / usual.mean(axis=1, keepdims=True)),
    ]
    return np.asarray(np.hstack(columns).clip(-_FEATURE_LIMIT, _FEATURE_LIMIT), np.float32)


class Portfolio(Simulation):
    """Trades at each close of `prices` [date, asset], paying `cost_bps` on what it buys and sells.

    The action holds shares of the assets, then how much to invest; cash earns nothing. Weights
    drift with the prices until the next trade. The reward is the return after costs. The
    observation holds each asset's trend, its change in volatility and its relative volatility, and
    then the weights held. `info` has the risky `weights` that were set, the `turnover` and the
    `cost`, as shares of wealth.

    An episode starts in cash, at a random date, and lasts `episode_length` steps; with None, or too
    few prices, it runs from row 63 to the end.
    """

    id = "rra/Portfolio-v0"
    time_limit: int

    def __init__(
        self,
        prices: ArrayLike | None = None,
        cost_bps: float = 5.0,
        episode_length: int | None = 252,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(render_mode)
        if prices is None:
            raise ValueError(f'give prices, as in gymnasium.make("{self.id}", prices=table)')
        if not 0 <= cost_bps < 10_000:
            raise ValueError(f"cost_bps must be at least 0 and below 10,000, not {cost_bps}")
        if episode_length is not None and episode_length < 1:
            raise ValueError(f"episode_length must be 1 or more, not {episode_length}")
        self._prices, self.cost_bps = _checked(prices), float(cost_bps)
        dates, assets = self._prices.shape
        self.time_limit = int(min(episode_length or dates, dates - 1 - WARM_UP))
        self._features = _features(self._prices)
        # A last row of ones, for the idle step that a vector environment takes before it resets.
        self._growth = np.concatenate([self._prices[1:] / self._prices[:-1], np.ones((1, assets))])
        size = self._features.shape[1] + assets
        self.observation_space = Box(-_FEATURE_LIMIT, _FEATURE_LIMIT, (size,), np.float32)
        self.action_space = allocation_space(assets)

    def arguments(self) -> dict[str, Any]:
        prices = self._prices.tolist()
        return {"prices": prices, "cost_bps": self.cost_bps, "episode_length": self.time_limit}

    def begin(self, count: int, random: np.random.Generator) -> State:
        date = random.integers(WARM_UP, len(self._prices) - self.time_limit, size=count)
        held = np.zeros((count, self._prices.shape[1]))
        return {"date": date, "last_date": date + self.time_limit, "held": held}

    def observe(self, state: State) -> Array:
        return np.concatenate([self._features[state["date"]], state["held"]], 1, dtype=np.float32)

    def advance(self, state: State, actions: Array, random: np.random.Generator) -> Outcome:
        held, weights = state["held"], weights_of(actions)
        kept = kept_after_trading(held, weights, self.cost_bps * 1e-4)
        grown = weights * self._growth[state["date"]]
        growth = 1 + (grown - weights).sum(axis=1)
        state["held"] = grown / growth[:, None]
        state["date"] = np.minimum(state["date"] + 1, state["last_date"])
        turnover = np.abs(kept[:, None] * weights - held).sum(axis=1)
        info = {"weights": weights, "turnover": turnover, "cost": 1 - kept}
        return (
            kept * growth - 1,
            none_of(held),
            state["date"] == state["last_date"],
            info,
        )


make_batched = batched_entry_point(Portfolio)
