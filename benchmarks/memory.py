"""The resident memory of a long run, and of a full replay."""

import os
from pathlib import Path

from timing import header, row

import rra


def megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def growth(agent, first, steps):
    """Past the `first` steps, which compile and fill what there is to fill."""
    agent.learn(first)
    before = megabytes()
    agent.learn(steps)
    return megabytes() - before


if __name__ == "__main__":
    header("Memory gained, in MB", "run", "steps", "gained")
    row(
        "PPO, Wind, `sharpe()`",
        "4M",
        growth(rra.PPO("rra/Wind-v0", "sharpe()"), 200_000, 4 * 10**6),
    )
    agent = rra.DQN("CartPole-v1", "dsum(0.99)", buffer_size=50_000, train_freq=8, calibrate=True)
    row("DQN, CartPole, calibrated, a full replay", "1M", growth(agent, 100_000, 10**6))
    # From before the replay exists, so its first pages count too.
    rra.TD3("Hopper-v5", "dsum(0.99)", buffer_size=100).learn(500)
    gained = growth(rra.TD3("Hopper-v5", "dsum(0.99)", learning_starts=10**7), 0, 10**6)
    raw = 4 * (11 + 3 + 1)  # an observation, an action and a reward
    row(
        "TD3, Hopper, filling its replay", "1M", f"{gained:.1f} ({gained / raw:.2f}x the raw {raw})"
    )
