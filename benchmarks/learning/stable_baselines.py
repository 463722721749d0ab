"""Stable-Baselines3 with its zoo's settings: the peer of classic-control.toml."""

import json
from pathlib import Path

import numpy as np
import stable_baselines3 as sb3
import torch
from scipy import stats
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.noise import NormalActionNoise

RESULTS = Path("runs/stable-baselines")
ZOO = {
    "PPO": ("CartPole-v1", 8, 100_000, {
        "n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20,
        "learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left,
    }),
    "A2C": ("CartPole-v1", 8, 500_000, {}),
    "DQN": ("CartPole-v1", 1, 50_000, {
        "learning_rate": 2.3e-3, "batch_size": 64, "buffer_size": 100_000, "learning_starts": 1000,
        "target_update_interval": 10, "train_freq": 256, "gradient_steps": 128,
        "exploration_fraction": 0.16, "exploration_final_eps": 0.04,
        "policy_kwargs": {"net_arch": [256, 256]},
    }),
    "TD3": ("Pendulum-v1", 1, 20_000, {
        "gamma": 0.98, "buffer_size": 200_000, "learning_starts": 10_000, "learning_rate": 1e-3,
        "action_noise": NormalActionNoise(np.zeros(1), np.full(1, 0.1)),
        "policy_kwargs": {"net_arch": [400, 300]},
    }),
    "SAC": ("Pendulum-v1", 1, 20_000, {"learning_rate": 1e-3}),
}  # fmt: skip


def mean_return(name, seed):
    path = RESULTS / f"{name}-{seed}.json"
    if not path.exists():
        env, copies, steps, settings = ZOO[name]
        model = getattr(sb3, name)(
            "MlpPolicy", make_vec_env(env, copies, seed), seed=seed, **settings
        )
        score, _ = evaluate_policy(model.learn(steps), make_vec_env(env, 10, 1000 + 10 * seed), 100)
        path.write_text(json.dumps(float(score)))
    return json.loads(path.read_text())


if __name__ == "__main__":
    torch.set_num_threads(1)
    RESULTS.mkdir(parents=True, exist_ok=True)
    for name in ZOO:
        scores = [mean_return(name, seed) for seed in range(5)]
        margin = stats.t.ppf(0.975, 4) * stats.sem(scores)
        print(f"{name}: {np.mean(scores):.1f} ± {margin:.1f}", np.round(scores, 1), flush=True)
