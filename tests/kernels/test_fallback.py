"""What cannot be compiled runs plainly, gives the same, and says so."""

import numpy as np
import pytest
import torch

import rra
from rra.targets import calls, ragged
from rra_kernels import reference
from rra_kernels.capture import methods
from rra_kernels.cpu import linking
from rra_kernels.fallback import UncompiledWarning
from rra_kernels.gpu import backend
from tests.agents.test_compiled import assert_alike
from tests.agents.toys import LEARNERS, noisy, quick
from tests.kernels.test_capture import Holder
from tests.processes import python

BROKEN = """
import sys, warnings, torch, rra
{}
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("default")
    agent = rra.PPO("CartPole-v1", "total()", n_envs=2, n_steps=16).learn(64)
    print(agent.steps, agent.evaluate(2).value > 7)
print(*(str(x.message).replace(" ", "_") for x in caught))
"""
PRIVATE_PARTS = {
    "TorchDispatchMode": "del torch.utils._python_dispatch.TorchDispatchMode",
    "tree_map_only": "del torch.utils._pytree.tree_map_only",
    "StarArgTuple": "import numba; del numba.types.StarArgTuple",
    "_renamed_hooks": "import rra.agents.base.module_changes as x; x._HOOKS = ['_renamed_hooks']",
}


@pytest.fixture
def forget_kernels():
    def forget():
        for each in (calls.prepare, ragged._folder, ragged._shifter):
            each.cache_clear()

    yield forget
    forget()


def fail(*_):
    raise RuntimeError("LLVM says no")


def every_function(place):
    random, objective = np.random.default_rng(0), rra.parse("dmax(0.9) + mean()")
    rewards, values = place(random.normal(size=(9, 4))), place(random.normal(size=(9, 4, 3)) + 5)
    ends = {"terminated": rewards > 1, "truncated": rewards < -1}
    flat, lengths = rewards.reshape(-1), [7, 1, 28]
    return [
        *rra.gae(objective, rewards, values=values, next_values=values, lam=0.8, **ends),
        rra.statistics(objective, rewards, next_values=values, n_step=3, **ends),
        rra.returns("top_k(2)", rewards[:, 0]),
        rra.signals(objective, rewards, **ends),
        rra.episode_returns(objective, flat, lengths),
        ragged.Ragged(flat, lengths).shifted(np.array([1.0, 2, 3])),
    ]


@pytest.mark.parametrize("kind", ["NumPy", "tensors", "a GPU without Triton"])
def test_the_batched_functions(kind, forget_kernels, monkeypatch):
    place = np.asarray if kind == "NumPy" else torch.from_numpy
    right = every_function(place)
    monkeypatch.setattr(linking, "load", fail)
    if "GPU" in kind:  # where all stays in torch
        monkeypatch.setattr(calls, "backend_for", lambda device, _: backend.Gpu(device, 4))
        monkeypatch.setattr(reference, "_float64", torch.Tensor.double)
        for module in (backend, ragged.on_gpu):
            monkeypatch.setattr(module, "define", fail)
    forget_kernels()
    with pytest.warns(UncompiledWarning, match="LLVM says no"):
        found = every_function(place)
    torch.testing.assert_close(found, right, equal_nan=True)


@pytest.mark.parametrize("name", LEARNERS)
def test_training(name, forget_kernels, monkeypatch):
    right = quick(name, noisy(name), "dmax(0.9)", learning_rate=1e-3).learn(60)
    monkeypatch.setattr(linking, "load", fail)
    forget_kernels()
    with pytest.warns(UncompiledWarning, match="LLVM says no"):
        assert_alike(quick(name, noisy(name), "dmax(0.9)", learning_rate=1e-3).learn(60), right)


@pytest.mark.parametrize("part", PRIVATE_PARTS)
def test_a_private_part_that_has_changed_is_named(part, tmp_path):
    steps, works, *said = python(BROKEN.format(PRIVATE_PARTS[part]), RRA_CACHE_DIR=tmp_path)
    assert (steps, works, len(set(said))) == ("64", "True", 1)
    assert "uncompiled" in said[0]
    assert part in said[0]


def test_an_error_of_the_method_itself_is_not_blamed_on_the_compiler():
    with pytest.raises(RuntimeError, match="must match"):
        Holder(lambda x: x + x[:2]).run(np.ones(3))


@pytest.mark.parametrize("name", ["PPO", "DQN"])
def test_nothing_is_recorded_on_request(name, monkeypatch):
    monkeypatch.setattr(methods, "_compiled", fail)  # whose warning would be an error
    agent = quick(name, "CartPole-v1", "max() + sharpe()", compiled=False).learn(64)
    assert agent.evaluate(2).score("max()").value == 1
