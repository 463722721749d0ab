import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import rra
from tests.finance.tables import small, trending

PRICES, FEATURES = trending(), trending(seed=1)[["A"]] - 100
OPTIONS = {"objective": "growth() - max_drawdown()", "folds": 1, "seeds": 2, "cash_rate": 0.02}
OPTIONS |= {"test_start": "2022", "periods_per_year": 261}


@pytest.fixture(scope="module")
def early():
    return small(PRICES[:700], features=FEATURES, **OPTIONS)


def test_it_opens_as_it_was_saved(early, tmp_path):
    early.save(tmp_path)
    loaded = rra.finance.load(tmp_path)
    assert repr(loaded) == repr(early)
    for name in ("weights", "trades", "comparison", "folds"):
        assert_frame_equal(getattr(loaded, name), getattr(early, name), check_freq=False)
    assert loaded.next_weights().equals(early.next_weights())
    for name, right in {"weights": early.weights, "trades": early.trades}.items():
        assert_allclose(pd.read_csv(tmp_path / f"{name}.csv", index_col="Date"), right)
    assert_allclose(pd.read_csv(tmp_path / "returns.csv")["agent"], early.returns)


def test_format_1_opens():
    folder = Path(__file__).parent / "format-1"
    loaded, right = rra.finance.load(folder), json.loads((folder / "values.json").read_text())
    assert_allclose(loaded.metrics[list(right["metrics"])], list(right["metrics"].values()))
    assert_allclose(loaded.next_weights(), right["next_weights"], atol=1e-5)
    assert loaded.inputs.hash == right["hash"]


def test_next_weights_are_what_a_longer_backtest_orders(early):
    whole = small(PRICES, features=FEATURES, **OPTIONS)
    filled = whole.trades.index[-3]
    seen = PRICES.index[PRICES.index.get_loc(filled) - 1]
    revised = (PRICES * [0.9, 1, 0.5, 1])[PRICES.index[690] : seen].iloc[:, ::-1]
    found = early.next_weights(revised, FEATURES[690:])
    assert found.name == seen
    assert_allclose(found, whole.weights.loc[filled], atol=1e-6)
    assert found.std() > 0.01


@pytest.mark.parametrize(
    ("prices", "features", "message"),
    [
        (PRICES[705:], FEATURES, "must go back to a date that the run has"),
        (PRICES[["A", "B", "C"]], FEATURES, "prices of D"),
        (PRICES.assign(E=1), FEATURES, "no asset E"),
        (PRICES[:600], FEATURES, "end before"),
        (PRICES.iloc[699::20], FEATURES, "too few dates"),
        (PRICES, FEATURES[:800], "features of A run from"),
        (PRICES, None, r"given the features \['A'\]"),
        (PRICES * np.where(np.arange(900) > 800, 100, 1)[:, None], FEATURES, "change of unit"),
    ],
)
def test_fresh_prices_must_fit(early, prices, features, message):
    with pytest.raises(ValueError, match=message):
        early.next_weights(prices, features)


def test_nothing_is_overwritten_unasked(early, tmp_path):
    rra.PPO("CartPole-v1", "max()").save(tmp_path)
    (tmp_path / "weights.csv").write_text("mine")
    with pytest.raises(FileExistsError, match=r"weights\.csv"):
        early.save(tmp_path)
    with pytest.raises(FileExistsError, match=r"weights\.csv is not as rra wrote it"):
        early.save(tmp_path, overwrite=True)
    assert (tmp_path / "weights.csv").read_text() == "mine"
    (tmp_path / "weights.csv").unlink()
    early.save(tmp_path, overwrite=True)
    assert rra.load(tmp_path).steps == 0


def test_names_stay_text_and_the_page_needs_nothing_else(tmp_path):
    names = ["=1+1", "</script><img src=x>", "$plotly", "@SUM(A1)"]
    prices = PRICES.set_axis(names, axis=1)
    small(prices, steps=0, features=prices).save(tmp_path)
    assert list(pd.read_csv(tmp_path / "weights.csv"))[1:] == ["'=1+1", *names[1:3], "'@SUM(A1)"]
    assert list(rra.finance.load(tmp_path).weights) == names
    body = (tmp_path / "report.html").read_text().partition("</head>\n<body>")[2]
    assert "&lt;/script&gt;" in body
    assert not any(x in body for x in ("<img", "<script src", "\\u003cimg"))
    assert body.count("Plotly.newPlot") == 4
