"""What a run's folder costs beside a bare `learn`, and what a second worker gives a sweep."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import rra

RUNS = [
    ("PPO", "rra/Wind-v0", 1_000_000),
    ("PPO", "LunarLander-v3", 200_000),
    ("DQN", "CartPole-v1", 200_000),
    ("TD3", "Hopper-v5", 20_000),
]
SWEEP = """
environments = "rra/Wind-v0"
objectives = ["max()", "mean()"]
steps = 1_000_000
seeds = 6
"""


def command(*arguments):
    """Its seconds from start to exit, and what it prints."""
    start, program = time.perf_counter(), Path(sys.executable).with_name("rra")
    printed = subprocess.check_output([program, *map(str, arguments)])
    return time.perf_counter() - start, printed


def runs(folder):
    print("| learner | environment | steps | `learn`, s | `rra train`, s | a checkpoint, ms |")
    for learner, env, steps in RUNS:
        getattr(rra, learner)(env, "dsum(0.99)").learn(6000).evaluate(10)  # fills the cache
        agent, start = getattr(rra, learner)(env, "dsum(0.99)"), time.perf_counter()
        agent.learn(steps)
        learned = time.perf_counter()
        agent.save(folder / "agent", overwrite=True)
        saved = time.perf_counter()
        options = "--algo", learner, "--steps", steps, "--episodes", 10, "--json", "--overwrite"
        seconds = json.loads(command("train", env, *options, "--out", folder / "run")[1])["seconds"]
        figures = f"{learned - start:.1f} | {seconds:.1f} | {1000 * (saved - learned):.0f}"
        print(f"| {learner} | {env} | {steps:,} | {figures} |", flush=True)


def sweeps(folder):
    (file := folder / "sweep.toml").write_text(SWEEP)
    command("sweep", file, "--steps", 5000, "--seeds", 1, "--out", folder / "warm")
    one, two = (command("sweep", file, "--workers", n, "--out", folder / str(n)) for n in (1, 2))
    assert one[1] == two[1]
    print(f"one worker {one[0]:.1f} s, two {two[0]:.1f} s: {one[0] / two[0]:.2f} times as fast")


if __name__ == "__main__":
    print(f"rra train --help: {min(command('train', '--help')[0] for _ in range(3)):.2f} s")
    with tempfile.TemporaryDirectory() as name:
        runs(Path(name))
        sweeps(Path(name))
