"""The study that `rra demo` shows: train on earlier years, and trade the later ones."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
import pandas as pd

from rra.agents import PPO
from rra.algebra.builtins import growth, max_drawdown
from rra_envs.portfolio import WARM_UP, Portfolio

LAST_TRAINING_YEAR = 2015
COST_BPS = 5.0
DAYS_A_YEAR = 252
AGENTS = {
    "sharpe(), episode": ("sharpe()", "episode"),
    "sharpe(), suffix": ("sharpe()", "suffix"),
    "dsum(0.99)": ("dsum(0.99)", "auto"),
}

Strategy = Callable[[Any, float | None], Any]


@dataclass(frozen=True)
class Record:
    returns: "pd.Series[float]"
    """After costs, dated by the close that ends each day."""
    weights: pd.DataFrame
    """Dated by the close at which they were set."""
    turnover: float
    """The mean share of wealth traded a day."""

    def summary(self) -> dict[str, str]:
        yearly = (1 + growth()(self.returns)) ** (DAYS_A_YEAR / len(self.returns)) - 1
        volatility = self.returns.std() * np.sqrt(DAYS_A_YEAR)
        return {
            "Sharpe": f"{self.returns.mean() * DAYS_A_YEAR / volatility:.2f}"
            if volatility
            else "-",
            "return": f"{yearly:.1%}",
            "volatility": f"{volatility:.1%}",
            "drawdown": f"{max_drawdown()(self.returns):.1%}",
            "turnover": f"{self.turnover:.1%}",
        }


def bundled_prices() -> pd.DataFrame:
    from skfolio.datasets import load_sp500_dataset

    prices: pd.DataFrame = load_sp500_dataset()
    return prices


def _training_rows(prices: pd.DataFrame) -> int:
    return int((pd.DatetimeIndex(prices.index).year <= LAST_TRAINING_YEAR).sum())


def untrained(prices: pd.DataFrame, objective: str, method: str, seed: int) -> PPO:
    earlier = prices.iloc[: _training_rows(prices)]
    env = gymnasium.make(
        Portfolio.id, prices=earlier, cost_bps=COST_BPS, episode_length=DAYS_A_YEAR
    )
    return PPO(env, objective, method=method, seed=seed)


def equal_weights(assets: int) -> Strategy:
    return lambda observation, reward: np.ones(assets + 1)


def test(prices: pd.DataFrame, strategy: Strategy) -> Record:
    """Trades from the last close of the training years on, without a break."""
    later = prices.iloc[_training_rows(prices) - 1 - WARM_UP :]
    env = Portfolio(later, COST_BPS, episode_length=None)
    observation, _ = env.reset()
    rewards: list[float] = []
    infos = []
    for day in range(env.time_limit):
        # The agents were trained on episodes of a year, so each year is a new one to them.
        action = strategy(observation, rewards[-1] if day % DAYS_A_YEAR else None)
        observation, reward, _, _, info = env.step(action)
        rewards.append(reward)
        infos.append(info)
    dates = later.index[WARM_UP:]
    weights = pd.DataFrame([info["weights"] for info in infos], dates[:-1], later.columns)
    return Record(
        pd.Series(rewards, dates[1:]), weights, float(np.mean([x["turnover"] for x in infos]))
    )
