"""Objectives over several quantities, and action masks, with default settings."""

import argparse
import functools
import itertools
import time

import boat
import gymnasium
import numpy as np
from optimum import chooser, exact_value, random_table
from trials import interval, results, table

import rra

TWO_REWARDS = (
    "minimum(total().of(reward[0]), total().of(reward[1]))",
    "total().of(reward[0]) - 2*max().of(reward[1])",
    "reach_avoid(reward[0], reward[1] + 2)",
)
MEALS = "minimum(total().of(reward[0]), floor(total().of(reward[1]) / 2))"
TREASURES = {
    1: 1,
    2: 3,
    3: 5,
    5: 7,
    8: 8,
    16: 9,
    24: 13,
    50: 14,
    74: 17,
    124: 19,
}  # and their steps
SPEED = "sqrt(observation[2]**2 + observation[3]**2)"
PENALTIES = {"max": [0, 50, 150, 500], "total": [10, 30]}


def random_mdp(learner, number, seed):
    """The share of the way from a random policy to the optimum, computed exactly."""
    P, random = random_table(100 + seed * len(TWO_REWARDS) + number), np.random.default_rng(seed)
    for outcome in (x for state in P for action in state for x in action):
        outcome[2] = outcome[2], int(random.integers(-3, 4))
    objective = rra.parse(TWO_REWARDS[number])
    agent = getattr(rra, learner)(gymnasium.make("rra/Tabular-v0", P=P), objective, seed=seed)
    choosers = chooser(agent.learn(50_000)), lambda *_: range(len(P[0]))
    reached, chance = (exact_value(P, lambda x: objective({"reward": x}), y) for y in choosers)
    return (reached - chance) / (rra.solve(P, objective).value - chance)


def mdps(run, seeds):
    rows = []
    for learner in ("QLearning", "DQN", "PPO"):
        shares = run(random_mdp, [(learner, x, y) for x in range(len(TWO_REWARDS)) for y in seeds])
        rows.append([learner, interval(shares, 3), f"{min(shares):.3f}"])
    table(["learner", "share of the way to the optimum", "worst run"], *rows)


def expected_meals(chance_of_fishing, horizon=200):
    """The exact value of a policy on fishwood's (place, wood, fish) [N, 3] and the time."""
    shares = np.zeros((2, horizon + 1, horizon + 1))  # by place (fishing, woods), wood and fish
    shares[1, 0, 0] = 1
    for step in range(horizon):
        fishing, likely = np.zeros_like(shares), shares > 1e-9
        fishing[likely] = chance_of_fishing(np.argwhere(likely), step)
        going = np.stack([shares * fishing, shares * (1 - fishing)])
        shares = 0.9 * going[:, 0] + 0.1 * np.roll(going[:, 0], 1, 2)
        shares += 0.1 * going[:, 1] + 0.9 * np.roll(going[:, 1], 1, 1)
    wood, fish = np.indices(shares.shape[1:])
    return float((shares * np.minimum(fish, wood // 2)).sum())


def fishing(learner, steps, seed):
    """The exact value, and the CPU seconds of training."""
    agent, start = getattr(rra, learner)("fishwood-v0", MEALS, seed=seed), time.process_time()
    agent.learn(steps)
    seconds = time.process_time() - start
    wood_first = rra.Tracker(MEALS).step({"reward": [[0, 1]]}, [False], [False])[1][0, 0]

    def chance(states, step):
        sums = states[:, 1:] if wood_first else states[:, :0:-1]
        lacks_fish = states[:, 2] < states[:, 1] // 2
        raw = np.column_stack([states[:, 0], sums, lacks_fish, np.full(len(states), 200 - step)])
        return agent.deterministic_actions(raw.astype(np.float32))[:, 0] == 0

    return expected_meals(chance), seconds


def fishwood(run, seeds):
    rows = []
    for learner, steps in [("PPO", 1_000_000), ("DQN", 200_000)]:
        values, seconds = np.transpose(run(fishing, [(learner, steps, x) for x in seeds]))
        rows.append(
            [
                learner,
                f"{steps:,}",
                interval(values),
                f"{min(values):.2f}",
                f"{np.median(seconds):.0f}",
            ]
        )
    table(["learner", "steps", "meals", "worst seed", "seconds"], *rows)


def diving(learner, treasure, seed):
    """Whether the agent takes the shortest path to this treasure, if asked for that much."""
    text = f"minimum(total().of(reward[0]) / {treasure}, 1) + 0.01*total().of(reward[1])"
    agent = getattr(rra, learner)("deep-sea-treasure-concave-v0", text, seed=seed)
    evaluation = agent.learn(100_000).evaluate(1)
    found = evaluation.score("total().of(reward[0])").value, evaluation.lengths[0]
    return bool(found == (treasure, TREASURES[treasure]))


def treasure(run, seeds):
    found = run(diving, [("DQN", x, seed) for x in TREASURES for seed in seeds])
    table(
        ["treasure", *TREASURES], ["seeds that find it", *np.reshape(found, (10, -1)).sum(axis=1)]
    )


def boating(learner, steps, seed):
    """The share of the feasible starts from which the agent reaches the goal safely."""
    objective, env = rra.agg.reach_avoid("goal", "safe"), boat.Boat()
    agent = getattr(rra, learner)(boat.Boat, objective, seed=seed, time_limit=boat.STEPS)
    policy, successes = agent.learn(steps).policy(), []
    for start in boat.feasible_starts():
        (observation, info), reward = env.reset(options={"start": start}), None
        for _ in range(boat.STEPS):
            observation, reward, ended, _, info = env.step(policy(observation, reward, info))
            if ended:
                break
        successes.append(min(info.values()) > 0)
    return float(np.mean(successes))


def reach_avoid(run, seeds):
    shares = run(boating, [("TD3", 120_000, seed) for seed in seeds])
    table(
        ["learner", "steps", "success", "worst seed"],
        ["TD3", "120,000", interval(shares, 3), f"{min(shares):.3f}"],
    )


def landing(fold, weight, seed):
    """The mean return and peak speed."""
    text = "total()" + f" - {weight}*{fold}().of({SPEED})" * bool(weight)
    with rra.PPO("LunarLander-v3", text, seed=seed) as agent:
        evaluation = agent.learn(500_000).evaluate(50)
    return evaluation.returns.mean(), evaluation.score(f"max().of({SPEED})").value


def lander(run, seeds):
    rows = []
    for fold, weight in ((x, y) for x, weights in PENALTIES.items() for y in weights):
        returns, peaks = np.transpose(run(landing, [(fold, weight, seed) for seed in seeds]))
        rows.append([f"`{fold}()`", weight, interval(returns, 0), interval(peaks, 3)])
    table(["penalty", "weight", "return", "peak speed"], *rows)


def driving(masks, seed):
    agent = rra.PPO("Taxi-v4", "total()", seed=seed, use_action_masks=masks)
    return agent.learn(200_000).evaluate(1000).returns.mean()


def taxi(run, seeds):
    found = [run(driving, list(itertools.product([x], seeds))) for x in (True, False)]
    table(["with masks", "without"], list(map(interval, found)))


if __name__ == "__main__":
    parts = {x.__name__: x for x in (mdps, fishwood, treasure, reach_avoid, lander, taxi)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=parts)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--out", default="runs/quantities")
    parser.add_argument("--workers", type=int, default=2)
    given = parser.parse_args()
    for name in given.parts or parts:
        parts[name](
            functools.partial(results, folder=given.out, workers=given.workers), given.seeds
        )
