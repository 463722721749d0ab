"""A subclass with its own loss, state and settings, as in examples/."""

import collections
import copy
import dataclasses
import json
import pickle
import random
import shutil
import sys
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.wrappers.utils import RunningMeanStd
from torch import nn

import rra
from examples.kl_penalty_ppo import KLPenaltyPPO
from examples.regularized_dqn import RegularizedDQN
from rra.cli import main
from rra_kernels.capture import recorder
from tests.agents.test_compiled import assert_alike
from tests.agents.toys import QUICK, same_weights

EXAMPLES = Path(__file__).parents[2] / "examples"


def small(learner, env="rra/Grid-v0", objective="min()", **settings):
    return learner(env, objective, **QUICK[learner.algorithm()] | settings)


@pytest.mark.parametrize("file", ["kl_penalty_ppo.py", "regularized_dqn.py"])
def test_an_example_is_short_and_uses_public_names(file):
    text = (EXAMPLES / file).read_text()
    assert len(text.splitlines()) < 60
    assert "._" not in text
    assert "from rra" not in text


@pytest.mark.parametrize("learner", [KLPenaltyPPO, RegularizedDQN])
def test_an_example_compiles_whole_and_matches_torch(learner):
    with warnings.catch_warnings(action="error"):
        agent = small(learner).learn(400)
    steps = [step for each in agent._recordings.values() for step in each.steps]
    assert not any(getattr(step, "func", None) is recorder._call_torch for step in steps)
    assert_alike(small(learner).learn(96), small(learner, compiled=False).learn(96))


@pytest.mark.parametrize(("learner", "steps"), [(KLPenaltyPPO, 8000), (RegularizedDQN, 6000)])
def test_an_example_finds_the_optimum(learner, steps):
    agent = learner("rra/Grid-v0", "dsum(0.9)").learn(3 * steps)
    best = rra.solve(gymnasium.make("rra/Grid-v0"), "dsum(0.9)").value
    assert agent.evaluate(1).value == pytest.approx(best)


@pytest.mark.parametrize(("desired_kl", "beta"), [(1e-12, 8), (1e3, 1 / 8)])
def test_the_penalty_adapts(desired_kl, beta):
    assert small(KLPenaltyPPO, desired_kl=desired_kl).learn(96).diagnostics["beta"] == beta


class Controller:
    def __init__(self, agent):
        self.agent, self.recent, self.calls = agent, collections.deque(maxlen=2), 0


class Curious(rra.A2C):
    """Has a network, an optimiser and a controller of its own, and draws from torch."""

    def setup(self):
        super().setup()
        self.model = nn.Linear(self.state_size, 1).to(self.device)
        self.model_optimizer = self.make_optimizer(self.model, "model")
        self.controller, self.counts, self._output = Controller(self), {}, sys.stdout
        self.generator = np.random.default_rng(0)

    @rra.captured
    def fit_model(self, batch: rra.RolloutBatch):
        noise = torch.randn_like(batch.advantages)
        self.model_optimizer.minimize(
            lambda: (self.model(batch.states)[:, 0] - noise).square().mean()
        )

    def train(self, rollout):
        self.fit_model(rollout.batch)
        self.controller.calls += 1
        self.controller.recent.append(self.generator.random())
        self.counts[self.n_updates % 3, "key"] = np.float32(sum(self.controller.recent))
        self.last_advantages, self.last_batch = rollout.batch.advantages.clone(), rollout.batch
        super().train(rollout)


@pytest.mark.parametrize("learner", [KLPenaltyPPO, RegularizedDQN, Curious])
def test_resuming_is_exact(learner, tmp_path):
    straight = small(learner).learn(128)
    small(learner).learn(128, lambda now: now.steps < 64).save(tmp_path)
    resumed = rra.load(tmp_path, learner=learner).learn(64)
    assert same_weights(straight, resumed)
    assert json.dumps(straight.snapshot().record) == json.dumps(resumed.snapshot().record)


def test_own_state_is_saved_and_own_draws_leave_torchs_generator_alone(tmp_path):
    before = torch.get_rng_state()
    small(Curious).learn(64).save(tmp_path)
    assert torch.get_rng_state().equal(before)
    agent = rra.load(tmp_path, learner=Curious)
    assert (agent.controller.calls, agent.controller.agent, len(agent.counts)) == (8, agent, 3)
    assert (agent.controller.recent.maxlen, agent._output) == (2, sys.stdout)
    assert "model_loss" in agent.diagnostics


def test_a_state_dict_moves_between_agents_and_shares_nothing():
    source, target = small(KLPenaltyPPO).learn(64), small(KLPenaltyPPO, seed=1).learn(32)
    target.load_state_dict(source.state_dict())
    assert same_weights(source.learn(64), target.learn(64))


