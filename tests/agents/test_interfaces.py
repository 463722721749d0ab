"""Environments as people write them: their time limits, return values, spaces and clean-up."""

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

import rra
from rra.agents.probing import limit_among
from tests.agents.test_by_hand import Walk
from tests.agents.toys import Script, quick, same_weights


class Endless(Walk):
    time_limit = -1


@pytest.mark.parametrize("name", ["PPO", "TD3"])
def test_a_limit_counts_alike_however_it_is_given(name, tmp_path):
    def declared():
        return wrappers.TimeLimit(Endless(), 6)

    right = quick(name, declared, "max()").learn(64)
    for env, settings in [(Walk, {}), (Walk(), {}), (Endless, {"time_limit": 6})]:
        quick(name, env, "max()", **settings).learn(64).save(tmp_path, overwrite=True)
        loaded = rra.load(tmp_path, env)
        assert same_weights(loaded, right)
        assert loaded.evaluate(2).value == right.evaluate(2).value
    with pytest.raises(ValueError, match="a limit of its own, 6"):
        quick(name, declared, "max()", time_limit=7)


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
@pytest.mark.parametrize("member", [Walk, lambda: wrappers.TimeLimit(Endless(), 6)])
def test_a_vector_environments_limit_is_found(kind, member):
    with rra.PPO(lambda: kind([member] * 2), "total()") as agent:
        assert agent.env_source.time_limit == 6


def test_chance_is_not_taken_for_a_limit():
    lengths = np.random.default_rng(0).geometric(0.1, (300, 50)).tolist()
    assert not any(limit_among((x, True) for x in each) for each in lengths)
    assert all(limit_among((min(x, 5), x >= 5) for x in each) == 5 for each in lengths)
    assert limit_among([(40, False)] * 50) is None
    assert limit_among([(x, True) for x in [100, 100, 300, 300] * 9]) == 300


def test_a_limit_that_only_a_trained_agent_reaches_is_mentioned():
    class Tightrope(Walk):
        time_limit = 100

        def step(self, action):
            observation, reward, _, truncated, info = super().step(action)
            return observation, reward, abs(action[0]) > 0.5, truncated, info

    with pytest.warns(UserWarning, match="time_limit=100"):
        quick("PPO", Tightrope, "total()", log_std_init=-5, learning_rate=0).learn(400)


def test_same_step_resets_with_an_info_for_each_environment():
    def make():
        return SyncVectorEnv([Walk] * 2, autoreset_mode="SameStep")

    listed, plain = wrappers.vector.DictInfoToList(make()), gymnasium.vector.VectorWrapper(make())
    assert same_weights(*(quick("PPO", x, "dsum(0.9)").learn(64) for x in (listed, plain)))


class FourValues(Walk):
    def step(self, action):
        return (*super().step(action)[:3], {})


class NoInfo(Walk):
    def reset(self, **options):
        return super().reset(**options)[0]


class NoSeed(Walk):
    def reset(self):
        return super().reset()[0]


@pytest.mark.parametrize(
    "env", [FourValues, lambda: wrappers.TimeLimit(FourValues(), 5), NoInfo, NoSeed]
)
def test_the_old_interface_is_named(env):
    with pytest.raises(TypeError, match="old Gym interface"):
        quick("PPO", env, "dsum(0.9)").learn(8)


@pytest.mark.parametrize(
    ("low", "high", "centre"), [(5, np.inf, 10), (-np.inf, -0.5, -1.5), (-3e38, 3e38, 0)]
)
def test_half_bounded_actions_are_explored_inside_their_bounds(low, high, centre, tmp_path):
    env = Script([0.0], Box(low, high, (1,)))
    agent = quick("PPO", env, "dsum(0.9)", n_envs=1, learning_rate=0, anneal=False).learn(200)
    assert len(np.unique(env.actions)) > 170
    agent.save(tmp_path)
    assert rra.load(tmp_path).policy()(np.zeros(1)) == pytest.approx([centre], abs=0.1)


def test_an_agent_closes_what_it_made_and_no_more():
    class Counted(Walk):
        def __init__(self):
            super().__init__()
            opened.append(id(self))

        def close(self):
            closed.append(id(self))

    opened, closed = [], []
    with rra.PPO(Counted, "max()", n_envs=4) as agent:
        agent.learn(32).evaluate(20)
        assert len(opened) - len(closed) == 4
    assert sorted(opened) == sorted(closed)
    assert agent.learn(32).evaluate(1).lengths == [6]
    given = Counted()
    closed.clear()
    for env in (given, lambda: given):
        rra.PPO(env, "max()", n_envs=4).learn(32).close()
    assert closed
    assert id(given) not in closed


class Table(Script):
    def __init__(self, table, scale=1):
        super().__init__(scale * np.asarray(table).ravel(), Discrete(2))
        self.random = np.random.default_rng()


@pytest.mark.parametrize("table", [np.arange(3.0), pd.DataFrame({"x": [0.0, 1, 2]}), (0, 1, 2)])
def test_an_id_is_rebuilt_whatever_its_registration_holds(table, tmp_path, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Table-v0", Table, kwargs={"table": table})
    monkeypatch.setitem(gymnasium.registry, "Table-v0", spec)
    quick("PPO", "Table-v0", "total()").save(tmp_path)
    rra.load(tmp_path).save(tmp_path)
    assert rra.load(tmp_path).evaluate(1).value == 3
    other = gymnasium.make("Table-v0", table=np.ones(3))
    quick("PPO", other, "total()").save(tmp_path, overwrite=True)
    with pytest.raises(ValueError, match="env="):
        rra.load(tmp_path).evaluate(1)
