"""Runs every GPU test and benchmark. Needs a card, torch, Triton, NumPy, Numba and pytest."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import torch
from timing import header, microseconds, row

ROOT = Path(__file__).parents[1]
PACKAGES = [str(ROOT), str(ROOT / "kernels"), str(ROOT / "envs")]
sys.path[:0] = PACKAGES

import rra  # noqa: E402

DEVICE = "cuda"
GAMMA, LAM, CALLS = 0.99, 0.95, 20
RL_TRITON_ON_H100 = {(128, 4096): 60.0, (4096, 512): 80.0, (512, 16384): 116.0}
"""Microseconds for GAE with truncations, by T x B, as published by rl-triton."""
LARGE = [(1024, 65536), (4096, 16384), (16384, 1000), (10_000_000, 1)]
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

    return [x / CALLS for x in microseconds(*(lambda f=f: repeated(f) for f in functions))]


def rollout(shape, size=()):
    rewards = torch.randn(shape, device=DEVICE)
    flags = {name: torch.rand(shape, device=DEVICE) < 0.005 for name in ("terminated", "truncated")}
    values = {
        name: 1 + torch.rand(*shape, *size, device=DEVICE) for name in ("values", "next_values")
    }
    return {"rewards": rewards, **flags, **values}


@torch.compile(dynamic=False)
def compiled_gae(rewards, terminated, truncated, values, next_values):
    """In log2(T) doubling steps: a loop over the rows would take minutes to compile."""
    guess = torch.where(terminated, 0, next_values)
    carried = GAMMA * LAM * ~(terminated | truncated)
    carried = torch.cat([carried[:-1], torch.zeros_like(carried[:1])])
    targets = rewards + (GAMMA - carried) * guess
    for level in range((len(rewards) - 1).bit_length()):
        padding = 0, 0, 0, 1 << level
        targets = targets + carried * torch.nn.functional.pad(targets[1 << level :], padding)
        carried = carried * torch.nn.functional.pad(carried[1 << level :], padding)
    return targets - values, targets


def against_peers(card):
    header(f"GAE with truncations, microseconds a call ({card})", "T x B", "rra", "torch.compile",
           "its time / ours", "rl-triton, published for H100", "its time / ours")  # fmt: skip
    objective = rra.agg.dsum(GAMMA)
    for shape, published in RL_TRITON_ON_H100.items():
        given = rollout(shape)
        calls = (
            (lambda x=given: rra.gae(objective, **x, lam=LAM)),
            (lambda x=given: compiled_gae(**x)),
        )
        torch.testing.assert_close(calls[0](), calls[1](), rtol=1e-4, atol=1e-4)
        ours, compiled = timed(*calls)
        row("{} x {}".format(*shape), ours, compiled, compiled / ours, published, published / ours)


def against_a_copy(card):
    header(f"Share of the copy bandwidth ({card})", "call", *("{} x {}".format(*x) for x in LARGE))
    for objective in [*map(rra.parse, ("dsum(0.99)", "dmax(0.99)", "mean()", "sharpe()")), RMS]:
        for function in (rra.returns, rra.gae):
            row(f"{function.__name__} {objective}", *(share(function, objective, x) for x in LARGE))


def share(function, objective, shape):
    given = rollout(shape, [objective.size])
    if function is rra.returns:
        del given["values"], given["next_values"]

    def outputs(arrays):
        result = function(objective, **arrays)
        return list(result) if function is rra.gae else [result]

    found, right = outputs(given), outputs({name: x[:, :8].cpu() for name, x in given.items()})
    torch.testing.assert_close([x[:, :8].cpu() for x in found], right, rtol=1e-4, atol=1e-4)
    source, target = torch.ones(
        2, sum(x.nbytes for x in [*given.values(), *found]) // 8, device=DEVICE
    )
    ours, copy = timed(lambda: outputs(given), lambda: target.copy_(source))
    return f"{copy / ours:.0%}"


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("torch finds no CUDA card")
    tests = ["tests/kernels", "tests/targets/test_batched.py", "tests/targets/test_ragged.py"]
    tests += ["-k", "triton or billion or cuda"]
    tests[:0] = ["tests/agents/test_learners.py"] * bool(
        find_spec("gymnasium") and find_spec("safetensors")
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(PACKAGES)}
    failed = subprocess.call(
        [sys.executable, "-m", "pytest", "-q", *tests], cwd=ROOT, env=environment
    )
    against_peers(torch.cuda.get_device_name())
    against_a_copy(torch.cuda.get_device_name())
    sys.exit(failed)
