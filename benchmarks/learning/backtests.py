"""Backtests on synthetic prices, and the portfolio study of arXiv 2507.08537."""

import argparse
from pathlib import Path

import numpy as np

from rra import finance
from rra.agents.acting.evaluation import margin
from rra.finance.metrics import sharpe

SECTORS = "^GSPC ^GSPE " + " ".join(f"^SP500-{x}" for x in range(15, 65, 5))
PROTOCOL = {"test_start": 2012, "train_years": 5, "validation_years": 1, "test_years": 1}
TERMS = {"the paper's": {"cost_bps": 0, "lag": 0, "rebalance": 1}, "rra's defaults": {}}


def synthetic():
    print("| prices | Sharpe | equal weights | difference | claims an edge | turnover | of equal |")
    for planted in (True, False):
        runs = [
            finance.backtest(
                finance.synthetic_prices(planted=planted, seed=x), baselines=[], seed=x
            )
            for x in range(5)
        ]
        ratios, turnovers = (
            np.array([x.comparison.loc[name] for x in runs]).T for name in ("sharpe", "turnover")
        )
        cells = [f"{x.mean():.2f} ± {margin(x):.2f}" for x in (*ratios, -np.diff(ratios.T)[:, 0])]
        cells += [sum("beats" in str(x.edge) for x in runs), *turnovers.mean(axis=1).round(1)]
        print("planted" if planted else "nothing", *cells, sep=" | ", flush=True)


def mean_yearly_sharpe(returns, picks):
    """Returns the paper's score, the mean yearly Sharpe ratio, for each resample in `picks`."""
    years = [x.to_numpy() for _, x in returns.groupby(returns.index.year)]
    return np.mean(
        [[sharpe(x[y], 252) for y in rows] for x, rows in zip(years, picks, strict=True)], 0
    )


def paper(data):
    if data:
        prices, vix = (finance.read_prices(data / name) for name in ("sectors.csv", "vix.csv"))
    else:
        prices, vix = (
            finance.download_prices(x, "2002-02-11", "2022-12-30", snapshot=f"runs/{name}.csv")
            for name, x in {"sectors": SECTORS, "vix": "^VIX"}.items()
        )
    for name, terms in TERMS.items():
        options = PROTOCOL | terms | {"baselines": ["classical", "learned"]}
        result = finance.backtest(prices[:"2021"], features=vix, **options)
        returns = {name: record.returns for name, record in result.records.items()}
        returns["S&P 500"] = prices.iloc[:, 0].pct_change()[result.returns.index]
        # Blocks of ten days within each year, the same for every strategy.
        random, sizes = np.random.default_rng(0), result.returns.index.year.value_counts(sort=False)
        picks = [(random.integers(n, size=(2000, 26, 1)) + np.arange(10)) % n for n in sizes]
        picks = [
            [np.arange(n), *x.reshape(2000, -1)[:, :n]] for n, x in zip(sizes, picks, strict=True)
        ]
        print(f"\nOn {name} terms: score, and its difference from equal weights\n")
        equal = mean_yearly_sharpe(returns["equal weights"], picks)
        for strategy, series in returns.items():
            score, *_ = scores = mean_yearly_sharpe(series, picks)
            low, high = np.quantile((scores - equal)[1:], [0.025, 0.975])
            print(f"{strategy} | {score:.2f} | {score - equal[0]:+.2f} ({low:+.2f} to {high:+.2f})")
        print(result, result.folds.to_string(), sep="\n", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["synthetic", "paper"])
    parser.add_argument("--data", type=Path, help="with sectors.csv and vix.csv; else downloaded")
    options = parser.parse_args()
    synthetic() if options.study == "synthetic" else paper(options.data)
