"""The learners on a card: CUDA graphs against plain torch, and against the CPU."""

import warnings

import pytest
import torch

import rra
from examples.kl_penalty_ppo import KLPenaltyPPO
from examples.regularized_dqn import RegularizedDQN
from rra_kernels.capture.cuda import Graph
from rra_kernels.fallback import UncompiledWarning
from tests.agents.toys import DEEP, QUICK, noisy, quick, same_weights

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def assert_alike(left, right):
    weights = (x.networks.state_dict() for x in (left, right))
    torch.testing.assert_close(*weights, rtol=2e-3, atol=1e-3, check_device=False)
    assert left.diagnostics == pytest.approx(right.diagnostics, rel=0.02, abs=0.01, nan_ok=True)


def runs_as_graphs(agent):
    return all(type(x) is Graph and x._probe.is_static for x in agent._recordings.values())


@pytest.mark.parametrize("name", DEEP)
@pytest.mark.parametrize("method", ["suffix", "episode"])
def test_graphs_match_torch_and_the_cpu(name, method, tmp_path):
    def train(**options):
        return quick(name, noisy(name), "dsum(0.9) + sharpe()", method=method, **options).learn(
            steps
        )

    steps = 160 if name == "PPO" else 64
    agent = train(device="cuda")
    assert runs_as_graphs(agent)
    assert_alike(agent, train(device="cuda", compiled=False))
    assert_alike(agent, train())
    agent.save(tmp_path)
    assert rra.load(tmp_path, device="cuda").evaluate(2).value == agent.evaluate(2).value
    assert rra.load(tmp_path).learn(8).steps == steps + 8


@pytest.mark.parametrize("learner", [KLPenaltyPPO, RegularizedDQN])
@pytest.mark.parametrize("optimizer", [None, "RMSprop"])
def test_a_subclass_with_a_schedule_resumes_exactly(learner, optimizer, tmp_path):
    def make(**options):
        settings = QUICK[learner.algorithm()] | {"learning_rate": [1e-3, 0], "optimizer": optimizer}
        return learner("rra/Grid-v0", "min()", **settings | {"device": "cuda"} | options)

    with warnings.catch_warnings(action="error", category=UncompiledWarning):
        straight = make().learn(192)
    assert optimizer or runs_as_graphs(straight)
    assert_alike(straight, make(compiled=False).learn(192))
    make().learn(192, lambda now: now.steps < 96).save(tmp_path)
    assert same_weights(straight, rra.load(tmp_path, learner=learner, device="cuda").learn(96))


def test_a_draw_in_python_is_noticed():
    class Drawing(rra.A2C):
        def loss(self, batch):
            return super().loss(batch) * self.random.normal()

    def train(compiled):
        settings = QUICK["A2C"] | {"device": "cuda", "compiled": compiled}
        return Drawing("CartPole-v1", "max()", **settings).learn(64)

    with pytest.warns(UncompiledWarning, match="draws a random number"):
        assert_alike(train(True), train(False))
