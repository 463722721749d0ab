"""How near each learner comes to the exact optimum of small MDPs, with default settings.

A policy is scored exactly, over all its episodes: 0 is the random policy, and 1 the optimum.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import gymnasium
import numpy as np

import rra
from rra.agents.acting.evaluation import margin
from rra.experiments.runs.options import Options
from rra.experiments.runs.plan import Plan
from rra.experiments.sweeps.runner import run_sweep
from rra.workers import Workers

CASES = json.loads((Path(__file__).parents[2] / "tests/cases/mdps.json").read_text())
OBJECTIVES = (
    "max()",
    "min()",
    "dmax(0.8)",
    "mean() - 0.5*variance()",
    "total() + max()",
    "worst_mean(2)",
)
SEEDS = 3


def continuous(P):
    """The sign of a continuous action chooses between the table's two."""
    return gymnasium.wrappers.TransformAction(
        gymnasium.make("rra/Tabular-v0", P=P),
        lambda x: int(x[0] > 0),
        gymnasium.spaces.Box(-1, 1, (1,)),
    )


def random_table(seed, depth=4, width=3, actions=3):
    """Layers of states. Each action has two outcomes, with whole rewards."""
    random = np.random.default_rng(seed)

    def outcomes(layer):
        last, share = layer == depth - 1, round(random.uniform(0.2, 0.8), 2)
        following = (
            [0, 0] if last else ((layer + 1) * width + random.integers(width, size=2)).tolist()
        )
        rewards = random.integers(-3, 4, size=2).tolist()
        return [
            [p, x, r, last] for p, x, r in zip((share, 1 - share), following, rewards, strict=True)
        ]

    return [[outcomes(state // width) for _ in range(actions)] for state in range(depth * width)]


def exact_value(P, objective, choose, states=(0,), rewards=()):
    """`choose(states, rewards)` gives the actions that are equally likely after that history."""
    actions, value = choose(states, rewards), 0.0
    for action in actions:
        for share, state, reward, ends in P[states[-1]][action]:
            later = (*states, state), (*rewards, reward)
            value += share * (
                objective(later[1]) if ends else exact_value(P, objective, choose, *later)
            )
    return value / len(actions)


def chooser(agent):
    def choose(states, rewards):
        policy = agent.policy()
        action = [policy(*step) for step in zip(states, (None, *rewards), strict=True)][-1]
        return [int(action if np.ndim(action) == 0 else action[0] > 0)]

    return choose


def trials(seeds):
    def trial(name, P, objective, learner, seed, steps=50_000, id="rra/Tabular-v0"):
        return Plan(
            {"id": id, "name": name, "P": P}, objective, learner, "auto", {}, steps, seed, 1, [], 0
        )

    for seed in seeds:
        for learner in ("QLearning", "DQN", "PPO"):
            yield from (trial(x["name"], x["P"], x["objective"], learner, seed) for x in CASES)
            for index, objective in enumerate(OBJECTIVES):
                table = random_table(seed * len(OBJECTIVES) + index)
                yield trial(f"random, {objective}", table, objective, learner, seed)
        for case in (x for x in CASES if x["name"] in ("gamble", "memory")):
            for learner in ("TD3", "SAC"):
                yield trial(
                    case["name"],
                    case["P"],
                    case["objective"],
                    learner,
                    seed,
                    6000,
                    f"{__file__}:continuous",
                )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/optimum"))
    parser.add_argument("--learners", nargs="+", default=["QLearning", "DQN", "PPO", "TD3", "SAC"])
    parser.add_argument("--seeds", nargs="+", type=int, default=range(SEEDS))
    parser.add_argument("--workers", type=int, default=2)
    given = parser.parse_args()
    chosen = [each for each in trials(given.seeds) if each.learner in given.learners]
    shares = defaultdict(list)
    for trial, result in run_sweep(chosen, given.out, Workers(given.workers), Options()):
        if isinstance(result, Exception):
            raise result
        P, objective = trial.environment["P"], rra.parse(trial.objective)
        agent = rra.load(given.out / trial.key, trial.make_environment)
        reached = exact_value(P, objective, chooser(agent))
        every_action = range(len(P[0]))
        # Actions that are alike count once, or the late gamble's tree would be too wide.
        random = exact_value(P, objective, lambda s, _, P=P, x=every_action: distinct(P[s[-1]], x))
        best = rra.solve(P, objective).value
        shares[trial.learner, trial.environment["name"]].append(
            (reached - random) / (best - random)
        )
    print("| learner | MDP | optimal runs | share of the way | worst |\n" + "| --- " * 5 + "|")
    for learner in given.learners:
        shares[learner, "random, all"] = [
            x for (by, name), xs in shares.items() if by == learner and "random" in name for x in xs
        ]
    for (learner, name), found in sorted(shares.items()):
        if found:
            found = np.array(found)
            optimal = f"{(found > 1 - 1e-9).sum()} of {len(found)}"
            print(
                f"| {learner} | {name} | {optimal} | "
                f"{found.mean():.3f} ± {margin(found):.3f} | {found.min():.3f} |"
            )


def distinct(by_action, actions):
    return [0] if all(each == by_action[0] for each in by_action) else actions


if __name__ == "__main__":
    main()
