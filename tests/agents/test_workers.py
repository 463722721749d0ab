"""Physics in other processes changes nothing but the time."""

import multiprocessing

import gymnasium
import pytest
import torch

from rra.agents.sampling.vec_envs import SubprocVecEnv
from tests.agents.toys import quick, same_weights


@pytest.fixture
def three_cores():
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(1)


def lander():
    return gymnasium.make("LunarLander-v3", gravity=-5.0, max_episode_steps=30)


def processes(agent):
    return [worker._process for worker in agent._collector.envs._workers]


@pytest.mark.parametrize("make", [lander, lambda: "Hopper-v5"])
def test_the_weights_are_those_of_one_process(make, three_cores):
    shared = quick("PPO", make(), "mean()", n_envs=7).learn(700)
    assert len(processes(shared)) == 2
    torch.set_num_threads(1)
    assert same_weights(shared, quick("PPO", make(), "mean()", n_envs=7).learn(700))


def test_an_environment_that_may_have_been_changed_stays_here(three_cores):
    changed = lander()
    changed.unwrapped.wind_power = 3.0
    for env in (changed, lander, gymnasium.wrappers.ClipReward(lander(), -1, 1)):
        assert not isinstance(
            quick("PPO", env, "mean()", n_envs=4).learn(4)._collector.envs, SubprocVecEnv
        )


@pytest.mark.filterwarnings("ignore:.*not within the observation space")
@pytest.mark.parametrize("name", ["FPS", "LunarLander.step"])
def test_a_patched_module_stays_here(name, three_cores, monkeypatch):
    step = lander().unwrapped.__class__.step
    value = 5 if name == "FPS" else lambda *arguments: step(*arguments)
    monkeypatch.setattr(f"gymnasium.envs.box2d.lunar_lander.{name}", value)
    assert not isinstance(
        quick("PPO", lander(), "mean()", n_envs=4).learn(4)._collector.envs, SubprocVecEnv
    )


def test_workers_end_with_their_agent(three_cores):
    agent = quick("A2C", lander(), "mean()", n_envs=4).learn(16)
    (process,) = processes(agent)
    assert process.poll() is None
    del agent
    assert process.poll() is not None


def test_workers_end_when_their_agent_is_closed(three_cores):
    with quick("A2C", lander(), "mean()", n_envs=4).learn(16) as agent:
        (process,) = processes(agent)
    assert process.poll() is not None


def test_a_lost_worker_is_named_and_training_can_go_on(three_cores):
    agent = quick("A2C", lander(), "mean()", n_envs=4).learn(16)
    (process,) = processes(agent)
    process.kill()
    process.wait()
    with pytest.raises(ConnectionError, match="process that steps the environments has ended"):
        agent.learn(16)
    assert agent.learn(16).steps == 32


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_leaves_the_parents_workers_alone(three_cores):
    agent, twin = (quick("A2C", lander(), "mean()", n_envs=4).learn(16) for _ in range(2))
    child = multiprocessing.get_context("fork").Process(target=agent.learn, args=[16])
    child.start()
    child.join(60)
    assert child.exitcode == 0
    assert same_weights(agent.learn(16), twin.learn(16))
