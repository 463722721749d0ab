"""Settings that suit an environment better than a learner's defaults. Explicit ones win."""

from typing import Any

# A trade hardly affects later rewards, so looking ahead (lambda > 0) would add only their noise.
_MARKET = {"n_envs": 64, "n_steps": 128, "batch_size": 1024, "n_epochs": 4}

PRESETS: dict[tuple[str, str], dict[str, Any]] = {
    ("PPO", "rra/RegimeMarket-v0"): _MARKET | {"gae_lambda": 0.0},
    ("PPO", "rra/Portfolio-v0"): _MARKET | {"gae_lambda": 0.3},
    ("PPO", "rra/Wind-v0"): {
        "n_envs": 16,
        "learning_rate": 5e-4,
        "gae_lambda": 0.8,
        "log_std_init": -0.7,
        "warm_up": 0.5,
    },
    ("TD3", "rra/Wind-v0"): {"net_arch": (128, 128), "batch_size": 128, "warm_up": 0.9},
}
