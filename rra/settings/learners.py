"""Each learner's settings. One with no meaning given has that of the setting that it overrides."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from rra.settings.checks import advice
from rra.settings.fields import objective_text, real, switch, whole, widths


@dataclass(frozen=True)
class Settings:
    n_envs: int = whole(1, "Copies of the environment.")
    time_limit: int | None = whole(
        None, "Truncate episodes here, and show the agent the time left."
    )

    @classmethod
    def of(cls, given: Mapping[str, Any], learner: str) -> Self:
        fields = {field.name: field for field in dataclasses.fields(cls)}
        values = {}
        for name, value in given.items():
            if name == "gamma":
                raise TypeError(f"the discount is part of the objective: pass agg.dsum({value})")
            if name not in fields:
                raise TypeError(f"{learner} has no setting {name!r}; {advice(name, fields)}")
            rule = fields[name].metadata
            if value is None and fields[name].default is None:
                continue
            if not rule["holds"](value):
                raise ValueError(f"{name} must be {rule['wanted']}, not {value!r}")
            values[name] = rule["tidy"](value)
        return cls(**values)


@dataclass(frozen=True)
class DeepSettings(Settings):
    learning_rate: float = real(1e-3, "Adam's, or the table's step size.")
    anneal: bool = switch(True, "Lower the learning rate in a line to 0 over the training.")
    warm_up: float = real(
        0.0, "The share of training that eases into the objective's undiscounted terms.", high=1
    )
    net_arch: tuple[int, ...] = widths((64, 64), "The hidden layers' widths.")
    normalize_observations: bool = switch(True, "Standardise Box observations as they come.")


@dataclass(frozen=True)
class OnPolicySettings(DeepSettings):
    n_envs: int = whole(8)
    n_steps: int = whole(128, "A rollout's steps in each copy; with a replay, a target's rewards.")
    gae_lambda: float = real(0.95, "From 0, for the critic's guess, to 1, for the rewards.", high=1)
    ent_coef: float = real(0.0, "The entropy bonus. SAC learns it unless it is given.")
    vf_coef: float = real(0.5, "The weight of the critic's loss.")
    max_grad_norm: float = real(0.5, "A larger gradient is scaled down to this.")
    log_std_init: float = real(
        -0.5, "Of continuous actions, in units of half their range.", low=-20, high=20
    )
    mirror_noise: bool = switch(
        False, "Each second copy explores by its neighbour's noise, negated."
    )


@dataclass(frozen=True)
class A2CSettings(OnPolicySettings):
    n_steps: int = whole(16)
    learning_rate: float = real(2e-3)


@dataclass(frozen=True)
class PPOSettings(OnPolicySettings):
    batch_size: int = whole(256, "Samples in an update.")
    n_epochs: int = whole(10, "Passes over each rollout.")
    clip_range: float = real(0.2, "How far an action's probability may move, as a ratio less 1.")


@dataclass(frozen=True)
class OffPolicySettings(DeepSettings):
    net_arch: tuple[int, ...] = widths((256, 256))
    buffer_size: int = whole(1_000_000, "Steps in the replay.")
    batch_size: int = whole(256)
    learning_starts: int = whole(1000, "Steps of random actions, before the first update.", least=0)
    train_freq: int = whole(1, "Steps in each copy, between updates.")
    gradient_steps: int = whole(1, "Updates at a time; -1 for one for each step taken.", least=-1)
    n_steps: int = whole(1)
    tau: float | None = real(
        None, "How far a target network moves: 0.005, or 0.05 where a sum has no discount.", high=1
    )
    calibrate: bool = switch(
        False, "Shift a dsum's rewards, so that it ranks episodes as totals do."
    )
    calibration_start: float = real(0.5, "The share of training before that.", high=1)
    calibration_updates: int = whole(6000, "On the stored episodes, once calibrated.", least=0)
    min_slope: float = real(0.1, "Of the calibrated return against the total.")
    percentile: float = real(1 / 3, "Of the totals, from which that slope holds.", high=1)
    rank_by: str = objective_text("total()", "What calibration ranks the episodes by.")


@dataclass(frozen=True)
class EpsilonGreedy:
    exploration_initial_eps: float = real(1.0, "The share of random actions, at first.", high=1)
    exploration_final_eps: float = real(0.05, "That share, at last.", high=1)
    exploration_fraction: float = real(0.3, "The share of training over which it falls.", high=1)

    def epsilon(self, steps: int, total: int) -> float:
        fallen = min(steps / max(self.exploration_fraction * total, 1), 1)
        return self.exploration_initial_eps + fallen * (
            self.exploration_final_eps - self.exploration_initial_eps
        )


@dataclass(frozen=True)
class QLearningSettings(EpsilonGreedy, Settings):
    n_envs: int = whole(4)
    exploration_final_eps: float = real(0.3, high=1)
    learning_rate: float | None = real(None, high=1)
    """None is 1 for an action that has only ever had one outcome, and else visits^-0.8."""


@dataclass(frozen=True)
class DQNSettings(EpsilonGreedy, OffPolicySettings):
    n_envs: int = whole(4)
    net_arch: tuple[int, ...] = widths((128, 128))
    batch_size: int = whole(128)
    n_steps: int = whole(3)
    tau: float = real(1.0, high=1)
    target_update_interval: int = whole(250, "Steps between moves of the target network.")
    max_grad_norm: float = real(10.0)


@dataclass(frozen=True)
class TD3Settings(OffPolicySettings):
    action_noise: float = real(0.2, "For exploring, in units of half an action's range.")
    policy_delay: int = whole(2, "Updates of the critic for each of the actor.")
    target_policy_noise: float = real(0.1, "Smooths the target's action, in the same units.")
    target_noise_clip: float = real(0.5, "The most of that noise.")


@dataclass(frozen=True)
class SACSettings(OffPolicySettings):
    ent_coef: float | None = real(None)
    target_entropy: float | None = real(
        None, "Minus the number of continuous actions, or 0.3 log(discrete ones).", low=-math.inf
    )


SETTINGS: dict[str, type[Settings]] = {
    "QLearning": QLearningSettings,
    "DQN": DQNSettings,
    "A2C": A2CSettings,
    "PPO": PPOSettings,
    "TD3": TD3Settings,
    "SAC": SACSettings,
}