def test_a_subclasss_default_goes_over_a_preset_and_its_settings_are_checked():
    class Mine(rra.PPO):
        class Settings(rra.PPO.Settings):
            n_steps = 7
            depth: int = 2

    agent = Mine("CartPole-v1", "max()")
    assert (agent.settings.n_steps, agent.settings.batch_size) == (7, 128)
    for settings in ({"n_steps": 0}, {"depth": 1.5}):
        with pytest.raises(ValueError, match="must be a whole number"):
            Mine("CartPole-v1", "max()", **settings)


def test_a_layer_that_train_replaces_is_trained():
    class Resetting(rra.DQN):
        def train(self, batch):
            super().train(batch)
            if self.n_updates == 5:
                self.critic.twins[0].head = nn.Linear(32, 4)
                self.first = self.critic.twins[0].head.weight.detach().clone()

    agent = small(Resetting).learn(80)
    assert agent.compiled
    assert not agent.critic.twins[0].head.weight.equal(agent.first)


def test_a_subclasss_policy_pickles():
    policy = small(KLPenaltyPPO, clip_range=lambda left: left).learn(32).policy()
    assert pickle.loads(pickle.dumps(policy))(0) == policy(0)


SWEEP = """
environments = "rra/Grid-v0"
objectives = "min()"
learners = "penalty.py:KLPenaltyPPO"
settings = [{ desired_kl = 1e3 }, { Desired-KL = 1e-12, optimizer = "penalty.py:optimizer" }]
base_settings = { n_envs = 2, n_steps = 16 }
steps = 96
episodes = 1
"""


@pytest.fixture
def lab(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    shutil.copy(EXAMPLES / "kl_penalty_ppo.py", file := tmp_path / "penalty.py")
    file.write_text(file.read_text() + "\noptimizer = torch.optim.RMSprop\n")
    yield file
    sys.modules.pop("penalty", None)


def last_beta(folder):
    return json.loads((folder / "metrics.jsonl").read_text().splitlines()[-1])["diagnostics"][
        "beta"
    ]


def test_a_subclass_runs_in_a_sweep_which_notices_an_edit(lab, capsys):
    Path("kl.toml").write_text(SWEEP)
    main(command := ["sweep", "kl.toml", "--workers", "1"])
    assert sorted(map(last_beta, Path("runs/kl").glob("KLPenaltyPPO-*"))) == [1 / 8, 8]
    lab.write_text(lab.read_text().replace("*= 2", "*= 3"))
    with pytest.raises(SystemExit):
        main(command)
    assert "penalty.py:KLPenaltyPPO have changed" in capsys.readouterr().err


def test_a_run_asks_for_its_subclass_again(lab):
    train = "train rra/Grid-v0 --algo penalty:KLPenaltyPPO --steps 32 --episodes 1 --out run"
    main([*train.split(), "--n-envs", "2", "--n-steps", "16", "--set", "desired_kl=1e-12"])
    with pytest.raises(SystemExit, match="--learner penalty:KLPenaltyPPO"):
        main(resume := ["resume", "run", "--steps", "64"])
    main([*resume, "--learner", "penalty:KLPenaltyPPO"])
    assert last_beta(Path("run")) == 4


class RandomTwin(rra.TD3):
    def targets(self, batch, noise):
        twins = self.target_critic(batch.next_states, self.act(batch.next_states))
        return self.bellman_targets(batch, twins[int(self.random.integers(2))])


class Counting(rra.PPO):
    calls = 0

    def loss(self, batch):
        self.calls += 1
        return super().loss(batch) / self.calls


class Phases(rra.PPO):
    def train(self, rollout):
        for self.weight in (1.0, -0.5):
            super().train(rollout)

    def loss(self, batch):
        return self.weight * super().loss(batch)


class Meddling(rra.PPO):
    def train(self, rollout):
        for vf_coef in (0.5, 0.0):
            self.settings = dataclasses.replace(self.settings, vf_coef=vf_coef)
            self.actor.requires_grad_(not vf_coef)
            self.optimizer.max_grad_norm *= 0.1
            super().train(rollout)


@pytest.mark.filterwarnings("ignore::rra_kernels.fallback.UncompiledWarning")
@pytest.mark.parametrize("learner", [RandomTwin, Counting, Phases, Meddling])
def test_python_that_a_replay_would_skip_is_noticed(learner):
    agents = (small(learner, "rra/Wind-v0", compiled=x).learn(64) for x in (True, False))
    torch.testing.assert_close(*(x.networks.state_dict() for x in agents), rtol=0, atol=1e-4)


class OwnRates(rra.A2C):
    class Settings(rra.A2C.Settings):
        other_rate = 0.1

    def setup(self):
        super().setup()
        self.networks["target"] = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3))
        rate = self.settings.other_rate
        self.other = self.make_optimizer(self.networks["target"], "other", learning_rate=rate)

    def train(self, rollout):
        self.optimizer.learning_rate /= 2
        self.other.minimize(lambda: self.networks["target"](torch.randn(4, 3)).square().mean())
        super().train(rollout)


