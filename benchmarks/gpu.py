"""Runs every GPU test and benchmark. Needs a card, torch, Triton, NumPy, Numba and pytest.

Name any of `tests`, `peers` and `bandwidth` to run only those parts.
"""

import math
import os
import subprocess
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import torch
import triton
from timing import header, microseconds, row
from torch._higher_order_ops import associative_scan

ROOT = Path(__file__).parents[1]
PACKAGES = [str(ROOT), str(ROOT / "kernels"), str(ROOT / "envs")]
sys.path[:0] = PACKAGES

import rra  # noqa: E402

DEVICE = "cuda"
GAMMA, LAM, CALLS = 0.99, 0.95, 20
RL_TRITON_ON_H100 = {(128, 4096): 60.0, (4096, 512): 80.0, (512, 16384): 116.0}
"""Microseconds for GAE with truncations, by T x B, as published by rl-triton."""
EPISODE, CHECKED_ROWS = 100, 500_000
LARGE = [(1024, 65536), (4096, 16384), (65536, 1000), (1_000_000, 64), (64_000_000, 1)]
COLUMNS = [*((shape, EPISODE) for shape in LARGE), (LARGE[-1], math.inf)]
"""Each T x B, with the mean steps of an episode. Without ends, chunks are read twice."""
RMS = rra.Aggregator(
    (0.0, 0.0),
    lambda r, s: (s[0] + 1, s[1] + r * r),
    lambda s: (s[1] / s[0]).sqrt(),
    name="a user's RMS",
)


def timed(*functions):
    """Microseconds a call, wrapper included, with the calls queued back to back."""

    def repeated(function):
        for _ in range(CALLS):
            function()
        torch.cuda.synchronize()

    times = microseconds(*(partial(repeated, f) for f in functions), seconds=0.05)
    return [x / CALLS for x in times]


def rollout(shape, size=(), episode=EPISODE):
    rewards = torch.randn(shape, device=DEVICE)
    flags = {
        name: torch.rand(shape, device=DEVICE) < 0.5 / episode
        for name in ("terminated", "truncated")
    }
    values = {
        name: 1 + torch.rand(*shape, *size, device=DEVICE) for name in ("values", "next_values")
    }
    return {"rewards": rewards, **flags, **values}


def one_step(rewards, terminated, truncated, next_values):
    """Each row's target as `offset + slope * (the next row's target)`."""
    guess = torch.where(terminated, 0, next_values)
    slope = GAMMA * LAM * ~(terminated | truncated)
    slope = torch.cat([slope[:-1], torch.zeros_like(slope[:1])])
    return slope, rewards + (GAMMA - slope) * guess


@torch.compile(dynamic=False)
def doubling_gae(values, **given):
    """In log2(T) doubling steps: a loop over the rows would take minutes to compile."""
    slope, targets = one_step(**given)
    for level in range((len(values) - 1).bit_length()):
        padding = 0, 0, 0, 1 << level
        targets = targets + slope * torch.nn.functional.pad(targets[1 << level :], padding)
        slope = slope * torch.nn.functional.pad(slope[1 << level :], padding)
    return targets - values, targets


@torch.compile(dynamic=False)
def scanned_gae(values, **given):
    """With torch's prototype of a parallel scan, which compiles to Triton's."""

    def combine(first, second):
        return first[0] * second[0], second[1] + second[0] * first[1]

    _, targets = associative_scan(combine, one_step(**given), dim=0, reverse=True)
    return targets - values, targets


def peers():
    header(f"GAE with truncations, microseconds a call ({card()})", "T x B", "rra",
           "torch.compile, doubling", "torch.compile, `associative_scan`", "the faster / rra",
           "rl-triton, published for H100")  # fmt: skip
    objective = rra.agg.dsum(GAMMA)
    for shape, published in RL_TRITON_ON_H100.items():
        given = rollout(shape)
        functions = partial(rra.gae, objective, lam=LAM), doubling_gae, scanned_gae
        calls = [partial(function, **given) for function in functions]
        for call in calls[1:]:
            torch.testing.assert_close(calls[0](), call(), rtol=1e-4, atol=1e-4)
        ours, *theirs = timed(*calls)
        row("{:,} x {:,}".format(*shape), ours, *theirs, min(theirs) / ours, published)


def bandwidth():
    names = [f"{x:,} x {y:,}" + ", no ends" * math.isinf(steps) for (x, y), steps in COLUMNS]
    header(f"Share of the copy bandwidth ({card()})", "call", *names)
    for objective in [*map(rra.parse, ("dsum(0.99)", "dmax(0.99)", "mean()", "sharpe()")), RMS]:
        for function in (rra.returns, rra.gae):
            shares = (share(function, objective, *column) for column in COLUMNS)
            row(f"`{function.__name__}` {objective}", *shares)
    size = 1 << 31
    print(f"\nA copy reads and writes {size / timed(copier(size))[0] / 1e6:.2f} TB a second.")


def copier(size):
    """Reads and writes `size` bytes in all."""
    source, target = (torch.rand(size // 8, device=DEVICE) for _ in range(2))
    return partial(target.copy_, source)


def share(function, objective, shape, episode):
    given = rollout(shape, [objective.size], episode)
    if function is rra.returns:
        del given["values"], given["next_values"]

    def outputs(arrays):
        result = function(objective, **arrays)
        return list(result) if function is rra.gae else [result]

    corner = slice(-CHECKED_ROWS, None), slice(-8, None)  # a row depends on later rows only
    found, right = outputs(given), outputs({name: x[corner].cpu() for name, x in given.items()})
    torch.testing.assert_close(
        [x[corner].cpu() for x in found], right, rtol=1e-4, atol=1e-4, equal_nan=True
    )
    size = sum(x.nbytes for x in [*given.values(), *found])
    ours, copy = timed(lambda: outputs(given), copier(size))
    return f"{copy / ours:.0%}"


def card():
    name = torch.cuda.get_device_name()
    return f"{name}, torch {torch.__version__}, Triton {triton.__version__}"


def tests():
    files = ["tests/kernels", "tests/targets"]
    if find_spec("gymnasium") and find_spec("safetensors"):
        files.append("tests/agents/test_cuda.py")
    command = [sys.executable, "-m", "pytest", "-q", *files, "-k", "triton or billion or cuda"]
    paths = filter(None, [*PACKAGES, os.environ.get("PYTHONPATH")])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    subprocess.run(command, cwd=ROOT, env=environment, check=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (tests, peers, bandwidth)}
    if not parts.keys() >= set(sys.argv[1:]):
        sys.exit(__doc__)
    if not torch.cuda.is_available():
        sys.exit("torch finds no CUDA card")
    for name in sys.argv[1:] or parts:
        parts[name]()
