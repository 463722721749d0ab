"""morl-baselines' EUPG on fishwood, with its default settings, scored exactly.

It needs `pip install --no-deps morl-baselines` and `pip install wandb pymoo setuptools`.
"""

import argparse
import time

import mo_gymnasium
import numpy as np
import torch
from quantities import expected_meals
from trials import interval, results, table

INTERVAL = 20_000


def meals(catch, _=None):
    catch = torch.as_tensor(catch)
    return torch.minimum(catch[..., 0], catch[..., 1] // 2)


def eupg(steps, seed):
    """At each interval: the CPU seconds, and the values of its policy and its likeliest action."""
    import setuptools  # noqa: F401, for the distutils that morl-baselines imports
    from morl_baselines.single_policy.esr.eupg import EUPG

    torch.manual_seed(seed)
    (env := mo_gymnasium.make("fishwood-v0")).reset(seed=seed)
    agent = EUPG(env, meals, np.ones(2), log=False, seed=seed)

    @torch.no_grad()
    def chance(states, _):
        states = torch.as_tensor(states, dtype=torch.float32)
        return agent.net.distribution(states[:, :1], states[:, [2, 1]]).probs[:, 0].numpy()

    rows, seconds = [], 0
    for _ in range(steps // INTERVAL):
        start = time.process_time()
        agent.train(INTERVAL)
        seconds += time.process_time() - start
        rows.append([seconds, expected_meals(chance), expected_meals(lambda *x: chance(*x) > 0.5)])
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", nargs="*", type=float, default=[], help="that rra took")
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--out", default="runs/quantities")
    parser.add_argument("--workers", type=int, default=2)
    given = parser.parse_args()
    found = np.array(results(eupg, [(given.steps, x) for x in range(5)], given.out, given.workers))
    seconds = np.median(found[..., 0], axis=0)
    places = {*np.searchsorted(seconds, given.seconds), 200_000 // INTERVAL - 1, len(seconds) - 1}
    rows = [
        [f"{(x + 1) * INTERVAL:,}", f"{seconds[x]:.0f}", *map(interval, found[:, x, 1:].T)]
        for x in sorted(x for x in places if x < len(seconds))
    ]
    table(["steps", "seconds", "meals", "with its likeliest action"], *rows)
