"""`evaluate` gives what a user gets by playing the policy on a fresh environment."""

import copy
import dataclasses
import enum
import functools
import pickle
import random
import weakref

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium import wrappers
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

import rra
from tests.agents.toys import LEARNERS, noisy, quick, same_weights

OBJECTIVE = "dmin(0.9) + mean()"


class Walk(gymnasium.Env):
    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Box(-1, 1, (1,))
    time_limit = 6

    def __init__(self):
        self.state = np.zeros(2, "f")

    def noise(self):
        return self.np_random.normal()

    def observe(self):
        return self.state.copy()

    def reward(self):
        return -abs(self.state[0])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state[:] = 5 + self.noise(), 0
        return self.observe(), {}

    def step(self, action):
        self.state += [action[0] + 0.1 * self.noise(), 1]
        return self.observe(), float(self.reward()), False, self.state[1] == self.time_limit, {}


class SharedBuffer(Walk):
    buffer = np.zeros(2, "f")

    def observe(self):
        self.buffer[:] = self.state
        return self.buffer


class SharedState(Walk):
    state = np.zeros(2, "f")

    def __init__(self): ...


class WithLambda(Walk):
    def __init__(self):
        super().__init__()
        self.reward = lambda: -abs(self.state[0])


class WithView(Walk):
    def __init__(self):
        super().__init__()
        self.position = self.state[:1]

    def reward(self):
        return -abs(self.position[0])


class WithMethod(Walk):
    def __init__(self):
        super().__init__()
        self.read = self.state.item

    def reward(self):
        return -abs(self.read(0))


class WithWeakReference(Walk):
    def __init__(self):
        super().__init__()
        self.me = weakref.proxy(self)

    def reward(self):
        return -abs(self.me.state[0])


class Days(Walk):
    """Goes through its data in order, whatever the seed."""

    day = 0

    def reset(self, **options):
        self.day += 1
        return super().reset(**options)

    def reward(self):
        return self.day - abs(self.state[0])


class Arrays(Walk):
    def step(self, action):
        observation, *rest, info = super().step(action)
        return observation, *(np.array([x]) for x in rest), info


class Bonus(gymnasium.Wrapper):
    """It learns in training, and the policy does not depend on that."""

    steps = 0

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        self.steps += 1
        return observation, reward + self.steps, *rest


class Centred(gymnasium.Wrapper):
    """A normaliser of the user's own, which stops learning once it has seen enough."""

    def __init__(self, env):
        super().__init__(env)
        self.seen = {"count": 0, "mean": None}

    def _centred(self, observation):
        if (count := self.seen["count"] + 1) < 20:
            mean = observation if count == 1 else self.seen["mean"]
            self.seen = {"count": count, "mean": mean + (observation - mean) / count}
        return observation - self.seen["mean"]

    def reset(self, **options):
        observation, info = self.env.reset(**options)
        return self._centred(observation), info

    def step(self, action):
        observation, *rest = self.env.step(action)
        return self._centred(observation), *rest


Phase = enum.Enum("Phase", "EARLY LATE")


@dataclasses.dataclass(slots=True)
class Slotted:
    values: list

    def __getitem__(self, index):
        return self.values[index]


def pendulum():
    return gymnasium.make("Pendulum-v1", max_episode_steps=6)


def closure():
    env = pendulum()
    return wrappers.TransformReward(env, lambda _: np.cos(env.unwrapped.state[0]))


def closure_over_a_part():
    state = (env := Walk()).state
    return wrappers.TransformReward(env, lambda _, state=state: state[0] ** 2)


def with_partial():
    env = Walk()
    return wrappers.TransformReward(env, functools.partial(lambda x, _: x.state[0] ** 2, env))


def script(text):
    """As at the top level of a notebook, where `env` is a global variable."""
    namespace = {"__name__": "__main__", "env": Walk(), "gymnasium": gymnasium, "w": wrappers}
    exec(text, namespace)
    return namespace["env"]


GLOBAL = """
def height(): return env.unwrapped.state[0]
env = w.TransformReward(env, lambda _: height() ** 2)
"""
GLOBAL_IN_A_METHOD = """
class Squared(gymnasium.RewardWrapper):
    def reward(self, _): return env.unwrapped.state[0] ** 2
env = Squared(env)
"""
COPYABLE = {
    **{x.__name__: x for x in (Walk, SharedBuffer, WithLambda, WithView, Days, Arrays)},
    **{x.__name__: x for x in (pendulum, closure, closure_over_a_part, with_partial)},
    "global": lambda: script(GLOBAL),
    "bonus": lambda: Bonus(Walk()),
    "stacked": lambda: wrappers.FrameStackObservation(wrappers.TimeAwareObservation(pendulum()), 2),
    "statistics": lambda: wrappers.RecordEpisodeStatistics(wrappers.RescaleAction(Walk(), 0, 9)),
    "dict": lambda: wrappers.TransformObservation(
        SharedBuffer(), lambda x: {"x": x}, Dict(x=Walk.observation_space)
    ),
}
NORMALISED = {
    "observations": lambda: wrappers.NormalizeObservation(Walk()),
    "both": lambda: wrappers.NormalizeReward(wrappers.NormalizeObservation(pendulum())),
    "own": lambda: Centred(Walk()),
}
ALONE = {
    **{x.__name__: x for x in (WithMethod, WithWeakReference)},
    "global in a method": lambda: script(GLOBAL_IN_A_METHOD),
}


