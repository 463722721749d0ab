"""The classical portfolios that an agent has to beat. They are long only, and fully invested."""

import warnings

import numpy as np

from rra.finance.folds import Fold
from rra.finance.inputs import Inputs
from rra_envs.base import Array
from rra_envs.market import Market

EQUAL, HOLD = "equal weights", "buy and hold"
OPTIMISED = "minimum variance", "maximum Sharpe"


def _shares(sizes: Array) -> Array:
    return np.asarray(sizes / sizes.sum(axis=-1, keepdims=True).clip(1e-300))


def equal_orders(market: Market, decisions: range) -> Array:
    return _shares(market.listed[decisions].astype(float))


def _optimum(name: str, returns: Array, cap: float) -> Array:
    from skfolio.moments import LedoitWolf
    from skfolio.optimization import MeanRisk, ObjectiveFunction
    from skfolio.prior import EmpiricalPrior

    # Where nothing beats cash, the best ratio is not that of any sensible portfolio.
    best_mean = np.sort(returns.mean(axis=0))[::-1] @ np.diff(
        np.minimum(cap * np.arange(returns.shape[1] + 1), 1)
    )
    by_ratio = name == OPTIMISED[1] and best_mean > 0
    model = MeanRisk(
        objective_function=ObjectiveFunction["MAXIMIZE_RATIO" if by_ratio else "MINIMIZE_RISK"],
        prior_estimator=EmpiricalPrior(covariance_estimator=LedoitWolf()),
        max_weights=cap,
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of a covariance that it has had to mend
        return np.asarray(model.fit(returns).weights_).clip(0)


def optimised_orders(name: str, inputs: Inputs, fold: Fold, decisions: range) -> Array:
    """skfolio's, from the fold's training and validation, among the assets that have a history."""
    past = inputs.until(fold.test).market()
    starts = np.maximum(past.priced.argmax(axis=0), fold.training)
    # Each asset shortens the window to its own history, so a young one waits for a later fold.
    history = np.where(past.listed[-1], fold.test - starts, 0)
    chosen = past.listed[-1] & (history >= history.max() / 2)
    weights, cap = chosen / chosen.sum(), min(inputs.terms.max_weight or 1, 1)
    if chosen.sum() * cap > 1 and history.max() > 2:
        returns = (past.growth - past.cash_growth[:, None])[starts[chosen].max() :, chosen]
        weights[chosen] = _optimum(name, returns, cap)
    return _shares(weights * inputs.until(decisions[-1]).market().listed[decisions])
