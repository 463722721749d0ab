"""Schedules, `target_kl`, other optimisers, and turning off each departure from the textbook."""

import copy
import dataclasses
import warnings

import numpy as np
import pytest
import torch

import rra
from tests.agents.test_compiled import assert_alike
from tests.agents.toys import DEEP, noisy, quick, same_weights


@pytest.mark.parametrize("schedule", [lambda left: 0.01 * left + 0.002, [0.012, 0.002]])
def test_a_schedule_follows_the_progress_and_replaces_annealing(schedule):
    seen = []
    quick("PPO", "CartPole-v1", "max()", learning_rate=schedule).learn(128, seen.append)
    rates = [x.diagnostics["learning_rate"] for x in seen]
    assert rates == pytest.approx([0.012, 0.0095, 0.007, 0.0045])


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("PPO", {"clip_range": [0.3, 0.01], "ent_coef": [0.1, 0], "target_kl": [1e-3, 1]}),
        ("DQN", {"tau": [1, 0.1]}),
        ("TD3", {"action_noise": [1, 0], "target_noise_clip": [0.1, 0], "tau": [0.5, 0.1]}),
        ("SAC", {"ent_coef": [1, 0]}),
        ("SAC", {"target_entropy": [1, -3]}),
        ("QLearning", {"learning_rate": [0.9, 0.1]}),
    ],
)
def test_a_schedule_reaches_compiled_code_and_is_saved(name, settings, tmp_path):
    env = "rra/Wind-v0" if name in ("PPO", "TD3", "SAC") else "rra/Grid-v0"
    straight, stopped = (quick(name, env, "dsum(0.9)", **settings) for _ in range(2))
    stopped.learn(96, lambda now: now.steps < 64).save(tmp_path)
    assert same_weights(straight.learn(96), rra.load(tmp_path).learn(32))
    constant = {key: values[0] for key, values in settings.items()}
    assert not same_weights(straight, quick(name, env, "dsum(0.9)", **constant).learn(96))
    if name != "QLearning":
        assert_alike(straight, quick(name, env, "dsum(0.9)", compiled=False, **settings).learn(96))
        assert all(hasattr(each, "steps") for each in straight._recordings.values())


def test_replacing_one_setting_keeps_the_schedule_of_another():
    agent = quick("A2C", "CartPole-v1", "max()", ent_coef=[1, 0])
    agent.settings = dataclasses.replace(agent.settings, vf_coef=2)
    assert (agent.learn(16).settings.ent_coef, agent.settings.vf_coef) == (0.5, 2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"clip_range": lambda left: left - 0.5}, "each value of clip_range must be a number"),
        ({"n_epochs": lambda left: 3}, "n_epochs must be a whole number"),
        ({"optimizer": "Adamm"}, "did you mean 'Adam"),
        ({"optimizer": lambda parameters, lr: None}, "must make a torch.optim.Optimizer"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        rra.PPO("CartPole-v1", "max()", **settings)


@pytest.mark.parametrize(("target_kl", "n_epochs"), [(1e-9, 1), (1e9, 4)])
def test_target_kl_ends_the_epochs(target_kl, n_epochs):
    limited = quick("PPO", "CartPole-v1", "max()", target_kl=target_kl).learn(64)
    assert same_weights(limited, quick("PPO", "CartPole-v1", "max()", n_epochs=n_epochs).learn(64))


@pytest.mark.parametrize("name", DEEP)
def test_torchs_adam_trains_as_ours_does(name):
    agents = (quick(name, noisy(name), "dsum(0.9)", optimizer=x).learn(64) for x in (None, "Adam"))
    torch.testing.assert_close(*(x.networks.state_dict() for x in agents), rtol=0.01, atol=2e-3)


def test_a_step_of_sgd_is_the_rate_times_the_gradient():
    class Recorded(rra.A2C):
        def train(self, rollout):
            twin = copy.deepcopy(self)
            twin.loss(rollout.batch).backward()
            self.expected = [x.detach() - 0.1 * x.grad for x in twin.networks.parameters()]
            super().train(rollout)

    agent = Recorded(
        "CartPole-v1", "max()", optimizer="sgd", learning_rate=0.1, max_grad_norm=np.inf
    )
    torch.testing.assert_close(list(agent.learn(128).networks.parameters()), agent.expected)
    assert agent.compiled


def own_optimizer(parameters, lr):
    return torch.optim.RMSprop(parameters, lr / 2, momentum=0.5)


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": torch.optim.AdamW, "optimizer_kwargs": {"betas": (0.5, 0.9)}},
        {"optimizer": "Adagrad"},
        {"optimizer": torch.optim.LBFGS, "optimizer_kwargs": {"max_iter": 3}},
        {"optimizer": own_optimizer},
    ],
)
@pytest.mark.parametrize("name", ["PPO", "TD3", "SAC"])
def test_any_optimiser_resumes_exactly(name, settings, tmp_path):
    straight, stopped = (quick(name, "rra/Wind-v0", "dsum(0.9)", **settings) for _ in range(2))
    stopped.learn(96, lambda now: now.steps < 64).save(tmp_path)
    again = settings if settings["optimizer"] is own_optimizer else {}
    if again:
        with pytest.raises(ValueError, match="give it again, with optimizer="):
            rra.load(tmp_path)
    with warnings.catch_warnings(action="error"):
        assert same_weights(straight.learn(96), rra.load(tmp_path, **again).learn(32))
    assert not same_weights(straight, stopped)


