"""Measures the speed of the batched markets, and of whole backtests by number of assets."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from timing import header, machine, microseconds, row

from rra import finance
from rra_envs.base.simulation import Batched
from rra_envs.markets.market import Market
from rra_envs.markets.portfolio import Portfolio
from rra_envs.markets.terms import TradingTerms
from rra_envs.markets.tilts import Tilts

ASSETS, NUM_ENVS = (12, 50, 500), (128, 1024)
MARKETS = {
    "a backtest's, weekly": lambda prices: Tilts(Market(prices, TradingTerms())),
    "a backtest's, daily": lambda prices: Tilts(Market(prices, TradingTerms(rebalance=1))),
    "`rra/Portfolio-v0`": Portfolio,
}


def steps_per_second(simulation, num_envs):
    env = Batched(simulation, num_envs)
    env.reset(seed=0)
    actions = np.random.default_rng(0).uniform(0, 0.4, env.action_space.shape).astype(np.float32)
    return num_envs * 1e6 / microseconds(lambda: env.step(actions))[0]


def measure(assets, options):
    from skfolio.datasets import load_sp500_dataset

    prices = finance.synthetic_prices(assets) if assets else load_sp500_dataset()["1991":]
    start = time.perf_counter()
    finance.backtest(prices, **options)
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return time.perf_counter() - start, int(peak) / 1e3


def in_a_process(assets, **options):
    printed = subprocess.check_output([sys.executable, __file__, json.dumps([assets, options])])
    return json.loads(printed)


if __name__ == "__main__" and sys.argv[1:]:
    print(json.dumps(measure(*json.loads(sys.argv[1]))))
elif __name__ == "__main__":
    print(machine())
    header(
        "Steps a second", "environment", "parallel environments", *(f"{x} assets" for x in ASSETS)
    )
    for name, make in MARKETS.items():
        for num_envs in NUM_ENVS:
            rates = (steps_per_second(make(finance.synthetic_prices(x)), num_envs) for x in ASSETS)
            row(name, num_envs, *rates)
    header("One fold and seed, on 20 years", "assets", "seconds", "peak MB", "seconds with skfolio")
    for assets in (20, 125, 250, 500):
        one = {"folds": 1, "seeds": 1, "workers": 1}
        row(assets, *in_a_process(assets, baselines=[], **one), in_a_process(assets, **one)[0])
    print(f"\nDefaults, on skfolio's 20 stocks (10 folds of 5 seeds): {in_a_process(0)[0]:.0f} s")
