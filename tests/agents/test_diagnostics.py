"""Each diagnostic against its definition, and the places where it appears."""

import json
import math

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rra
from rra.agents.base.diagnostics import explained_variance
from rra.cli import main
from tests.agents.toys import DEEP, LEARNERS, Script, actions_for, noisy, quick

ON_POLICY = {"loss", "value_loss", "entropy", "explained_variance", "grad_norm", "learning_rate"}
ACTOR_CRITIC = {"actor_loss", "critic_loss", "actor_grad_norm", "critic_grad_norm", "mean_q"}
NAMES = {
    "QLearning": {"loss", "mean_q", "n_states", "exploration_rate"},
    "DQN": {"loss", "mean_q", "grad_norm", "exploration_rate", "explained_variance"},
    "A2C": ON_POLICY | {"policy_loss"},
    "PPO": ON_POLICY | {"policy_gradient_loss", "approx_kl", "clip_fraction"},
    "TD3": ACTOR_CRITIC | {"actions_at_bound", "explained_variance"},
    "SAC": ACTOR_CRITIC | {"actions_at_bound", "ent_coef", "ent_coef_loss", "entropy"},
    "discrete SAC": ACTOR_CRITIC | {"ent_coef", "entropy"},
}


@pytest.mark.parametrize("name", LEARNERS)
def test_each_round_keeps_its_own_and_a_save_the_last(name, tmp_path):
    seen, agent = [], quick(name, noisy(name), "dsum(0.9)")
    agent.learn(96, seen.append).save(tmp_path)
    last = seen[-1].diagnostics
    assert last.keys() >= NAMES[name]
    assert all(map(math.isfinite, last.values()))
    assert last == agent.diagnostics == rra.load(tmp_path).diagnostics
    assert seen[-2].diagnostics["n_updates"] == last["n_updates"] - 1


@pytest.mark.parametrize("name", DEEP)
def test_compiled_code_logs_what_torch_does(name):
    agents = (quick(name, noisy(name), "dsum(0.9) + dmax(0.5)", compiled=x) for x in (None, False))
    compiled, eager = (x.learn(64).diagnostics for x in agents)
    assert {"explained_variance/gamma_0.9", "explained_variance/gamma_0.5"} < compiled.keys()
    assert compiled == pytest.approx(eager, rel=0.01, abs=1e-3)


def test_ppos_are_those_of_torchs_distributions():
    expected = []

    class Watched(rra.PPO):
        def loss(self, batch):
            with torch.no_grad():
                policy = torch.distributions.Normal(
                    self.actor(batch.states), self.actor.log_std.exp()
                )
                ratio = (policy.log_prob(batch.actions).sum(1) - batch.old_log_prob).exp()
                surrogate = torch.min(
                    ratio * batch.advantages, ratio.clamp(0.9, 1.1) * batch.advantages
                )
                figures = (
                    ratio - 1 - ratio.log(),
                    (ratio - 1).abs() > 0.1,
                    policy.entropy(),
                    -surrogate,
                )
                expected.append([x.float().mean().item() for x in figures])
            return super().loss(batch)

    settings = {"n_steps": 16, "batch_size": 32, "learning_rate": 0.02, "clip_range": 0.1}
    found = Watched("Pendulum-v1", "dsum(0.9)", anneal=False, **settings).learn(128).diagnostics
    names = "approx_kl", "clip_fraction", "entropy", "policy_gradient_loss"
    assert found["clip_fraction"] > 0
    assert [found[x] for x in names] == pytest.approx(np.mean(expected, axis=0), abs=1e-4)


def test_the_share_of_actions_at_a_bound_is_what_the_environment_gets():
    env = Script([0.0] * 8, Box(-2, 6, (3,)))
    vector = gymnasium.vector.SyncVectorEnv([lambda: env])
    agent = rra.PPO(vector, "dsum(0.9)", n_steps=64, log_std_init=0.0).learn(64)
    at_bound = np.abs(np.array(env.actions[-64:]) - 2) >= 0.99 * 4
    assert agent.diagnostics["actions_at_bound"] == pytest.approx(at_bound.mean())


@pytest.mark.parametrize("name", ["QLearning", "DQN", "TD3"])
def test_the_mean_q_of_one_step_is_its_reward(name):
    agent = quick(name, Script([3.0], actions_for(name)), "dsum(0.9)").learn(400)
    assert agent.diagnostics["mean_q"] == pytest.approx(3, abs=0.05)


def test_explained_variance_skips_infinite_targets_and_is_nan_for_constant_ones():
    values, targets = np.random.default_rng(0).normal(size=(2, 50, 3))
    targets[:5, 1], targets[:, 2] = -np.inf, 7
    right = [
        1 - np.var((targets - values)[x]) / np.var(targets[x]) for x in (np.s_[:, 0], np.s_[5:, 1])
    ]
    found = explained_variance(*map(torch.from_numpy, (values, targets)))
    np.testing.assert_allclose(found, [*right, np.nan])


def scalars(folder, tag):
    return [(x.step, x.value) for x in EventAccumulator(str(folder)).Reload().Scalars(tag)]


def test_tensorboard_from_python(tmp_path):
    seen, agent = [], quick("PPO", "CartPole-v1", "total()")
    agent.learn(128, [rra.TensorBoard(tmp_path), seen.append])
    right = [(x.steps, pytest.approx(x.diagnostics["approx_kl"])) for x in seen]
    assert scalars(tmp_path, "train/approx_kl") == right
    assert scalars(tmp_path, "training/value")[-1][1] == pytest.approx(seen[-1].recent.value)


def test_a_run_has_them_in_its_metrics_its_board_and_its_report(tmp_path):
    small = "--steps 256 --n-envs 2 --n-steps 16 --episodes 2 --evaluations 0 --tensorboard"
    main(["train", "CartPole-v1", "--out", str(tmp_path), *small.split()])
    main(["report", str(tmp_path)])
    last = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])["diagnostics"]
    assert last == rra.load(tmp_path).diagnostics
    assert scalars(tmp_path / "tensorboard", "train/loss")[-1] == (256, pytest.approx(last["loss"]))
    assert "<h3>clip_fraction</h3>" in (tmp_path / "report.html").read_text()