DEPARTURES = {
    "QLearning": ["untried_first", "directed_exploration", "shortest_ties"],
    "DQN": ["double_q", "cut_traces", "normalize_targets"],
    "PPO": [
        "use_preset",
        "anneal",
        "anneal_std",
        "normalize_advantage",
        "normalize_observations",
        "ortho_init",
    ],
    "TD3": ["normalize_actor_loss", "saturation_penalty"],
    "SAC": ["normalize_actor_loss"],
}


@pytest.mark.parametrize(("name", "setting"), [(x, y) for x in DEPARTURES for y in DEPARTURES[x]])
def test_each_departure_can_be_turned_off(name, setting):
    env = "rra/Grid-v0" if name in ("QLearning", "DQN") else "Pendulum-v1"
    off = {setting: 0.0 if setting == "saturation_penalty" else False}
    agents = [quick(name, env, "max()", **x) for x in ({}, off)]
    for agent in agents if name == "TD3" else ():
        agent.actor.head.bias.data += 4
    assert not same_weights(*(x.learn(3000 if name == "QLearning" else 128) for x in agents))


def test_with_its_departures_off_td3s_losses_are_the_papers():
    off = {"normalize_targets": False, "normalize_actor_loss": False, "saturation_penalty": 0}
    agent = quick("TD3", "Pendulum-v1", "dsum(0.9)", n_steps=1, **off).learn(80)
    batch, noise = agent._batch_of(*agent._replay.sample(32, agent.random)), torch.randn(32, 1)

    def q(critic, states, actions):
        return torch.stack([twin(torch.cat([states, actions], 1)) for twin in critic.twins])

    smoothed = agent.target_actor(batch.next_states).tanh() + (0.1 * noise).clamp(-0.5, 0.5)
    y = batch.signals[0] + 0.9 * q(
        agent.target_critic, batch.next_states, smoothed.clamp(-1, 1)
    ).amin(0)
    critic_loss = (q(agent.critic, batch.states, batch.actions) - y).square().mean()
    actor_loss = -q(agent.critic, batch.states, agent.actor(batch.states).tanh())[0].mean()
    found = agent.targets(batch, noise), agent.critic_loss(batch, y), agent.actor_loss(batch)
    torch.testing.assert_close(found, (y, critic_loss, actor_loss))


@pytest.mark.parametrize(
    ("objective", "given", "lengths"),
    [
        ("max()", {}, [1024, 2048, 4096]),
        ("max()", {"n_steps": 128}, [1024] * 3),
        ("dsum(0.9)", {}, [1024] * 3),
    ],
)
def test_a_long_training_has_longer_rollouts_unless_they_are_given(objective, given, lengths):
    agent = rra.PPO("rra/Wind-v0", objective, use_preset=False, compiled=False, **given)
    ends = [agent.learn(steps, lambda _: False).steps for steps in (10**5, 3 * 10**5, 10**7)]
    assert np.diff([0, *ends]).tolist() == lengths
