"""Whole `learn` calls beside Stable-Baselines3 and SBX, with the same networks and updates.

Each library runs with one thread and with all, and its better rate counts. Start-up is the time
from importing it to the end of a first short call, less that call's steps at the steady rate.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
import timeit

import peers

PPO = {"n_steps": 2048, "batch_size": 64, "n_epochs": 10, "net_arch": [64, 64]}
PPO_8 = PPO | {"n_steps": 256}
PPO_64 = PPO | {"n_steps": 128, "batch_size": 1024, "n_epochs": 4}
PPO_16 = PPO | {"n_steps": 128, "batch_size": 256}
A2C = {"n_steps": 5, "net_arch": [64, 64]}
REPLAY = {"learning_starts": 100, "n_steps": 1, "gradient_steps": 1}
DQN = REPLAY | {"batch_size": 32, "train_freq": 4, "net_arch": [64, 64]}
DQN |= {"target_update_interval": 1000}
SAC = REPLAY | {"batch_size": 256, "train_freq": 1, "net_arch": [256, 256]}
TD3 = SAC | {"action_noise": 0.1}
CASES = [  # with the steps of the first call, a whole number of rounds
    ("PPO", "CartPole-v1", 1, PPO, 4096),
    ("PPO", "CartPole-v1", 8, PPO_8, 4096),
    ("A2C", "CartPole-v1", 1, A2C, 1000),
    ("A2C", "CartPole-v1", 8, A2C, 2000),
    ("PPO", "LunarLander-v3", 1, PPO, 4096),
    ("PPO", "LunarLander-v3", 8, PPO_8, 4096),
    ("PPO", "Hopper-v5", 1, PPO, 4096),
    ("PPO", "Hopper-v5", 8, PPO_8, 4096),
    ("DQN", "CartPole-v1", 1, DQN, 2000),
    ("DQN", "LunarLander-v3", 1, DQN, 2000),
    ("TD3", "Hopper-v5", 1, TD3, 200),
    ("SAC", "Hopper-v5", 1, SAC, 200),
    ("PPO", "rra/Portfolio-v0", 64, PPO_64, 8192),
    ("PPO", "rra/Wind-v0", 16, PPO_16, 4096),
]
OBJECTIVES = ["dsum(0.99)", "sharpe()", "dmax(0.99)", "dsum(0.99) - variance()"]
OBJECTIVES += ["total() - max().of(observation[0])"]
PRODUCTS = {"TD3": 3 + 2 * 3 + (3 + 2) / 2, "SAC": 3 + 2 * 3 + 3 + 2 * 2}
"""Products of [256, 256] by [256, 256] in an update: targets, critics, actor."""


def rate(learn, steps, seconds):
    """Steps a second of the best of three calls, each of about `seconds`."""
    start = time.perf_counter()
    learn(steps)
    steps *= max(round(seconds / (time.perf_counter() - start)), 1)
    times = []
    for _ in range(3):
        start = time.perf_counter()
        learn(steps)
        times.append(time.perf_counter() - start)
    return steps / min(times)


def measure(library, case, device, seconds=1.0):
    *arguments, steps = CASES[case]
    start = time.perf_counter()
    if library == "rra":
        learn = peers.ours(*arguments, device=device).learn
    else:
        model = peers.peer(library, *arguments, device=device)
        learn = lambda steps: model.learn(steps, reset_num_timesteps=False)  # noqa: E731
    learn(steps)
    first = time.perf_counter() - start
    steady = rate(learn, steps, seconds) if seconds else None
    return {"rate": steady, "first": first}


def product_seconds(threads):
    """Of the quickest product on one thread, ours, NumPy's or torch's, shared perfectly by all."""
    import numpy as np
    import threadpoolctl
    import torch
    from timing import microseconds

    from rra_kernels.capture import captured

    class Ours:
        @captured
        def product(self):
            return tensor @ tensor

    square, ours = np.ones((256, 256), np.float32), Ours()
    tensor = torch.ones(256, 256)
    with threadpoolctl.threadpool_limits(1):
        times = microseconds(ours.product, lambda: square @ square, lambda: tensor @ tensor)
    return min(times) / 1e6 / threads


def beside_peers(cases, device):
    from timing import header, row

    cores, start_ups, shares = len(os.sched_getaffinity(0)), [], []
    names = peers.LIBRARIES.values()
    header("Steps a second", "learner", "environment", "n_envs", *names, "rra / faster peer")
    for case in cases:
        learner, env, n_envs, _, steps = CASES[case]
        job, best = {"case": case, "device": device}, {}
        with tempfile.TemporaryDirectory() as cache:
            cold = peers.in_a_process(__file__, cores, cache, library="rra", seconds=0, **job)
            for library in (x for x in peers.LIBRARIES if peers.has(x, learner)):
                runs = [
                    peers.in_a_process(__file__, n, cache, library=library, **job)
                    for n in (cores, 1)
                ]
                best[library] = (
                    max(x["rate"] for x in runs),
                    runs[0]["first"] - steps / runs[0]["rate"],
                )
        rates, waits = ([best.get(x, ("", ""))[k] for x in peers.LIBRARIES] for k in (0, 1))
        row(learner, env, n_envs, *rates, rates[0] / max(x for x in rates[1:] if x))
        start_ups.append((learner, env, n_envs, cold["first"] - steps / rates[0], *waits))
        if learner in PRODUCTS and device == "cpu":
            shares.append(f"{learner} {rates[0] * PRODUCTS[learner] * product_seconds(cores):.0%}")
    header("Start-up, in seconds", "learner", "environment", "n_envs", "rra, empty cache", *names)
    for each in start_ups:
        row(*each)
    print("\nShare of the matrix-product limit:", ", ".join(shares))


def times_over_the_first(agents, steps, seconds=3):
    """Each other agent's median time over the first's. Short turns give all the same noise."""
    turns, deadline = [], None
    while len(turns) < 6 or time.perf_counter() < deadline:
        turns.append([timeit.timeit(lambda x=x: x.learn(steps), number=1) for x in agents])
        deadline = deadline or time.perf_counter() + seconds  # after the turn that compiles
    return [
        f"{statistics.median(x[k] / x[0] for x in turns[1:]):.2f}" for k in range(1, len(agents))
    ]


def turn(case):
    """The steps of one turn: whole rounds, and a few hundredths of a second if that can be."""
    learner, _, n_envs, settings, steps = CASES[case]
    return (
        n_envs * settings["n_steps"]
        if learner == "PPO"
        else steps // (25 if learner in PRODUCTS else 5)
    )


def by_objective(cases, device):
    from timing import header, row

    header("Time a step, over dsum's", "learner", "environment", "n_envs", *OBJECTIVES[1:])
    for case in cases:
        *arguments, steps = CASES[case]
        agents = [
            peers.ours(*arguments, x, device=device, warm_up=0).learn(steps) for x in OBJECTIVES
        ]
        row(*arguments[:3], *times_over_the_first(agents, turn(case)))


def diagnostics_cost(cases, device):
    from timing import header, row

    header(
        "Time a step, over that with no diagnostics", "learner", "environment", "n_envs", "ratio"
    )
    for case in cases:
        *arguments, steps = CASES[case]
        makers = peers.without_diagnostics, peers.ours
        agents = [make(*arguments, device=device).learn(steps) for make in makers]
        row(*arguments[:3], *times_over_the_first(agents, turn(case)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, nargs="+", default=range(len(CASES)))
    parser.add_argument("--only", choices=["peers", "objectives", "diagnostics"])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--job", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        print(json.dumps(measure(**options.job)))
    else:
        tables = {
            "peers": beside_peers,
            "objectives": by_objective,
            "diagnostics": diagnostics_cost,
        }
        for name in [options.only] if options.only else tables:
            tables[name](options.cases, options.device)
