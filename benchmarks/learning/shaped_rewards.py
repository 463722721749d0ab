"""Compares `sharpe()` with shaped rewards, by the share of the best Sharpe ratio they reach.

Each contender gets the same hyperparameter search on the regime market, on separate seeds. Its best
settings are then trained again on new seeds.
"""

import json
from itertools import product
from pathlib import Path

import numpy as np
from gymnasium.wrappers import TimeLimit
from joblib import Parallel, delayed

import rra
from rra.agents.acting.evaluation import margin
from rra_envs.markets.regime_market import RegimeMarket, weights_of
from rra_envs.markets.shaping import SHAPES, Shaped

RESULTS = Path("runs/shaped-rewards")
CONTENDERS = {  # the objective, the method and the shape of the reward
    "sharpe()": ("sharpe()", "auto", None),
    "sharpe(), suffix": ("sharpe()", "suffix", None),
    "dsum": ("dsum(0.9)", "auto", None),
    **{shape: ("dsum(0.9)", "auto", shape) for shape in SHAPES},
}
_CHANGES = [{}, {"gae_lambda": 0.5}, {"learning_rate": 3e-4}, {"learning_rate": 3e-3}]
_CHANGES += [{"log_std_init": -1.0}, {"log_std_init": 0.0}]
SEARCH = [{"log_std_init": -0.5} | change for change in _CHANGES]
SEARCH_SEEDS, SEEDS, STEPS = range(100, 103), range(5), (1_000_000, 4_000_000)


def share(contender, settings, steps, seed):
    path = RESULTS / "-".join(map(str, [contender, *sum(settings.items(), ()), steps, seed]))
    if not path.exists():
        market, (objective, method, shape) = RegimeMarket(), CONTENDERS[contender]
        env = TimeLimit(Shaped(market, shape) if shape else market, 252)
        agent = rra.PPO(env, objective, method=method, seed=seed, **settings).learn(steps)
        # The exact moments of what it holds in each regime, at each step of an episode.
        policy, regimes = agent.policy(), np.eye(3)
        weights = [weights_of(policy(regimes, np.zeros(3) if x else None)) for x in range(252)]
        means = (weights * market.means).sum(axis=2)
        variance = ((weights * market.volatilities) ** 2).sum(axis=2).mean() + means.var()
        ratio = means.mean() / np.sqrt(variance) if variance else 0
        path.write_text(json.dumps(ratio / market.sharpe(market.best_weights())))
    return json.loads(path.read_text())


def shares(contender, *axes):
    found = Parallel(-1)(delayed(share)(contender, *job) for job in product(*axes))
    return np.reshape(found, (-1, len(axes[-1])))


if __name__ == "__main__":
    RESULTS.mkdir(parents=True, exist_ok=True)
    print("| trained on | 1M steps | 4M steps | settings, over the preset |")
    for name in CONTENDERS:
        best = SEARCH[shares(name, SEARCH, STEPS[:1], SEARCH_SEEDS).mean(axis=1).argmax()]
        cells = (f"{x.mean():.3f} ± {margin(x):.3f}" for x in shares(name, [best], STEPS, SEEDS))
        print(name, *cells, best, sep=" | ", flush=True)