def by_hand(agent, env, seeds):
    policy, episodes = agent.policy(), []
    for seed in seeds:
        observation, reward, ended = env.reset(seed=seed)[0], None, False
        episodes.append([])
        while not ended:
            observation, reward, *ends, _ = env.step(policy(observation, reward))
            episodes[-1].append(np.asarray(reward).item())
            ended = any(ends)
    return episodes


def played(evaluation):
    return [each.rewards.tolist() for each in evaluation.episodes]


def trained(env, **settings):
    return rra.PPO(env, OBJECTIVE, n_steps=16, net_arch=[8], **{"n_envs": 3} | settings).learn(96)


@pytest.mark.parametrize("name", [*COPYABLE, *NORMALISED])
def test_from_a_factory_and_from_an_instance(name, tmp_path):
    make = (COPYABLE | NORMALISED)[name]
    agents = trained(make), trained(make())
    assert same_weights(*agents)
    agents[0].save(tmp_path)
    for agent in (*agents, rra.load(tmp_path, make), rra.load(tmp_path, make())):
        evaluation = agent.evaluate(12)
        fresh = agents[0].restore_wrappers(make()) if name in NORMALISED else make()
        assert played(evaluation) == by_hand(agents[0], fresh, evaluation.seeds)
    assert same_weights(agents[0].learn(48), trained(make).learn(48))


@pytest.mark.parametrize("name", [*ALONE, "SharedState"])
def test_an_instance_with_no_independent_copy_is_used_alone(name):
    make = ALONE.get(name, SharedState)
    with pytest.raises(ValueError, match="Pass a function"):
        trained(make())
    agent = trained(make(), n_envs=1)
    evaluation = agent.evaluate(3)
    assert played(evaluation) == by_hand(agent, make(), evaluation.seeds)
    assert same_weights(agent, trained(make, n_envs=1))


def test_a_shared_buffer_trains_as_a_buffer_each():
    assert same_weights(trained(SharedBuffer), trained(Walk))


@pytest.mark.parametrize("name", LEARNERS)
def test_every_learner(name):
    def make():
        return wrappers.TransformReward(gymnasium.make(noisy(name), 20), lambda r: r - 0.5)

    agent = quick(name, make, "dmax(0.9) + sharpe() + min()").learn(100)
    evaluation = agent.evaluate(4)
    assert played(evaluation) == by_hand(agent, make(), evaluation.seeds)


class OwnNoise(Walk):
    def __init__(self, generator):
        super().__init__()
        self.tools = {"random": generator}

    def noise(self):
        return self.tools["random"].random()

    def step(self, _):
        return super().step([0])


@pytest.mark.parametrize("kind", [np.random.default_rng, np.random.RandomState, random.Random])
def test_copies_with_a_generator_of_their_own_play_episodes_of_their_own(kind):
    agent = trained(OwnNoise(kind()))
    returns = [each.rewards.sum() for _, each in agent._collector.finished]
    assert (len(set(returns)), len(set(agent.evaluate(30).returns))) == (15, 30)


def test_the_interval_of_an_instance_with_its_own_generator_covers_the_truth():
    agent = trained(OwnNoise(np.random.default_rng(2**100)))  # as large as the system's seeds
    intervals = [agent.evaluate(20, seed=x).score("total()").interval for x in range(100)]
    assert 0.88 < np.mean([low < -34.05 < high for low, high in intervals]) < 1


def test_a_seed_that_the_user_has_chosen_stays():
    def make():
        return OwnNoise(np.random.default_rng(7))

    agent = trained(make())
    assert same_weights(agent, trained(make))
    assert played(agent.evaluate(3)) == by_hand(agent, make(), [0] * 3)


class Scaled(gymnasium.RewardWrapper):
    def __init__(self, env, settings):
        super().__init__(env)
        self.settings = settings

    def reward(self, _):
        return self.settings["scale"] * self.unwrapped.time_limit


def test_a_setting_that_is_changed_later_reaches_every_copy_and_is_not_saved(tmp_path):
    env, seen = Scaled(Walk(), {"scale": 1}), []
    agent = trained(env)
    env.settings["scale"] = 10
    agent.learn(96, lambda now: (seen.append(now.recent), setattr(env.unwrapped, "time_limit", 7)))
    assert set(seen[-1].returns[-3:]) <= {480, 490}
    assert agent.evaluate(2).returns.tolist() == [490] * 2
    agent.save(tmp_path)
    assert rra.load(tmp_path, Scaled(Walk(), {"scale": 2})).evaluate(1).returns == [72]


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_the_members_of_a_vector_environment_keep_their_differences(kind, tmp_path):
    env = kind([lambda x=x: Scaled(NORMALISED["observations"](), {"scale": x}) for x in (1, 2, 3)])
    agent = trained(env)
    assert agent.evaluate(3).returns.tolist() == [36, 72, 108]
    assert [x["scale"] for x in env.get_attr("settings")] == [1, 2, 3]
    assert len({x.mean[0] for x in env.get_attr("obs_rms")}) == 3
    env.close()
    agent.save(tmp_path)


