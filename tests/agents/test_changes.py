"""What researchers do to an agent: to its networks, its class, and torch's defaults."""

import copy
import dataclasses
import functools

import numpy as np
import pytest
import torch
from torch import nn

import rra
from rra.agents.networks.critics import Critic
from rra_kernels.fallback import UncompiledWarning
from tests.agents.test_compiled import assert_alike
from tests.agents.toys import DEEP, LEARNERS, noisy, quick, same_weights
from tests.processes import python


def flat(module):
    return nn.utils.parameters_to_vector(module.parameters()).detach()


def new_data(agent):
    for each in (*agent.networks.parameters(), *agent.networks.buffers()):
        each.data = each.data.clone()


HARMLESS = {
    "vector": lambda x: nn.utils.vector_to_parameters(flat(x.networks), x.networks.parameters()),
    "assign": lambda x: x.networks.load_state_dict(
        copy.deepcopy(x.networks.state_dict()), assign=True
    ),
    "data": new_data,
    "double": lambda x: x.networks.double().float(),
    "attribute": lambda x: setattr(x, "critic", copy.deepcopy(x.critic)),
    "entry": lambda x: x.networks.update({"critic": copy.deepcopy(x.critic)}),
}


@pytest.mark.parametrize("name", ["PPO", "DQN", "SAC"])
@pytest.mark.parametrize("change", HARMLESS)
def test_moving_the_weights_changes_nothing(name, change):
    agent, twin = (quick(name, noisy(name), "dsum(0.9)").learn(64) for _ in range(2))
    before = flat(agent.networks)
    HARMLESS[change](agent)
    assert not torch.allclose(flat(agent.learn(32).networks), before, atol=1e-3)
    torch.testing.assert_close(flat(agent.networks), flat(twin.learn(32).networks))


@pytest.mark.parametrize("name", DEEP)
def test_a_frozen_layer_stays_and_the_rest_learns_and_is_saved(name, tmp_path):
    agent = quick(name, noisy(name), "dsum(0.9)").learn(64)
    frozen, free = agent.critic.twins[0].body, agent.critic.twins[0].head
    before = flat(frozen.requires_grad_(False)), flat(free)
    agent.learn(32).save(tmp_path)
    assert (flat(frozen).equal(before[0]), flat(free).equal(before[1])) == (True, False)
    torch.testing.assert_close(agent.snapshot().tensors, rra.load(tmp_path).snapshot().tensors)
    agent.networks.requires_grad_(False)
    assert flat(agent.learn(32).critic.twins[0].body).equal(before[0])


def test_a_convolution_with_its_channels_last():
    def train(layout):
        def network(_):
            layers = nn.Unflatten(1, (2, 2, 1)), nn.Conv2d(2, 3, 2, padding=1), nn.Flatten()
            return nn.Sequential(*layers).to(memory_format=layout)

        return quick("PPO", "CartPole-v1", "dsum(0.9)", network=network).learn(64)

    assert_alike(train(torch.channels_last), train(torch.contiguous_format))


def test_a_body_that_the_actor_and_critics_share_learns_from_both():
    shared = nn.LazyLinear(8)
    agent = quick("discrete SAC", "CartPole-v1", "dsum(0.9)", network=lambda _: shared).learn(48)
    for frozen in ("actor_optimizer", "critic_optimizer"):
        twin = copy.deepcopy(agent)
        getattr(twin, frozen).minimize = lambda *_: None
        before = flat(twin.actor.body)
        assert not flat(twin.learn(8).actor.body).equal(before)


def test_a_replaced_layer_reaches_the_target_and_is_asked_for_on_loading(tmp_path):
    def modify(agent):
        agent.critic.twins[0].body[1] = nn.Sequential(nn.Tanh(), nn.Dropout())

    modify(agent := quick("DQN", "CartPole-v1", "dsum(0.9)").learn(64))
    agent.learn(32).save(tmp_path)
    assert repr(agent.target_critic) == repr(agent.critic)
    with pytest.raises(ValueError, match=r"other layers.*modify="):
        rra.load(tmp_path)
    assert rra.load(tmp_path, modify=modify).evaluate(5).value == agent.evaluate(5).value


def test_a_patched_class_and_a_transposed_weight_count(monkeypatch):
    agent = rra.PPO("Pendulum-v1", "dsum(0.9)", n_steps=8).learn(64)
    weight, before = agent.actor.network.body[2].weight, agent.policy()(np.ones(3))
    weight.data = weight.data.T
    assert agent.policy()(np.ones(3)) != before
    errors, calls = Critic.normalized_errors, []
    patch = functools.wraps(errors)(lambda *given: (calls.append(None), errors(*given))[1])
    monkeypatch.setattr(Critic, "normalized_errors", patch)
    assert len(agent.learn(64) and calls) == agent.settings.n_epochs


def test_another_type_of_weights_is_named():
    agent = quick("PPO", "CartPole-v1", "max()")
    agent.networks.double()
    with pytest.raises(ValueError, match="float64 on cpu, but must be float32"):
        agent.learn(8)


WEIGHTS = {"beta": 1.0}


class Scaled(rra.PPO):
    """Learns only while its three factors are 1."""

    gamma = 1.0

    def __init__(self, *arguments, beta=1.0, **settings):
        super().__init__(*arguments, **settings)
        self.beta = beta

    def loss(self, batch):
        return super().loss(batch) * (self.beta * self.gamma * WEIGHTS["beta"])


