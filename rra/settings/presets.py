"""Settings that suit an environment better than a learner's defaults. Explicit ones win."""

from collections.abc import Collection
from typing import Any

# A trade hardly affects later rewards, so looking ahead (lambda > 0) would add only their noise.
_MARKET = {"n_envs": 64, "n_steps": 128, "batch_size": 1024, "n_epochs": 4}
_LANDER = {"n_steps": 256, "batch_size": 128, "learning_rate": 2e-3}
# Many joints: wide noise on each is a fall, or a cost, before anything is learned.
_JOINTED = {"n_steps": 256, "batch_size": 128, "learning_rate": 5e-4, "log_std_init": -1.0}
_PENDULUM = {"batch_size": 128, "learning_starts": 400, "tau": 0.02}
# A backtest: small networks have little room to memorise, and the inputs are scaled already.
_TILTS = {"net_arch": (8,), "normalize_observations": False, "learning_rate": 8e-3}
_TILTS |= {"warm_up": 0.0}
# Mirrored noise can be faint, so that its own trades do not swamp the costs. Pairs share a batch.
_TILTS_ON_POLICY = _TILTS | {"n_envs": 128, "n_steps": 8, "gae_lambda": 0.0, "log_std_init": -2.5}
_TILTS_ON_POLICY |= {"mirror_noise": True}
_TILTS_REPLAY = _TILTS | {"n_envs": 32, "net_arch": (32,), "learning_rate": 4e-3}
_TILTS_REPLAY |= {"learning_starts": 8192}

PRESETS: dict[tuple[str, str], dict[str, Any]] = {
    ("PPO", "rra/RegimeMarket-v0"): _MARKET | {"gae_lambda": 0.0, "log_std_init": 0.0},
    ("PPO", "rra/Portfolio-v0"): _MARKET | {"gae_lambda": 0.7},  # an order earns a step later
    ("PPO", "rra/Tilts"): _TILTS_ON_POLICY | {"batch_size": 1024, "n_epochs": 1},
    ("A2C", "rra/Tilts"): _TILTS_ON_POLICY,
    ("TD3", "rra/Tilts"): _TILTS_REPLAY,
    ("SAC", "rra/Tilts"): _TILTS_REPLAY,
    ("PPO", "rra/Wind-v0"): {
        "n_envs": 16,
        "learning_rate": 5e-4,
        "gae_lambda": 0.8,
        "log_std_init": -0.7,
    },
    ("TD3", "rra/Wind-v0"): {"net_arch": (128, 128), "batch_size": 128},
    ("PPO", "CartPole-v1"): {"n_steps": 64, "batch_size": 128, "gae_lambda": 0.9},
    ("PPO", "Pendulum-v1"): {
        "n_steps": 64,
        "batch_size": 64,
        "gae_lambda": 0.9,
        "learning_rate": 2e-3,
        "log_std_init": 0.0,
    },
    ("TD3", "Pendulum-v1"): _PENDULUM
    | {"net_arch": (128, 128), "learning_rate": 2e-3, "n_steps": 3},
    ("SAC", "Pendulum-v1"): _PENDULUM | {"net_arch": (64, 64), "learning_rate": 3e-3},
    # Only wide noise ever reaches the flag; otherwise the car learns to save its fuel.
    ("PPO", "MountainCarContinuous-v0"): {"n_steps": 256, "log_std_init": 1.0},
    ("PPO", "LunarLander-v3"): _LANDER,
    ("PPO", "LunarLanderContinuous-v3"): _LANDER | {"gae_lambda": 0.98, "ent_coef": 0.005},
    ("DQN", "LunarLander-v3"): {"exploration_fraction": 0.1, "target_update_interval": 1000},
    ("PPO", "Hopper-v5"): _JOINTED,
    ("TD3", "LunarLanderContinuous-v3"): {
        "net_arch": (128, 128),
        "batch_size": 128,
        "tau": 0.01,
        "learning_starts": 5000,
        "n_steps": 3,
    },
    ("PPO", "HalfCheetah-v5"): _JOINTED,
    ("PPO", "Ant-v5"): _JOINTED,
}


def defaults_for(
    learner: str, chosen: Collection[str], *, by_episode: bool, discrete: bool, masked: bool
) -> dict[str, Any]:
    """Returns the defaults that depend on the kind of problem, beside the `chosen` settings."""
    defaults: dict[str, Any] = {}
    # The first way that works would soon be the only one tried.
    if learner == "PPO" and (masked or (by_episode and discrete)):
        defaults["ent_coef"] = [0.1, 0.0]
    # An episode's value is a noisy signal, of which a rollout must hold many.
    if learner == "PPO" and by_episode and "n_steps" not in chosen:
        defaults["lengthen_rollouts"] = True
    return defaults
