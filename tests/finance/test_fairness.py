"""No table, no later date and no difference of terms may flatter a backtest."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import rra
from rra.cli import main
from rra.finance import synthetic_prices
from rra.finance.prices import structure
from tests.finance.tables import filled, small, table, trending

PRICES = synthetic_prices(4, 8, planted=False)


def untrained(prices=None, **options):
    return small(prices, **{"steps": 0, "folds": 1} | options)


def eventful(seed):
    """With holidays, halts, late listings, delistings, a total loss and a change of calendar."""
    random, prices = np.random.default_rng(seed), trending(seed=seed)
    prices["E"] = trending(seed=seed + 99)["A"]
    prices = prices.mask(random.random(prices.shape) < 0.03)
    for column, longest in enumerate([12, 40, 300, 2000]):
        start = random.integers(300, 800)
        prices.iloc[start : start + random.integers(3, longest), column] = np.nan
    prices.iloc[: random.integers(400), 3] = np.nan
    prices.iloc[random.integers(600, 900) :, 4] = 0
    return pd.concat([prices[:700], prices[700 :: 1 + seed % 2]]).dropna(how="all")


@pytest.mark.parametrize("seed", range(6))
def test_cutting_the_data_off_changes_nothing_before_the_cut(seed):
    random, prices = np.random.default_rng(seed), eventful(seed)
    options = {"test_start": "2021-09", "folds": None, "test_years": 0.75, "steps": 3000}
    options |= {"lag": seed % 3, "baselines": "classical", "delisting_return": -0.3}
    options |= {"features": trending(seed=50)[["A"]], "allow_jumps": True}
    options |= [{}, {"volatility_target": 0.1}, {"short": True, "max_leverage": 2}][seed % 3]
    given = {"prices": prices} if seed % 4 else {"prices": None, "returns": prices.pct_change()}
    whole = small(**given, **options)
    assert len(whole.delistings) > 1
    events = prices.index.searchsorted(whole.delistings["closed"]) - 1
    for cut in [*random.integers(460, len(prices), 2), *events[events > 460][:1]]:
        part = small(**{k: x if x is None else x[:cut] for k, x in given.items()}, **options)
        for name, record in part.records.items():
            for field, found in vars(record).items():
                right = getattr(whole.records[name], field)[: len(found)]
                assert_frame_equal(found, right, check_freq=False, rtol=0, atol=1e-12)
            assert record.returns.index[-1] == prices.index[cut - 1]


def test_nothing_is_earned_across_a_long_gap():
    prices = PRICES.copy()
    prices.iloc[1100:1700, 0] = np.nan
    prices.iloc[1700:, 0] *= 9
    result = untrained(prices, baselines="classical")
    assert "its next price was +" in result.notes[0]
    for record in result.records.values():
        assert record.returns.max() < 0.1
        assert not record.weights["A1"][prices.index[1111] : prices.index[1699]].any()


@pytest.mark.parametrize(("last", "terms", "loss"), [(np.nan, -0.4, 0.2), (0, 0, 0.5), (0, 1, 0.5)])
def test_a_delisting_return_and_a_total_loss(last, terms, loss):
    prices = [[1, 1]] * 2 + [[1, last]] + [[1, np.nan]] * 20
    record = filled(prices, [[0.5, 0.5]], delisting_return=terms)
    assert record.returns[record.returns != 0].tolist() == pytest.approx([-loss])
    assert record.weights.iloc[-1, 1] == 0


def bars(close, seed=0, gaps=0.003):
    random = np.random.default_rng(seed)
    noise = (
        np.exp(random.normal(0, gaps, len(close))),
        1 + random.exponential(0.004, (2, len(close))),
    )
    opening = close.shift().fillna(close) * noise[0]
    high, low = np.maximum(opening, close) * noise[1][0], np.minimum(opening, close) / noise[1][1]
    return pd.DataFrame({"o": opening, "h": high, "l": low, "c": close})


def stale(rows):
    prices = PRICES.copy()
    prices.iloc[rows, 1] = np.nan
    return prices.ffill()


RATES = pd.Series(0.02, PRICES.index)


@pytest.mark.parametrize(
    ("options", "message", "check"),
    [
        ({"prices": bars(PRICES["A1"])}, "h and l enclose o and c", "bars"),
        ({"prices": PRICES.join(bars(PRICES["A1"] / 7)[["l", "c", "h"]])}, "bars", "bars"),
        ({"prices": bars(PRICES["A1"])[["o", "c"]]}, "o and c keep together", "bars"),
        ({"prices": PRICES[["A1"]].assign(ask=PRICES["A1"] * 1.05).round(4)}, "together", "bars"),
        ({"prices": 1 + PRICES.pct_change().ewm(alpha=0.5).mean()}, "gross returns", "returns"),
        ({"prices": 1 + PRICES.pct_change()}, "gross returns", "returns"),
        ({"prices": 100 + 100 * PRICES.pct_change()}, "gross returns", "returns"),
        ({"prices": stale(slice(1500, None))}, "A2 has gone stale", "stale"),
        ({"prices": stale(slice(500, 600))}, "A2 has gone stale", "stale"),
        ({"cash_rate": RATES[:500]}, "cash rates of 0 .* gone stale", "stale"),
        ({"cash_rate": RATES.drop(RATES.index[500:900])}, "gone stale", "stale"),
        ({"features": PRICES.drop(PRICES.index[500:900])}, "features of A1 .* stale", "stale"),
    ],
)
def test_a_misleading_table_is_refused_unless_it_is_allowed(options, message, check):
    with pytest.raises(ValueError, match=f'{message}.*allow="{check}"'):
        untrained(**{"prices": PRICES} | options)
    assert len(untrained(**{"prices": PRICES} | options, allow=check).returns) > 900


@pytest.mark.parametrize("rows", [3, 10, 60, 2000])
def test_bars_are_told_from_assets_by_their_shape(rows):
    found, mistaken = [], []
    for seed in range(100):
        random = np.random.default_rng(seed)
        market = random.normal(0, 0.01, (rows, 1)) + random.normal(0, 0.005, (rows, 5))
        assets = table(random.uniform(20, 200, 5) * np.exp(market.cumsum(axis=0)))
        found.append(structure.bars_in(bars(assets["A"], seed).round(2).to_numpy()))
        mistaken.append(structure.bars_in(assets.to_numpy()))
    assert np.mean([x is not None and x[:2] == (1, 2) for x in found]) > 0.95
    assert sum(x is not None for x in mistaken) <= (rows < 60)


def test_real_prices_pass_at_any_frequency():
    from skfolio.datasets import load_sp500_dataset

    prices = load_sp500_dataset()["1991":]
    for each in (prices, prices / prices.iloc[0], prices.resample("ME").last(), prices[-40:]):
        rra.finance.inputs.prices_of(each, None, None, ())


@pytest.mark.parametrize(("scale", "unit"), [(1, None), (100, None), (100, "percent")])
def test_returns_give_what_their_prices_give(scale, unit):
    returns = scale * PRICES.pct_change()
    returns.iloc[:300, 0] = -99.99
    right = PRICES[1:].copy()
    right.iloc[:299, 0] = np.nan
    found, right = untrained(returns=returns, unit=unit), untrained(right)
    assert_allclose(found.returns, right.returns, atol=1e-12)
    assert_allclose(found.next_weights(returns=returns[-9:], unit=unit), right.next_weights())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prices": PRICES.pct_change()}, "look like returns.*returns="),
        ({"returns": PRICES}, "as prices or cumulative returns do"),
        ({"returns": PRICES.pct_change().assign(A2=PRICES["A2"] / 100)}, "of A2 follow on"),
        ({"returns": 0.01 + PRICES.pct_change()}, "either unit"),
        ({"returns": (1 + PRICES.pct_change()).fillna(0)}, "take 1 off"),
        ({"returns": 12 * PRICES.pct_change()}, "either unit"),
        ({"returns": 100 * PRICES.pct_change(), "unit": "fraction"}, 'more than all.*"percent"'),
    ],
)
def test_returns_and_prices_are_not_taken_for_each_other(options, message):
    with pytest.raises(ValueError, match=message):
        untrained(**options)


def test_the_command_takes_returns(tmp_path, capsys):
    (100 * PRICES.pct_change()).to_csv(file := tmp_path / "returns.csv.gz")
    options = "--steps 0 --seeds 1 --folds 1 --workers 1 --baselines equal-weights --out"
    main(["backtest", "--returns", str(file), *options.split(), str(tmp_path)])
    assert_allclose(rra.finance.load(tmp_path).returns, untrained(PRICES[1:]).returns, atol=1e-12)
    main(["weights", str(tmp_path), str(file), "--returns"])
    assert "A1,0.25" in capsys.readouterr().out


@pytest.mark.parametrize(
    "terms",
    [
        {"volatility_target": 0.05},
        {"volatility_target": 0.3, "max_leverage": 2, "cash_rate": 0.03},
        {"max_leverage": 0.6},
        {"max_leverage": 2, "min_exposure": 1.5},
    ],
)
def test_an_untrained_agent_has_no_edge_on_any_terms(terms):
    result = untrained(PRICES, baselines="classical", **terms)
    assert_allclose(result.returns, result.records["equal weights"].returns, atol=1e-12)
    assert "no edge" in str(result.edge)
    if target := terms.get("volatility_target"):
        assert_allclose(result.comparison.loc["volatility"], target, 0.25)


def test_the_optimised_baselines_may_go_short_where_the_agent_may():
    prices = PRICES.assign(A4=PRICES["A1"] * PRICES["A4"] ** 0.1 * 0.999 ** np.arange(len(PRICES)))
    prices["A1"] *= 1.001 ** np.arange(len(PRICES))
    result = untrained(prices, baselines="maximum Sharpe", short=True, max_leverage=2)
    first = result.records["maximum Sharpe"].weights.iloc[0]
    assert (first.sum(), first.abs().sum()) == pytest.approx((1, 2), abs=0.01)


def test_the_verdict_is_on_the_objective():
    result = small(trending(), "worst_mean(5)", rebalance=5, folds=1)

    def by_hand(name):
        weekly = (1 + result.records[name].returns).groupby(np.arange(len(result.returns)) // 5)
        years = np.array_split(weekly.prod().to_numpy() - 1, 2)
        return np.mean([np.sort(x)[:5].mean() for x in years])

    difference, low, high = result.edge
    assert difference == pytest.approx(by_hand("agent") - by_hand("equal weights"))
    assert 0 < low < difference < high
    assert f"beats equal weights: its worst_mean(5) differs by {difference:+.3g}" in repr(result)
    sharpe = result.comparison.loc["sharpe"]
    assert result.sharpe_edge.difference == pytest.approx(sharpe["agent"] - sharpe["equal weights"])


def test_the_portfolio_environment_trades_a_period_late():
    import gymnasium

    env = gymnasium.make("rra/Portfolio-v0", prices=PRICES)
    env.reset(seed=0)
    assert [env.step(np.ones(5))[4]["turnover"] > 0.9 for _ in range(2)] == [False, True]
