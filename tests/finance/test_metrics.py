import empyrical
import numpy as np
import pytest

from rra.finance.metrics import metrics_of
from rra.finance.verdict import Edge, sharpe_edge
from tests.finance.tables import earning, filled


@pytest.mark.parametrize("seed", range(6))
def test_beside_empyrical(seed, monkeypatch):
    # Its releases for NumPy 2 ask for a peewee that is too old for yfinance.
    monkeypatch.setattr(np, "NINF", -np.inf, raising=False)
    random = np.random.default_rng(seed)
    record = earning(random.normal(5e-4, 0.01, random.integers(30, 2000)), cash_rate=seed / 100)
    returns, cash = record.returns, (1 + seed / 100) ** (1 / 252) - 1
    right = {
        "annual_return": empyrical.annual_return(returns),
        "volatility": empyrical.annual_volatility(returns),
        "sharpe": empyrical.sharpe_ratio(returns, cash),
        "sortino": empyrical.sortino_ratio(returns, cash),
        "calmar": empyrical.calmar_ratio(returns - cash),
        "max_drawdown": -empyrical.max_drawdown(returns),
        "expected_shortfall": -empyrical.conditional_value_at_risk(returns),
    }
    found = metrics_of(record, 252)
    assert {name: found[name] for name in right} == pytest.approx(right, rel=1e-9)


def test_turnover_and_costs_are_yearly():
    metrics = metrics_of(filled(np.ones((5, 2)), [[1, 0], [0, 1]] * 2, cost_bps=1), 12)
    assert (metrics["turnover"], metrics["costs"]) == pytest.approx((21, 21e-4), rel=1e-3)


def test_the_interval_has_the_width_of_the_closed_form():
    """Memmel's, for normal returns: the variance is about 2 (1 - correlation) / periods."""
    shared, *own = np.random.default_rng(0).normal(0, 0.01, (3, 5000))
    edge = sharpe_edge(*(earning(2 * shared + x) for x in own), 252)
    assert edge.high - edge.low == pytest.approx(3.92 * np.sqrt(252 * 2 * 0.2 / 5000), rel=0.12)
    assert edge.low < edge.difference < edge.high


def test_the_interval_widens_where_returns_come_in_runs():
    noise = np.random.default_rng(0).normal(0, 0.01, (2, 1000)).repeat(4, axis=1)
    edge = sharpe_edge(*map(earning, noise), 252)
    assert edge.high - edge.low > 1.6 * 3.92 * np.sqrt(252 * 2 / 4000)


@pytest.mark.parametrize(
    ("edge", "words"),
    [
        (Edge(0.3, 0.1, 0.5), "beats"),
        (Edge(0.3, -0.1, 0.7), "no edge"),
        (Edge(1e-9, 1e-10, 1e-8), "no edge"),
        (Edge(-0.3, -0.5, -0.1), "loses to"),
        (Edge(np.nan, np.nan, np.nan), "undefined"),
    ],
)
def test_the_verdict(edge, words):
    assert words in str(edge)
