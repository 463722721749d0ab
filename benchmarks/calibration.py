"""Calibration beside a copy of the rewards, and `add` as the episodes mount up."""

import numpy as np
import torch
from timing import header, machine, microseconds, row

import rra

BATCHES = [(10_000, 1000, "float32"), (10_000, 1000, "float64"), (300, 30_000, "float32")]
BATCHES += [(100_000, 100, "float32"), (100, 200, "float32")]


def batch(count, longest, dtype):
    random = np.random.default_rng(0)
    lengths = random.integers(1, longest + 1, count)
    return random.standard_normal(lengths.sum(), dtype), lengths


def beside_a_copy(count, longest, dtype):
    rewards, lengths = batch(count, longest, dtype)
    listed, tensor = np.split(rewards, lengths.cumsum()[:-1]), torch.from_numpy(rewards)
    room, by_total, by_ratio = (
        torch.empty_like(tensor),
        rra.Calibrator(0.97),
        rra.Calibrator(0.97, objective="sharpe()"),
    )
    ours, quickest, *times = microseconds(
        rewards.copy,
        lambda: room.copy_(tensor),
        lambda: by_total.fit(rewards, lengths),
        lambda: by_ratio.fit(rewards, lengths),
        lambda: by_total.fit(listed),
        seconds=1,
    )
    cells = (f"{x / 1e3:.2f} ({x / ours:.1f}x, {x / quickest:.1f}x)" for x in times)
    row(f"{count:,} of up to {longest:,}, {dtype}", ours / 1e3, quickest / 1e3, *cells)


if __name__ == "__main__":
    print(machine())
    header("`fit`, in milliseconds and over each copy", "episodes", "`rewards.copy()`",
           "`copy_`, on all cores", "flat", "flat, ranked by `sharpe()`", "a list")  # fmt: skip
    for each in BATCHES:
        beside_a_copy(*each)
    header("`add` of 500 rewards", "episodes fitted", "microseconds")
    for count in (100, 1_000_000):
        calibrator, rewards = rra.Calibrator(0.97), np.ones(500)
        calibrator.fit(*batch(count, 20, "float64"))
        row(f"{count:,}", *microseconds(lambda c=calibrator, r=rewards: c.add(r)))
