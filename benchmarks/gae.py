"""`rra.gae` beside its peers, each given its own best layout. Needs the `bench` extra."""

import gymnasium
import numpy as np
import torch
from stable_baselines3.common.buffers import RolloutBuffer
from tianshou.algorithm.algorithm_base import _gae as tianshou_gae
from timing import header, machine, microseconds, row
from torchrl.objectives.value import functional as torchrl

import rra

GAMMA, LAM = 0.99, 0.95
SHAPES = [(128, 8), (2048, 1), (500, 37), (2048, 64), (128, 4096), (1024, 4096), (1_000_000, 1)]
LONGEST_PYTHON_LOOP = 10_000


def rollout(rows, lanes):
    random = np.random.default_rng(0)
    values = random.normal(size=(rows + 1, lanes)).astype(np.float32)
    rewards = random.normal(size=(rows, lanes)).astype(np.float32)
    return rewards, values[:-1].copy(), values[1:].copy(), random.random((rows, lanes)) < 0.01


def ours(convert, rewards, values, next_values, terminated):
    objective = rra.agg.dsum(GAMMA)
    rewards, values, next_values, terminated, truncated = map(
        convert, (rewards, values, next_values, terminated, np.zeros_like(terminated))
    )
    return lambda: rra.gae(
        objective, rewards, values=values, next_values=next_values, terminated=terminated,
        truncated=truncated, lam=LAM,
    )[0]  # fmt: skip


def stable_baselines(rewards, values, next_values, terminated):
    space = gymnasium.spaces.Discrete(2)
    rows, lanes = rewards.shape
    buffer = RolloutBuffer(rows, space, space, "cpu", gae_lambda=LAM, gamma=GAMMA, n_envs=lanes)
    buffer.rewards[:], buffer.values[:] = rewards, values
    buffer.episode_starts[1:] = terminated[:-1]
    last_values = torch.from_numpy(next_values[-1])

    def call():
        buffer.compute_returns_and_advantage(last_values, terminated[-1])
        return buffer.advantages

    return call


def tianshou(rewards, values, next_values, terminated):
    """Its compiled core alone: the masking that its public function does first is not timed."""
    ends = terminated.copy()
    ends[-1] = True
    flat = [x.T.ravel() for x in (values, next_values * ~terminated, rewards, ends)]
    return lambda: tianshou_gae(*flat, GAMMA, LAM).reshape(rewards.shape[::-1]).T


def torchrl_form(function, rewards, values, next_values, terminated):
    arrays = values, next_values, rewards, terminated, terminated
    tensors = [torch.from_numpy(x.T.copy())[..., None] for x in arrays]
    return lambda: function(GAMMA, LAM, *tensors)[0][..., 0].T


def main():
    header(
        f"GAE on float32 with 1% episode ends, microseconds a call ({machine()})",
        "T x B", "rra, NumPy", "rra, torch", "Stable-Baselines3", "TorchRL", "Tianshou",
        "fastest peer / rra",
    )  # fmt: skip
    for rows, lanes in SHAPES:
        data = rollout(rows, lanes)
        calls = {
            "numpy": ours(np.asarray, *data),
            "torch": ours(torch.from_numpy, *data),
            "tianshou": tianshou(*data),
            "torchrl": torchrl_form(torchrl.vec_generalized_advantage_estimate, *data),
        }
        if rows <= LONGEST_PYTHON_LOOP:
            calls["sb3"] = stable_baselines(*data)
            calls["torchrl loop"] = torchrl_form(torchrl.generalized_advantage_estimate, *data)
        right = calls["tianshou"]()
        for name, call in calls.items():
            np.testing.assert_allclose(np.asarray(call()), right, atol=2e-3, err_msg=name)
        times = dict(zip(calls, microseconds(*calls.values(), seconds=0.6), strict=True))
        numpy, tensors = times.pop("numpy"), times.pop("torch")
        peers = times.get("sb3", ""), min(times["torchrl"], times.get("torchrl loop", np.inf))
        lead = f"{min(times.values()) / numpy:.1f}, {min(times.values()) / tensors:.1f}"
        row(f"{rows:,} x {lanes:,}", numpy, tensors, *peers, times["tianshou"], lead)


if __name__ == "__main__":
    main()
