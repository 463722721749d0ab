"""A regime-switching market in which the best Sharpe ratio is known."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike

from rra_envs.base.simulation import (
    Array,
    Outcome,
    Simulation,
    State,
    all_false,
    batched_entry_point,
)

MEANS = np.array([[12, 4, 3], [2, 10, 3], [6, 3, 1.5]]) * 1e-4
VOLATILITIES = np.array([[1.0, 1.2, 0.4], [1.5, 0.9, 0.4], [4.0, 3.0, 1.2]]) * 1e-2
REDRAW_PROBABILITY = 0.05


def weights_of(actions: Array) -> Array:
    """Maps actions to the risky assets' weights. Unlike a softmax, it can reach exactly 0 and 1."""
    clipped = np.clip(actions, 0.0, 1.0, dtype=np.float64)
    shares, invested = clipped[..., :-1], clipped[..., -1:]
    total = shares.sum(axis=-1, keepdims=True)
    return np.asarray(invested * shares / np.where(total > 0, total, 1.0))


class RegimeMarket(Simulation):
    """Independent normal returns, whose `means` and `volatilities` [regime, asset] follow a regime.

    The observation is the regime, one-hot; each step it is redrawn with probability 0.05. The
    action holds shares of the assets, then how much to invest; cash earns nothing. The reward is
    the portfolio's return, and `info` holds the risky assets' `weights` and their sum, `exposure`.
    """

    id = "rra/RegimeMarket-v0"

    def __init__(
        self,
        means: ArrayLike = MEANS,
        volatilities: ArrayLike = VOLATILITIES,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(render_mode)
        self.means, self.volatilities = np.array(means, float), np.array(volatilities, float)
        if (
            self.means.ndim != 2
            or not self.means.size
            or self.means.shape != self.volatilities.shape
        ):
            raise ValueError(
                "means and volatilities must both have shape [regimes, assets], not "
                f"{list(self.means.shape)} and {list(self.volatilities.shape)}"
            )
        if not np.isfinite(self.means + self.volatilities).all() or self.volatilities.min() <= 0:
            raise ValueError("means must be finite, and volatilities finite and positive")
        regimes, assets = self.means.shape
        self.observation_space = Box(0.0, 1.0, (regimes,), np.float32)
        self.action_space = Box(0.0, 1.0, (assets + 1,), np.float32)

    def arguments(self) -> dict[str, Any]:
        return {"means": self.means.tolist(), "volatilities": self.volatilities.tolist()}

    def initial_state(self, count: int, random: np.random.Generator) -> State:
        return {"regime": random.integers(len(self.means), size=count)}

    def observe(self, state: State) -> Array:
        return np.asarray(state["regime"][:, None] == np.arange(len(self.means)), np.float32)

    def transition(self, state: State, actions: Array, random: np.random.Generator) -> Outcome:
        regime, weights = state["regime"], weights_of(actions)
        returns = self.means[regime] + self.volatilities[regime] * random.normal(size=weights.shape)
        redrawn = self.initial_state(len(regime), random)["regime"]
        state["regime"] = np.where(random.random(len(regime)) < REDRAW_PROBABILITY, redrawn, regime)
        return (
            (weights * returns).sum(axis=1),
            all_false(regime),
            all_false(regime),
            {"weights": weights, "exposure": weights.sum(axis=1)},
        )

    def sharpe(self, weights: ArrayLike) -> float:
        """Returns the exact per-step Sharpe ratio of holding `weights` [regime, asset]."""
        means = (self.means * np.asarray(weights)).sum(axis=1)
        variances = ((self.volatilities * np.asarray(weights)) ** 2).sum(axis=1)
        std = np.sqrt(variances.mean() + means.var())
        return float(means.mean() / std) if std else 0.0

    def best_weights(self) -> Array:
        """Returns the weights [regime, asset] with the best Sharpe ratio, at most 1 in total."""
        sharpe_ratios = np.maximum(self.means, 0) / self.volatilities
        weights = (
            sharpe_ratios / self.volatilities / (1 + (sharpe_ratios**2).sum(axis=1, keepdims=True))
        )
        return np.asarray(weights / (weights.sum(axis=1).max() or 1))


make_batched = batched_entry_point(RegimeMarket)