@pytest.mark.parametrize("compiled", [None, True])
@pytest.mark.parametrize("place", ["instance", "class", "global"])
def test_a_subclasss_new_value_counts(place, compiled, monkeypatch):
    def set_to(value):
        if place == "global":
            monkeypatch.setitem(WEIGHTS, "beta", value)
        else:
            monkeypatch.setattr(
                *(agent, "beta") if place == "instance" else (Scaled, "gamma"), value
            )

    agent = Scaled("CartPole-v1", "dsum(0.9)", n_steps=8, net_arch=[8], compiled=compiled)
    set_to(0.0)
    before = flat(agent.actor)
    torch.testing.assert_close(flat(agent.learn(64).actor), before)
    agent.learn(640, lambda _: set_to(1.0))
    assert not torch.allclose(flat(agent.actor), before, atol=1e-3)
    assert agent.compiled == bool(compiled)


def test_a_value_that_keeps_changing_is_not_compiled_for_ever():
    agent = Scaled("CartPole-v1", "dsum(0.9)", n_steps=8, net_arch=[8], compiled=True)
    with pytest.warns(UncompiledWarning, match="keep changing"):
        agent.learn(64 * 12, lambda _: setattr(agent, "beta", 1 - agent.beta))


def test_a_method_that_is_replaced_on_an_agent_runs_at_every_call():
    agent, calls = quick("A2C", "CartPole-v1", "dsum(0.9)").learn(8), []
    loss = agent.loss
    agent.loss = lambda *arguments: (calls.append(None), loss(*arguments))[1]
    assert len(agent.learn(40) and calls) == 5


def test_a_subclass_keeps_the_presets_and_loads_when_it_is_given(tmp_path):
    class Mine(rra.PPO):
        Settings = dataclasses.make_dataclass("S", [], bases=(rra.PPO.Settings,), frozen=True)

        def learn(self, steps):
            return super().learn(2 * steps)

    agent = Mine("CartPole-v1", "max()").learn(32)
    assert agent.compiled
    assert same_weights(agent, rra.PPO("CartPole-v1", "max()").learn(64))
    agent.save(tmp_path)
    assert same_weights(rra.load(tmp_path, learner=Mine), agent)
    assert rra.load(tmp_path, learner=Scaled, beta=3.0).beta == 3
    for learner, message in [(None, "with learner=Mine"), (rra.A2C, "is a PPO, and A2C is not")]:
        with pytest.raises(ValueError, match=message):
            rra.load(tmp_path, learner=learner)


@pytest.mark.parametrize("anneal", [True, False])
def test_a_standard_deviation_above_its_first_keeps_learning(anneal):
    def log_std_after(ent_coef):
        agent = quick("PPO", "Pendulum-v1", "dsum(0.9)", ent_coef=ent_coef, anneal=anneal)
        agent.actor.log_std.data += 0.01
        return agent.learn(320).actor.effective_log_std.item(), agent.actor.log_std.item()

    (_, plain), (used, raised) = log_std_after(0), log_std_after(10)
    assert plain != pytest.approx(0.01, abs=1e-4)
    assert raised > max(plain, 0.1)
    assert used < -1.5 if anneal else used == raised


def test_a_call_of_one_round_learns_at_the_full_rate():
    agents = [quick("PPO", "CartPole-v1", "max()", anneal=x).learn(32) for x in (True, False)]
    assert same_weights(*agents)


def test_each_call_of_learn_explores_afresh():
    agent, seen = quick("PPO", "Pendulum-v1", "dsum(0.9)", learning_rate=0), []
    for _ in range(2):
        agent.learn(128, lambda _: seen.append(agent.actor.effective_log_std.exp().item()))
    assert seen == pytest.approx([1, 0.75, 0.5, 0.25] * 2)


@pytest.mark.parametrize(
    ("answer", "steps"),
    [
        *((x, 24) for x in (0, 0.0, None, "", np.float32(0), torch.zeros(()), np.zeros(2, bool))),
        *((x, 8) for x in (False, np.False_, torch.tensor(False))),
    ],
)
def test_only_false_stops_the_training(answer, steps):
    assert quick("A2C", "CartPole-v1", "dsum(0.9)").learn(24, lambda _: answer).steps == steps


ELSEWHERE = f"""
import gymnasium, numpy as np, tempfile, torch, rra
from tests.agents.toys import noisy, quick

def everything():
    for name in {LEARNERS}:
        with tempfile.TemporaryDirectory() as folder:
            quick(name, noisy(name), "dmax(0.9) + sharpe()").learn(48).save(folder)
            yield rra.load(folder).learn(8).evaluate(1).value
    network = lambda n: torch.nn.Sequential(torch.nn.Linear(n, 4), torch.nn.LayerNorm(4))
    yield quick("PPO", "CartPole-v1", "total()", network=network).learn(32).snapshot().record
    yield quick("DQN", "CartPole-v1", "total()", compiled=False).learn(48).evaluate(1).value
    yield rra.Tracker("max()").step([2.0], [False], [False])[0].tolist()
    env = rra.ObjectiveWrapper(gymnasium.make("CartPole-v1"), "sharpe()")
    env.reset(seed=0)
    yield env.step(0)[1]
    yield rra.solve(gymnasium.make("rra/Grid-v0"), "dmax(0.9)").value

torch.set_default_device("meta")
found = list(everything())
torch.set_default_device(None)
print(repr(found) == repr(list(everything())))
"""


def test_torchs_default_device_does_not_matter():
    assert python(ELSEWHERE, PYTHONWARNINGS="error::RuntimeWarning", OMP_NUM_THREADS=1) == ["True"]


def test_a_device_without_float64_is_refused():
    with pytest.raises(ValueError, match=r"cannot use the device 'mps'.*float64"):
        rra.PPO("CartPole-v1", "max()", device="mps")
