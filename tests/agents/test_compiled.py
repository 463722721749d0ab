"""A recorded learner does what it would do in plain torch."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest
import torch
from torch import nn

import rra
from rra.agents.networks.optimizers import Adam
from rra_kernels.capture import cuda, program, recorder
from tests.agents.toys import DEEP, noisy, quick


def assert_alike(compiled, eager):
    ours, theirs = compiled.snapshot().tensors, eager.snapshot().tensors
    for (name, found), right in zip(ours.items(), theirs.values(), strict=True):
        torch.testing.assert_close(found, right, rtol=2e-3, atol=2e-4, equal_nan=True, msg=name)


@pytest.mark.parametrize("name", DEEP)
@pytest.mark.parametrize(
    ("text", "method"), [("dsum(0.9)", "auto"), ("dmax(0.9) + dsum(0.5)", "episode")]
)
def test_training_matches_torch_and_leaves_nothing_to_it(name, text, method):
    settings = {"method": method, "n_envs": 3, "net_arch": [33, 5], "learning_rate": 1e-3}
    agents = [
        quick(name, noisy(name), text, compiled=x, **settings).learn(60) for x in (None, False)
    ]
    assert_alike(*agents)
    steps = [step for each in agents[0]._recordings.values() for step in each.steps]
    assert any(isinstance(step, program._Native) for step in steps)
    assert not any(getattr(step, "func", None) is recorder._call_torch for step in steps)


@pytest.mark.parametrize("name", DEEP)
def test_no_update_waits_for_a_value_as_a_cuda_graph_forbids(name):
    probe, agent = cuda._Probe(), quick(name, noisy(name), "dsum(0.9) + sharpe()", compiled=False)
    agent.learn(64)
    with probe:
        agent.learn(64)
    assert probe.is_static
    with probe:
        torch.ones(1).item()
    assert not probe.is_static


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = []

    def forward(self, inputs):
        self.calls.append(None)
        return inputs


@pytest.mark.parametrize(("compiled", "calls"), [(None, 5), (True, 1)])
def test_a_users_own_python_runs_at_every_call_unless_they_ask(compiled, calls):
    agent = rra.PPO("CartPole-v1", "max()", network=lambda _: Counting(), compiled=compiled)
    body, policy = agent.actor.network.body, agent.policy()
    body.calls.clear()
    for _ in range(5):
        policy(np.zeros(4))
    assert len(body.calls) == calls


CHANGES = [
    lambda x: nn.utils.vector_to_parameters(torch.linspace(-1, 1, 21), x.actor.parameters()),
    lambda x: x.actor.body.__setitem__(1, nn.Sigmoid()),
    lambda x: setattr(x.actor.body[1], "negative_slope", -3.0),
    lambda x: x.actor.head.register_forward_hook(lambda *given: given[2] + 1),
    lambda x: x.actor.head.bias.register_hook(torch.neg),
    lambda x: setattr(x, "settings", dataclasses.replace(x.settings, tau=1.0)),
]


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_by_a_callback_counts(change):
    def train(compiled):
        def network(inputs):
            return nn.Sequential(nn.Linear(inputs, 4), nn.LeakyReLU())

        agent = quick("TD3", "Pendulum-v1", "dsum(0.9)", network=network, compiled=compiled)
        agent.learn(50)
        change(agent)
        changed = agent.actor.head.weight.detach().clone()
        assert not agent.learn(20).actor.head.weight.equal(changed)
        return agent.learn(20, lambda now: change(agent) if now.steps == 80 else None)

    assert_alike(train(None), train(False))


def test_a_policy_follows_the_networks_mode():
    agent = rra.TD3(
        "Pendulum-v1", "max()", network=lambda n: nn.Sequential(nn.Linear(n, 64), nn.Dropout())
    )
    policy = agent.policy()
    for mode, outcomes in [(True, 3), (False, 1)]:
        agent.networks.train(mode)
        assert len({policy(np.ones(3)).item() for _ in range(3)}) == outcomes


@pytest.mark.parametrize("name", ["A2C", "PPO"])
@pytest.mark.parametrize("n_steps", [128, 10_000])
def test_a_short_rollouts_padding_does_not_reach_a_batch_norm(name, n_steps):
    space = gymnasium.spaces.Box(-1, 1, (4,), seed=0)
    env = gymnasium.wrappers.TransformObservation(
        gymnasium.make("CartPole-v1"), lambda _: space.sample(), space
    )
    settings = {"n_steps": n_steps, "normalize_observations": False}
    agent = getattr(rra, name)(
        env, "dsum(0.9)", network=lambda n: nn.BatchNorm1d(n, momentum=1), **settings
    )
    variance = agent.learn(96).actor.network.body.running_var.mean().item()
    assert variance == pytest.approx(1 / 3, rel=0.2)


def test_any_batch_from_any_thread():
    agent = quick("TD3", "Pendulum-v1", "dsum(0.9)")
    states = np.random.default_rng(0).normal(size=(2500, 3)).astype(np.float32)
    right = 2 * agent.actor(torch.from_numpy(states)).tanh().detach().numpy()
    parts = [slice(start, start + size) for size in (3, 4, 2400) for start in range(20)]
    with ThreadPoolExecutor(4) as pool:
        for part, found in zip(
            parts, pool.map(lambda x: agent.policy()(states[x]), parts), strict=True
        ):
            np.testing.assert_allclose(found, right[part], atol=1e-6)


def test_adam_is_torchs():
    layer, random = nn.Linear(3, 2), torch.Generator().manual_seed(0)
    twin = nn.Linear(3, 2)
    twin.load_state_dict(layer.state_dict())
    ours, theirs = (
        Adam("", layer, torch.tensor(0.1), 0.5, lambda *_: None),
        torch.optim.Adam(twin.parameters(), 0.1),
    )
    for inputs in torch.randn(20, 3, generator=random):
        ours.minimize(lambda x: layer(x).square().sum(), inputs)
        theirs.zero_grad()
        twin(inputs).square().sum().backward()
        nn.utils.clip_grad_norm_(twin.parameters(), 0.5)
        theirs.step()
    torch.testing.assert_close(layer.state_dict(), twin.state_dict(), rtol=1e-3, atol=1e-4)