@pytest.mark.parametrize("kind", [pd.Series, torch.tensor, Slotted])
def test_a_normalisers_numbers_are_found_in_any_holder(kind, tmp_path):
    class Shifted(gymnasium.ObservationWrapper):
        def __init__(self):
            super().__init__(Walk())
            self.calls, self.phase, self.entropy, self.shift = 0, Phase.EARLY, 2**100, kind([0.0])

        def observation(self, observation):
            self.calls += 1
            if self.calls == 20:
                self.phase, self.shift = Phase.LATE, kind([3.0])
            return observation - np.float32(self.shift[0])

    trained(Shifted).save(tmp_path)
    assert rra.load(tmp_path).restore_wrappers(Shifted()).shift[0] == 3
    assert Phase.EARLY.value == 1


def test_an_instance_that_holds_tables_is_copied_and_its_resources_stay():
    class Data(Walk):
        def close(self):
            closed.append(self)

    env, closed, table = Data(), [], pd.DataFrame({"x": [1.0, 2]})
    env.data = table, table.index, table.groupby("x"), torch.ones(2).numpy()
    agent = trained(env)
    agent.evaluate(2)
    assert not closed
    agent.close()
    assert (len(closed), env in closed) == (4, False)


def normalised_vector(kind, inside):
    member = NORMALISED["observations"] if inside else Walk
    env = kind([member] * 3)
    return env if inside else wrappers.vector.NormalizeObservation(env)


@pytest.mark.parametrize("inside", [True, False])
@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
@pytest.mark.parametrize("given", ["instance", "factory"])
def test_a_vector_environments_statistics_are_saved(kind, inside, given, tmp_path):
    def env():
        make = functools.partial(normalised_vector, kind, inside)
        return make if given == "factory" else make()

    with trained(env()) as agent:
        learned = copy.deepcopy(agent.env_source.wrapper_state())
        right = played(agent.evaluate(6))
        agent.save(tmp_path)
        np.testing.assert_equal(agent.env_source.wrapper_state(), learned)
    assert learned["NormalizeObservation", 0, "obs_rms", "count"] > 30
    with rra.load(tmp_path, env()) as loaded:
        assert played(loaded.evaluate(6)) == right


def test_training_goes_on_with_all_that_its_wrappers_had_learned(tmp_path):
    def make():
        return Bonus(wrappers.NormalizeObservation(Walk()))

    trained(make).save(tmp_path)
    for env in rra.load(tmp_path, make).learn(3).env_source._envs:
        assert (env.steps, env.env.obs_rms.count > 33) == (33, True)
    with pytest.raises(ValueError, match="trained under NormalizeObservation"):
        rra.load(tmp_path, Walk)


def test_a_copy_of_an_agent_has_environments_of_its_own():
    agent = trained(closure(), learning_rate=0.01)
    twin = copy.deepcopy(agent)
    agent.close()
    assert same_weights(twin.learn(48), agent.learn(48))


@pytest.mark.parametrize("name", LEARNERS)
def test_a_policy_can_be_pickled_in_mid_episode_without_its_training(name):
    class Unpicklable(gymnasium.Wrapper): ...

    agent = quick(name, lambda: Unpicklable(gymnasium.make(noisy(name))), "max()").learn(64)
    space, policy = gymnasium.make(noisy(name)).observation_space, agent.policy()
    policy(space.sample()), policy(space.sample(), 3.0)
    pickled = pickle.dumps(policy)
    assert len(pickled) < 200_000
    twin, observations = pickle.loads(pickled), [space.sample() for _ in range(9)]
    np.testing.assert_equal(*([each(x, 1.0) for x in observations] for each in (twin, policy)))


@pytest.mark.parametrize(
    "text", ["dmax(0.5) - dmin(0.9)", "variance() + top_k(2)", "dsum(0.5) + min()"]
)
def test_a_policy_sees_the_features_that_training_does(text):
    agent, rewards = rra.PPO(Walk, text), np.random.default_rng(0).normal(size=(6, 1))
    tracker, features = rra.Tracker(text, 1, agent.env_source.time_limit), agent.policy_features
    carried, never = features.initial(1), np.zeros(1, bool)
    for reward in rewards:
        carried, states = map(
            np.copy, features.step(carried, np.zeros((1, 0), "f"), reward[None], never)
        )
        np.testing.assert_allclose(states, tracker.step(reward, never, never)[1], 1e-6)


def test_discrete_observations_alone_and_in_a_batch_are_alike():
    env = wrappers.TransformObservation(Walk(), lambda x: int(x[1]) + 3, Discrete(7, start=3))
    encoder = rra.PPO(env, "dsum(0.9)").env_source.observations
    assert encoder.of_single(5).tolist() == encoder.of_batch([5]).tolist()
    with pytest.raises(ValueError, match="outside"):
        encoder.of_single(10)
