"""The ways of giving an environment."""

import threading

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Discrete

import rra
from rra.agents.acting import evaluation
from rra.agents.sampling.quantities import QuantityReader
from rra.agents.sampling.vec_envs import GymnasiumVecEnv
from rra_envs.markets.regime_market import RegimeMarket
from tests.agents.toys import Script, quick, same_weights

MARKET = {"means": [[1e-3, 2e-3]], "volatilities": [[0.01, 0.03]]}


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("rra/RegimeMarket-v0", {}), ("rra/RegimeMarket-v0", MARKET), ("CartPole-v1", {})],
)
def test_an_id_an_instance_and_a_factory_are_alike(name, arguments):
    def make():
        return gymnasium.make(name, **arguments)

    agents = [
        rra.PPO(env, "sharpe()").learn(256) for env in (make, make(), *[name] * (not arguments))
    ]
    assert all(
        isinstance(agent.env_source.training_envs(4, QuantityReader(())), GymnasiumVecEnv)
        for agent in agents
    )
    assert all(same_weights(agents[0], agent) for agent in agents)
    assert agents[0].settings.gae_lambda == (0.9 if name == "CartPole-v1" else 0)


def test_a_bare_instance_gets_its_preset_and_an_endless_episode_is_refused(monkeypatch):
    monkeypatch.setattr(evaluation, "LONGEST_EPISODE", 50)
    agent = rra.PPO(RegimeMarket(**MARKET), "sharpe()", n_epochs=2)
    assert (agent.settings.gae_lambda, agent.settings.n_epochs) == (0, 2)
    with pytest.raises(ValueError, match="TimeLimit"):
        agent.evaluate()


@pytest.mark.parametrize("name", ["rra/Wind-v0", "CartPole-v1"])
def test_wrappers_and_time_limits_are_kept(name):
    env = gymnasium.wrappers.TransformReward(
        gymnasium.make(name, max_episode_steps=3), lambda _: 7.0
    )
    assert set(rra.PPO(env, "total()").learn(64).evaluate(20).returns) == {21}


def test_a_change_to_an_instance_reaches_its_copies():
    env = gymnasium.make("CartPole-v1")
    env.unwrapped.x_threshold = 0.0
    assert set(rra.PPO(env, "total()").evaluate(20).lengths) == {1}


def test_a_change_reaches_copies_that_are_rebuilt_from_their_arguments():
    class Rebuilt(Script, gymnasium.utils.EzPickle):
        def __init__(self):
            super().__init__([1.0], Discrete(2))
            gymnasium.utils.EzPickle.__init__(self)
            self.engine = threading.Lock()

    env = Rebuilt()
    env.rewards = [5.0]
    assert rra.PPO(env, "total()").evaluate(3).value == 5


def test_an_environment_that_cannot_be_copied_is_used_alone():
    env = Script([1.0, 2.0, 3.0], Discrete(2))
    env.lock = threading.Lock()
    agent, seen = rra.PPO(lambda: env, "mean()").learn(4), []
    assert (agent.settings.n_envs, agent.evaluate(2).value) == (1, 2)
    agent.learn(7, seen.append)
    assert seen[-1].recent.lengths.tolist() == [3, 3]


@pytest.mark.parametrize("mode", ["sync", "async", "vector_entry_point"])
def test_vector_environments(mode):
    env = gymnasium.make_vec("CartPole-v1", 2, mode)
    agent = quick("PPO", env, "total()").learn(100)
    found = agent.evaluate(5)
    env.close()
    assert (agent.env_source.id, agent.env_source.time_limit) == ("CartPole-v1", 500)
    assert found.returns.tolist() == found.lengths.tolist()


@pytest.mark.parametrize(("module", "name"), [("Box2D", "LunarLander-v3"), ("mujoco", "Hopper-v5")])
def test_the_extras(module, name, tmp_path):
    pytest.importorskip(module)
    env = gymnasium.make(name, max_episode_steps=30)
    by_id = quick("PPO", lambda: gymnasium.make(name, max_episode_steps=30), "mean()").learn(64)
    assert same_weights(by_id, quick("PPO", env, "mean()").learn(64))
    env = gymnasium.make(name, max_episode_steps=30)
    if module == "mujoco":
        env.unwrapped.model.opt.gravity[2] = -1
    else:
        env.unwrapped.gravity = -1
    usual, light = (rra.PPO(each, "mean()").evaluate(2).value for each in (by_id.env_source, env))
    assert usual != light
    by_id.save(tmp_path / "usual")
    rra.PPO(env, "mean()").save(tmp_path / "light")
    assert rra.load(tmp_path / "usual").env_source.arguments is not None
    assert rra.load(tmp_path / "light").env_source.arguments is None
    wrapped = gymnasium.wrappers.RecordEpisodeStatistics(env)
    assert np.isfinite(quick("PPO", wrapped, "mean()").learn(20).evaluate(2).value)


def test_no_time_limit_is_added():
    source = rra.PPO(gymnasium.make("CartPole-v1", max_episode_steps=-1), "total()").env_source
    assert source.time_limit is None
    assert not isinstance(source.training_envs(4, QuantityReader(())), GymnasiumVecEnv)
