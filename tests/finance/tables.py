import numpy as np
import pandas as pd

from rra.finance import backtest
from rra.finance.inputs import Inputs
from rra.finance.records import record_of
from rra_envs.markets.terms import TradingTerms

SMALL = {"steps": 8000, "n_envs": 32, "seeds": 1, "folds": 2, "baselines": [], "workers": 1}


def table(rows, freq="B"):
    rows = np.array(rows, float).reshape(len(rows), -1)
    dates = pd.date_range("2020-01-01", periods=len(rows), freq=freq, name="Date")
    return pd.DataFrame(rows, dates, list("ABCDEFGH"[: rows.shape[1]]))


def filled(prices, orders, **terms):
    """The record of these orders, from the first date on."""
    plain = {"lag": 0, "rebalance": 1, "cost_bps": 0, "periods_per_year": 252}
    inputs = Inputs(table(prices), None, None, TradingTerms(**plain | terms), 252)
    decisions = range(0, len(prices) - 1 - inputs.terms.lag, inputs.terms.rebalance)
    return record_of(inputs, decisions, np.array(orders, float))


def earning(returns, **terms):
    """The record of holding one asset that has these returns."""
    return filled(np.cumprod([1, *np.add(1, returns)]), [[1]], **terms)


def trending(days=900, seed=0):
    """So plainly that a few thousand steps learn it, and the agent leaves equal weights."""
    random = np.random.default_rng(seed)
    trends = np.repeat(random.normal(0, 0.008, (days // 60 + 1, 4)), 60, axis=0)[:days]
    return table(100 * np.exp((trends + random.normal(0, 0.008, (days, 4))).cumsum(axis=0)))


def small(prices, objective="sharpe()", **options):
    return backtest(prices, objective, **SMALL | options)
