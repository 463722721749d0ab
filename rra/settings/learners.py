"""Each learner's settings. One with no meaning given has that of the setting that it overrides."""

import math
from dataclasses import dataclass
from typing import Any

from rra.settings.base import Settings
from rra.settings.fields import (
    keywords,
    objective_text,
    optimizer_class,
    real,
    switch,
    whole,
    widths,
)


@dataclass(frozen=True)
class DeepSettings(Settings):
    learning_rate: float = real(
        1e-3, "The optimiser's, or the table's step size.", schedulable=True
    )
    anneal: bool = switch(True, "Lower the learning rate linearly, to 2%, over the training.")
    optimizer: Any = optimizer_class("A class of torch.optim, in place of rra's compiled Adam.")
    optimizer_kwargs: dict[str, Any] = keywords("More arguments for that class.")
    warm_up: float | None = real(
        None, "The share of training on dense signals. By default, by the episodes' length.", high=1
    )
    net_arch: tuple[int, ...] = widths((64, 64), "The hidden layers' widths.")
    ortho_init: bool = switch(True, "Start tanh layers orthogonal, and each last layer near 0.")
    normalize_observations: bool = switch(True, "Standardise Box observations as they come.")
    normalize_targets: bool = switch(True, "Fit the critic on its targets' running scale (PopArt).")


@dataclass(frozen=True)
class OnPolicySettings(DeepSettings):
    n_envs: int = whole(8)
    n_steps: int = whole(
        128, "A rollout's steps in each environment; with a replay, a target's rewards."
    )
    lengthen_rollouts: bool = switch(False, "Double n_steps as often as leaves 120 rollouts.")
    gae_lambda: float | None = real(
        None,
        "From 0, for one-step targets, to 1. By default 0.95, or less with no discount.",
        high=1,
    )
    normalize_advantage: bool = switch(True, "Standardise each rollout's advantages.")
    ent_coef: float = real(
        0.0, "The weight of the entropy bonus. SAC learns it unless it is given.", schedulable=True
    )
    vf_coef: float = real(0.5, "The weight of the value loss.", schedulable=True)
    max_grad_norm: float = real(0.5, "A larger gradient is scaled down to this.", finite=False)
    log_std_init: float = real(
        -0.5, "Of continuous actions, in units of half their range.", low=-20, high=20
    )
    anneal_std: bool | None = switch(
        None, "Lower a ceiling on a continuous policy's standard deviation. By default, as anneal."
    )
    mirror_noise: bool = switch(
        False, "Antithetic sampling: every second environment negates its neighbour's noise."
    )


@dataclass(frozen=True)
class A2CSettings(OnPolicySettings):
    n_steps: int = whole(16)
    learning_rate: float = real(2e-3, schedulable=True)


@dataclass(frozen=True)
class PPOSettings(OnPolicySettings):
    batch_size: int = whole(256, "Samples in a minibatch.")
    n_epochs: int = whole(10, "Passes over each rollout.")
    clip_range: float = real(0.2, "How far the probability ratio may leave 1.", schedulable=True)
    target_kl: float | None = real(
        None, "End a rollout's epochs once the KL passes 1.5 times this.", schedulable=True
    )


@dataclass(frozen=True)
class OffPolicySettings(DeepSettings):
    net_arch: tuple[int, ...] = widths((256, 256))
    buffer_size: int = whole(1_000_000, "Steps in the replay.")
    batch_size: int = whole(256)
    learning_starts: int = whole(1000, "Steps of random actions, before the first update.", least=0)
    train_freq: int = whole(1, "Steps in each environment, between updates.")
    gradient_steps: int = whole(1, "Updates at a time; -1 for one for each step taken.", least=-1)
    n_steps: int = whole(1)
    tau: float | None = real(
        None,
        "The targets' Polyak coefficient: 0.005, or 0.05 where a sum has no discount.",
        high=1,
        schedulable=True,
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

    def exploration_rate(self, steps: int, total: int) -> float:
        """Returns the share of random actions after `steps` of a `total`."""
        if (fallen := steps / max(self.exploration_fraction * total, 1)) >= 1:
            return self.exploration_final_eps
        return self.exploration_initial_eps + fallen * (
            self.exploration_final_eps - self.exploration_initial_eps
        )


@dataclass(frozen=True)
class QLearningSettings(EpsilonGreedy, Settings):
    n_envs: int = whole(4)
    exploration_final_eps: float = real(0.3, high=1)
    learning_rate: float | None = real(None, high=1, schedulable=True)
    """None is 1 for an action that has only ever had one outcome, and else visits^-0.8."""
    untried_first: bool = switch(True, "Try each action of a state once before any is repeated.")
    directed_exploration: bool = switch(
        True, "Every fourth environment heads for the nearest untried action."
    )
    shortest_ties: bool = switch(True, "A tie goes to the action that ends the episode soonest.")


@dataclass(frozen=True)
class DQNSettings(EpsilonGreedy, OffPolicySettings):
    n_envs: int = whole(4)
    # Its random actions set the extremes of recent steps, against which dense signals are measured.
    warm_up: float | None = real(0.0, high=1)
    net_arch: tuple[int, ...] = widths((128, 128))
    batch_size: int = whole(128)
    n_steps: int = whole(3)
    tau: float = real(1.0, high=1, schedulable=True)
    target_update_interval: int = whole(250, "Steps between updates of the target network.")
    max_grad_norm: float = real(10.0, finite=False)
    double_q: bool = switch(True, "Choose the next action with the online network.")
    cut_traces: bool = switch(True, "End an n-step target at an action that is no longer greedy.")


@dataclass(frozen=True)
class TD3Settings(OffPolicySettings):
    action_noise: float = real(
        0.2, "The standard deviation of exploration, in half action ranges.", schedulable=True
    )
    policy_delay: int = whole(2, "Updates of the critic for each of the actor.")
    target_policy_noise: float = real(
        0.1, "That of target policy smoothing, in the same units.", schedulable=True
    )
    target_noise_clip: float = real(0.5, "The largest size of that noise.", schedulable=True)
    saturation_penalty: float = real(
        0.01, "The weight of a penalty on actor outputs that saturate tanh.", schedulable=True
    )
    normalize_actor_loss: bool = switch(True, "Make the actor's loss free of the rewards' scale.")


@dataclass(frozen=True)
class SACSettings(OffPolicySettings):
    ent_coef: float | None = real(None, schedulable=True)
    ent_coef_learning_rate: float = real(3e-3, "Adam's, for the logarithm of the temperature.")
    target_entropy: float | None = real(
        None,
        "Minus the number of continuous actions, or 0.3 log(discrete ones).",
        low=-math.inf,
        schedulable=True,
    )
    normalize_actor_loss: bool = switch(True)


SETTINGS: dict[str, type[Settings]] = {
    "QLearning": QLearningSettings,
    "DQN": DQNSettings,
    "A2C": A2CSettings,
    "PPO": PPOSettings,
    "TD3": TD3Settings,
    "SAC": SACSettings,
}
"""The list of learners. Each name is that of a class in `rra.agents.algorithms`."""
