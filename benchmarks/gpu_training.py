"""Whole `learn` calls on a CUDA card, beside Stable-Baselines3 on the same card."""

import sys

import peers
import torch
from timing import header, machine, row
from training import DQN, PPO, SAC, TD3, rate

WIDE = {"net_arch": [1024, 1024], "batch_size": 1024}
MANY = {"n_steps": 32, "batch_size": 4096, "n_epochs": 4, "net_arch": [256, 256]}
CASES = [  # with the steps of the first call, a whole number of rounds
    ("PPO", "CartPole-v1", 8, PPO | {"n_steps": 128}, 1024),
    ("PPO", "rra/Wind-v0", 512, MANY, 16_384),
    ("DQN", "CartPole-v1", 1, DQN, 400),
    ("TD3", "Pendulum-v1", 1, TD3, 120),
    ("SAC", "Pendulum-v1", 1, SAC, 120),
    ("SAC", "Pendulum-v1", 1, SAC | WIDE, 120),
]
SECONDS = 0.3


def rates(*arguments, steps):
    model = peers.peer("sb3", *arguments, device="cuda")
    learners = [
        peers.ours(*arguments, device="cuda").learn,
        peers.ours(*arguments, device="cuda", compiled=False).learn,
        peers.ours(*arguments).learn,
        lambda steps: model.learn(steps, reset_num_timesteps=False),
    ]
    for learn in learners:
        learn(steps)
    return [rate(learn, steps, SECONDS) for learn in learners]


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("torch finds no CUDA card")
    columns = "rra", "rra, uncompiled", "rra, on the CPU", "Stable-Baselines3", "rra / that"
    title = f"Steps a second ({torch.cuda.get_device_name()}; {machine()})"
    header(title, "learner", "environment", "n_envs", "layers", "batch", *columns)
    for *arguments, steps in CASES:
        found, settings = rates(*arguments, steps=steps), arguments[3]
        layers = "-".join(map(str, settings["net_arch"]))
        row(*arguments[:3], layers, settings["batch_size"], *found, found[0] / found[-1])
