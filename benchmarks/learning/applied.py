"""The applied problems of examples/, with default settings and no presets.

Each is trained on its own objective, under the default method and under `suffix`, and on the usual
workaround, a discounted sum of its rewards. All are scored on the objective.
"""

import argparse
import sys
from pathlib import Path

import exact_scores
import numpy as np
from trials import interval, results, table

import rra

sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))
import more_problems
import problems

BILL = "-12*max().of(grid) - total().of(cost)"
# The environment, the objective if it is not the environment's own, and the episodes to score, or a
# function that gives the exact value.
PROBLEMS = {
    "Battery": (problems.Battery, None, 100),
    "Bill": (problems.Battery, BILL, 100),
    "DesignSearch": (problems.DesignSearch, None, exact_scores.design_search),
    "Inventory": (problems.Inventory, None, 200),
    "Routing": (problems.Routing, None, exact_scores.routing),
    "Reservoir": (more_problems.Reservoir, None, 200),
    "Autoscaler": (more_problems.Autoscaler, None, 200),
    "Infusion": (more_problems.Infusion, None, 200),
    "Fishery": (more_problems.Fishery, None, 200),
    "WindMax": ("rra/Wind-v0", "max()", 1),
    "WindMean": ("rra/Wind-v0", "mean()", 1),
}
CASES = [
    *["Battery:PPO:400", "Battery:PPO:2000", "Bill:PPO:2000", "Battery:SAC:30"],
    *["DesignSearch:PPO:500", "Inventory:PPO:300", "Inventory:DQN:100"],
    *["Routing:PPO:500", "Routing:DQN:50", "Reservoir:PPO:300", "Autoscaler:PPO:300"],
    *["Autoscaler:DQN:100", "Infusion:PPO:300", "Fishery:PPO:300", "Fishery:DQN:100"],
    *[f"Wind{name}:PPO:{steps}" for name in ("Max", "Mean") for steps in (30, 100, 500)],
]
CONTENDERS = "auto", "suffix", "dsum"


def score(problem, learner, thousands, contender, seed):
    env, objective, episodes = PROBLEMS[problem]
    objective = objective or env.objective
    settings = {"time_limit": getattr(env, "steps", None), "seed": seed, "use_preset": False}
    if contender == "dsum":
        agent = getattr(rra, learner)(env, "dsum(0.99)", **settings)
    else:
        agent = getattr(rra, learner)(env, objective, method=contender, **settings)
    agent.learn(1000 * int(thousands))
    if callable(episodes):
        return episodes(agent, env())
    return agent.evaluate(episodes).score(objective).value


def best_threshold_for_the_bill():
    env = problems.Battery()
    env.objective = BILL

    def rule(threshold):
        return lambda seen: [(threshold - seen[1]) / env.power]

    return more_problems.best_rule(env, rule, np.arange(5, 6.2, 0.1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help="problem:learner:thousand steps")
    parser.add_argument("--contenders", nargs="+", default=CONTENDERS, choices=CONTENDERS)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--out", default="runs/applied")
    parser.add_argument("--workers", type=int, default=2)
    given = parser.parse_args()
    cases = [case.split(":") for case in given.cases]
    trials = [(*x, y, seed) for x in cases for y in given.contenders for seed in given.seeds]
    found = iter(results(score, trials, given.out, given.workers))
    rows = []
    for problem, learner, thousands in cases:
        scores = [[next(found) for _ in given.seeds] for _ in given.contenders]
        cells = [f"{interval(x, 3)} ({min(x):.3f})" for x in scores]
        rows.append([problem, learner, f"{thousands}k", *cells])
    table(["problem", "learner", "steps", *(f"{x} (worst)" for x in given.contenders)], *rows)
    if any(problem == "Bill" for problem, *_ in cases):
        print(f"\nThe best threshold rule's bill: {best_threshold_for_the_bill():.1f}")