def test_own_learning_rates_are_kept_scheduled_and_saved(tmp_path):
    small(OwnRates, other_rate=[0.1, 0]).learn(32, lambda now: now.steps < 16).save(tmp_path)
    agent = rra.load(tmp_path, learner=OwnRates).learn(16)
    rates = agent.optimizer.learning_rate, agent.other.learning_rate
    assert rates == pytest.approx([0.01 / 4 / 2**4, 0.1 / 4])
    assert agent.networks["target"][1].num_batches_tracked == 4


def test_counts_generators_batches_and_running_statistics_are_saved(tmp_path):
    class Hoarding(rra.A2C):
        def setup(self):
            super().setup()
            self.counts = collections.defaultdict(collections.Counter)
            self.seen, self.batches, self.moments = set(), [], RunningMeanStd()
            self.generators = np.random.RandomState(0), random.Random(0), torch.Generator()

        def train(self, rollout):
            states = rollout.batch.states.numpy()
            self.counts[states[0].tobytes()][np.int64(self.steps), *states[1, :2]] += 1
            self.seen.add(states[2].tobytes())
            self.batches.append(copy.deepcopy(rollout.batch))
            self.moments.update(states[:, 0])
            self.draws()

        def draws(self):
            *plain, last = self.generators
            return [*(x.random() for x in plain), torch.rand(1, generator=last).item()]

    (agent := small(Hoarding).learn(24)).save(tmp_path)
    loaded = rra.load(tmp_path, learner=Hoarding)
    assert (loaded.counts, loaded.seen, loaded.draws()) == (agent.counts, agent.seen, agent.draws())
    assert {type(x) for x in loaded.counts.values()} == {collections.Counter}
    assert vars(loaded.moments) == vars(agent.moments)
    torch.testing.assert_close(*([list(y) for y in x.batches] for x in (loaded, agent)))


def test_a_new_algorithm_needs_only_public_names():
    class MonteCarloBandit(rra.OffPolicyAgent):
        def setup(self):
            self.networks["q"] = rra.DiscreteQCritic(self.architecture, self.state_size, 2, 1)
            self.optimizer = self.make_optimizer(self.networks)

        def act(self, states):
            return self.networks["q"](states)[..., 0].argmax(1, keepdim=True)

        def explore(self, raw_states):
            return self.random.integers(2, size=(len(raw_states), 1))

        def train(self, batch):
            q, targets = self.networks["q"], self.bellman_targets(batch, torch.zeros(256, 1))
            q.update_scale(targets)
            self.optimizer.minimize(
                lambda: (q(batch.states, batch.actions) - targets).square().mean()
            )

    env = gymnasium.make("rra/Tabular-v0", P=[[[(1.0, 0, x, True)] for x in (1.0, 2.0)]])
    agent = MonteCarloBandit(env, "dsum(0.9)", net_arch=[], learning_starts=20, learning_rate=0.1)
    assert agent.learn(60).evaluate(1).value == 2


def test_an_intrinsic_reward_reaches_the_targets():
    def shape_signals(self, signals, *_):
        return 0 * signals + 3

    shaped = type("Shaped", (rra.A2C,), {"shape_signals": shape_signals})
    assert (small(shaped, objective="dsum(0)").learn(8)._rollout.batch.targets == 3).all()


def after_setup(name, value):
    return {"setup": lambda self: (rra.DQN.setup(self), setattr(self, name, value))}


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"setup": lambda self: self.critic}, r"super\(\).setup\(\)"),
        (after_setup("policy", nn.Linear(1, 1)), "its own 'policy'"),
        (after_setup("method", "mine"), "its own 'method'"),
        (after_setup("n_updates", 0), "n_updates"),
        ({"loss": lambda self, *_: torch.tensor(1.0)}, "no gradient"),
        ({"train": lambda self, _: self.optimizer.minimize(torch.ones(()))}, "takes the function"),
        (
            {
                "update": rra.captured(
                    lambda self, x: self.optimizer.minimize(self.critic, x.states)
                )
            },
            "update_scale",
        ),
    ],
)
def test_mistakes_are_named(members, message):
    with pytest.raises((ValueError, TypeError, AttributeError), match=message):
        small(type("Mine", (rra.DQN,), members)).learn(48)


@pytest.mark.parametrize("name", ["seed", "rule"])
def test_a_setting_cannot_take_a_name_in_use(name):
    with pytest.raises(TypeError, match="another name"):
        type("Settings", (rra.PPO.Settings,), {name: 1})
