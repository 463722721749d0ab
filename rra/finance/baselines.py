"""The classical portfolios that an agent is compared with. They trade on the same terms."""

import warnings

import numpy as np

from rra.finance.inputs import Inputs
from rra.finance.splits import Split
from rra_envs.base.simulation import Array

EQUAL, HOLD = "equal weights", "buy and hold"
OPTIMISED = "minimum variance", "maximum Sharpe"


def _orders(inputs: Inputs, decisions: range, scores: Array) -> Array:
    """Returns orders [decision, asset] in proportion to `scores`, as fully invested as allowed."""
    count, exposure = len(decisions), max(np.abs(scores).sum() / scores.sum(), 1)
    given = np.array(decisions), np.tile(scores, (count, 1)), np.full(count, exposure)
    return inputs.market().allocate(*given)


def equal_orders(inputs: Inputs, decisions: range) -> Array:
    return _orders(inputs, decisions, np.ones(inputs.prices.shape[1]))


def held_orders(inputs: Inputs, decisions: range) -> Array:
    """Returns the one order of buy and hold, or under a volatility target one per decision.

    Those later orders only rescale the drifted weights.
    """
    if not inputs.terms.volatility_target:
        return equal_orders(inputs, decisions[:1])
    market, rows = inputs.market(), slice(decisions[0], decisions[-1] + 1, decisions.step)
    kept = np.logical_and.accumulate(market.listed[decisions[0] :], axis=0)
    shares = np.zeros(market.filled.shape)
    first = market.filled[decisions[0]]
    np.divide(market.filled[decisions[0] :], first, shares[decisions[0] :], where=kept)
    return market.allocate(np.array(decisions), shares[rows], np.ones(len(decisions)))


def _optimum(name: str, returns: Array, cap: float, max_short: float) -> Array:
    """Returns skfolio's minimum-variance or maximum-Sharpe weights for these excess returns."""
    from skfolio.moments import LedoitWolf
    from skfolio.optimization import MeanRisk, ObjectiveFunction
    from skfolio.prior import EmpiricalPrior

    # If no portfolio has a positive mean, maximising the ratio is ill-posed: minimise the variance.
    best_mean = np.sort(returns.mean(axis=0))[::-1] @ np.diff(
        np.minimum(cap * np.arange(returns.shape[1] + 1), 1)
    )
    by_ratio = name == OPTIMISED[1] and best_mean > 0
    model = MeanRisk(
        objective_function=ObjectiveFunction["MAXIMIZE_RATIO" if by_ratio else "MINIMIZE_RISK"],
        prior_estimator=EmpiricalPrior(covariance_estimator=LedoitWolf()),
        max_weights=cap,
        min_weights=-cap if max_short else 0.0,
        max_short=max_short or None,
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # skfolio warns when it repairs a covariance
        return np.asarray(model.fit(returns).weights_).clip(-cap if max_short else 0)


def optimised_orders(name: str, inputs: Inputs, split: Split, decisions: range) -> Array:
    """Returns the orders of an `OPTIMISED` baseline, fitted on training and validation data."""
    past = inputs.until(split.test).market()
    starts = np.maximum(past.priced.argmax(axis=0), split.training)
    # The window is cut to the shortest history, so a recently listed asset waits for a later fold.
    history = past.listed[-1] * past.priced[split.training :].sum(axis=0)
    chosen = past.listed[-1] & (history >= history.max() / 2)
    chosen |= not chosen.any()
    max_short = inputs.terms.short * max(inputs.terms.max_leverage - 1, 0) / 2
    weights, cap = chosen / chosen.sum(), min(inputs.terms.max_weight or 1, 1)
    if chosen.sum() * cap > 1 and history.max() > 4:
        returns = (past.growth - past.cash_growth[:, None])[starts[chosen].max() :, chosen]
        weights[chosen] = _optimum(name, returns, cap, max_short)
    return _orders(inputs, decisions, weights)
