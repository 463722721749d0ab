"""Faults that users of similar libraries report, for each learner that they concern."""

import copy
import tracemalloc
from collections import OrderedDict

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers import TransformObservation

import rra
from rra.targets.methods import choose_method
from tests.agents.toys import (
    CONTINUOUS,
    DEEP,
    DISCRETE,
    LEARNERS,
    Script,
    actions_for,
    noisy,
    quick,
    same_weights,
)


def predicted(agent, state):
    """The critic's statistics in a state, averaged over twins and actions."""
    states = np.array([state], np.float32)
    if isinstance(agent, rra.QLearning):
        return agent.table.values[agent.table.find(states)].mean(axis=(0, 1))
    inputs = [agent.normalizer(torch.from_numpy(states))]
    if isinstance(agent, rra.TD3 | rra.SAC) and not agent.env_source.actions.discrete:
        inputs.append(torch.from_numpy(agent.deterministic_actions(states)))
    return (
        agent.critic(*inputs).detach().flatten(0, -2).mean(dim=0)[: agent.method.n_values].numpy()
    )


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.parametrize(
    ("text", "terminated", "right"),
    [("dsum(0.5)", False, 4), ("dsum(0.5)", True, 2), ("total()", False, 2)],
)
def test_a_time_limit_ends_only_what_is_undiscounted(name, text, terminated, right):
    env = Script([2.0], actions_for(name), terminated, truncated=True)
    env = TransformObservation(env, np.zeros_like, env.observation_space)
    agent = quick(name, env, text, method="suffix").learn(800)
    assert predicted(agent, [0]) == pytest.approx([right], abs=0.15)


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.parametrize("mode", AutoresetMode)
def test_no_filler_step_is_learned_from_and_no_episode_leaks(name, mode):
    def make():
        env = Script([-3.0, -4.0], actions_for(name))
        return TransformObservation(env, np.copy, env.observation_space)

    env = VectorWrapper(SyncVectorEnv([make] * 2, autoreset_mode=mode))
    agent = quick(name, env, "max() + mean()", method="suffix").learn(800)
    assert predicted(agent, [0]) == pytest.approx([-3, 2, -7], abs=0.3)
    evaluation = agent.evaluate(5)
    assert (evaluation.score("max()").value, evaluation.score("mean()").value) == (-3, -3.5)


@pytest.mark.parametrize(
    "wrap", [lambda env: env, lambda env: SyncVectorEnv([lambda: env], autoreset_mode="SameStep")]
)
def test_a_reused_buffer_does_not_corrupt_the_final_observation(wrap):
    agent = rra.DQN(
        wrap(Script([1.0, 1.0], Discrete(2), False, True)), "dsum(0.5)", n_envs=1
    ).learn(4)
    states = agent._replay.sample(50, np.random.default_rng(0)).states
    assert set(zip(*states[:2, :, 0], strict=True)) == {(0, 1), (1, 2)}


@pytest.mark.parametrize("method", ["suffix", "episode"])
def test_advantages_neither_leak_nor_drop_the_last_row(method):
    method = choose_method(method, rra.agg.dsum(0.5), None)

    def advantages(rewards, values, next_values, terminated, truncated):
        signals, values, next_values = (
            torch.tensor(x).float()[:, None, None] for x in (rewards, values, next_values)
        )
        flags = {
            "terminated": torch.tensor(terminated)[:, None],
            "truncated": torch.tensor(truncated)[:, None],
        }
        return method.advantages(
            signals, values, values, next_values=next_values, lam=1.0, **flags
        )[0][:, 0].tolist()

    assert advantages([1, 2, 8], [0, 0, 0], [0, 4, 0], [0, 0, 1], [0, 1, 0]) == [3, 4, 8]
    assert advantages([3], [1], [4], [0], [0]) == [4]


def test_memory_is_linear_in_time():
    rewards = np.ones((50_000, 8), np.float32)
    given = {"values": rewards, "next_values": rewards, "terminated": rewards < 0}
    rra.gae("dsum(0.9)", rewards, **given)
    tracemalloc.start()
    rra.gae("dsum(0.9)", rewards, **given)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2.1 * rewards.nbytes


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("PPO", {"n_steps": 33, "batch_size": 32}),
        ("PPO", {"n_steps": 1}),
        ("A2C", {"n_steps": 1}),
        *((name, {"batch_size": 1}) for name in ("DQN", "TD3", "SAC", "discrete SAC")),
    ],
)
def test_a_minibatch_of_one(name, settings):
    agent = quick(name, noisy(name), "dsum(0.9)", n_envs=1, **settings).learn(66)
    assert all(each.isfinite().all() for each in agent.networks.parameters())


@pytest.mark.parametrize("name", DISCRETE)
def test_discrete_actions_start_where_they_say(name):
    env = Script([0.0], Discrete(3, start=-1))
    agent = quick(name, env, "max()").learn(100)
    assert set(map(int, env.actions)) == {-1, 0, 1}
    assert env.action_space.contains(agent.policy()(np.zeros(1)))


@pytest.mark.parametrize("name", CONTINUOUS)
def test_actions_and_their_noise_scale_with_the_bounds(name):
    env = Script([0.0], Box(np.array([0, -2], "f"), np.array([10, 6], "f")))
    settings = {"learning_starts": 0} if name in ("TD3", "SAC") else {}
    agent = quick(name, env, "max()", n_envs=1, learning_rate=0, anneal=False, **settings)
    assert agent.policy()(np.zeros(1)) == pytest.approx([5, 2], abs=0.1)
    agent.learn(400)
    assert np.divide(*np.std(env.actions, axis=0)) == pytest.approx(10 / 8, rel=0.15)
    assert abs(np.corrcoef(np.transpose(env.actions))[0, 1]) < 0.2


@pytest.mark.parametrize("name", CONTINUOUS)
def test_unbounded_actions(name):
    env = Script([1.0], Box(-np.inf, np.inf, (2,)))
    if name in ("TD3", "SAC"):
        with pytest.raises(ValueError, match="finite bounds"):
            quick(name, env, "max()")
    else:
        quick(name, env, "max()").learn(64)
        assert np.isfinite(env.actions).all()


@pytest.mark.parametrize("name", DISCRETE)
def test_blackjacks_tuple(name):
    agent = quick(name, "Blackjack-v1", "total()").learn(100)
    assert agent.policy()((14, 10, 0)) in (0, 1)
    assert agent.policy()((np.array([14, 20]), np.array([10, 1]), np.array([0, 1]))).shape == (2,)


@pytest.mark.parametrize("name", LEARNERS)
def test_a_nested_dict_keeps_its_key_order(name, tmp_path):
    def nested(*order):
        spaces = {"b": Box(0, 9, (1,), int), "a": Dict({"c": Discrete(3, start=4)})}
        space = Dict(OrderedDict((key, spaces[key]) for key in order))
        env = Script([1.0, 2.0], actions_for(name))
        return TransformObservation(env, lambda x: {"a": {"c": 4 + x[0]}, "b": 3 * x}, space)

    quick(name, nested("b", "a"), "max()").learn(64).save(tmp_path)
    loaded = rra.load(tmp_path, nested("a", "b"))
    assert loaded.env_source.observations.of_list([{"a": {"c": 5}, "b": [3]}]).tolist() == [
        [3, 0, 1, 0]
    ]
    assert loaded.evaluate(2).value == 2


@pytest.mark.parametrize("name", LEARNERS)
def test_one_seed_gives_one_result(name):
    def train(seed, between=lambda agent: None):
        agent = quick(name, noisy(name), "sharpe() + dmax(0.9)", seed=seed).learn(64)
        between(agent)
        return agent.learn(64)

    first = train(1)
    assert same_weights(first, train(np.int64(1), lambda agent: agent.evaluate(3)))
    assert not same_weights(first, train(2))


@pytest.mark.parametrize("name", LEARNERS)
def test_neighbouring_seeds_share_no_environment_stream(name):
    seeds = []

    class Recording(Script):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return super().reset(seed=seed)

    for seed in (0, 1):
        make = lambda: Recording([0.0] * 9, actions_for(name))  # noqa: E731
        quick(name, make, "max()", seed=seed, n_envs=4, time_limit=9).learn(4).evaluate(4)
    assert len(set(seeds) - {None, 0}) == 16  # 0 is for a spare copy, to look for masks


@pytest.mark.parametrize("name", DEEP)
def test_the_normaliser_is_saved_and_prediction_leaves_it(name, tmp_path):
    script = Script([0.0], actions_for(name))
    env = TransformObservation(script, lambda x: x.astype("f"), Box(0, 99, (1,)))
    agent = quick(name, env, "dsum(0.9)")
    agent.normalizer.update(torch.tensor([[45.0], [55.0], [9.0]]), torch.tensor([1, 1, 0]).bool())
    agent.save(tmp_path)
    loaded = rra.load(tmp_path, env)
    policy = loaded.policy()
    for _ in range(1000):
        policy(np.array([60.0]))
    loaded.evaluate(2)
    assert loaded.normalizer(torch.tensor([60.0])).item() == pytest.approx(2)


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.parametrize(("bad", "shown"), [(np.nan, "NaN"), (np.inf, "inf")])
def test_a_bad_reward_stops_the_run(name, bad, shown):
    agent = quick(name, Script([1.0, 1.0, bad], actions_for(name)), "max()", n_envs=1)
    with pytest.raises(rra.TrainingError, match=f"reward is {shown} at step 3"):
        agent.learn(100)


@pytest.mark.parametrize("name", DEEP)
def test_a_bad_observation_stops_the_run(name):
    script = Script([1.0] * 9, actions_for(name))
    env = TransformObservation(
        script, lambda x: np.where(x == 5, np.nan, x).astype("f"), Box(0, 9, (1,))
    )
    with pytest.raises(rra.TrainingError, match="observation is NaN at step 5"):
        quick(name, env, "max()", n_envs=1).learn(100)


@pytest.mark.parametrize("name", DEEP)
def test_divergence_stops_the_run(name):
    with pytest.raises(
        rra.TrainingError, match=r"diverged at step \d+: .* loss|at step \d+: .* diverged"
    ):
        quick(name, noisy(name), "dsum(0.9)", learning_rate=1e30).learn(400)


def test_an_objective_without_a_value_stops_the_run():
    with pytest.raises(rra.TrainingError, match=r"objective is -inf at step 2.*too few"):
        rra.PPO(Script([1.0, 2.0], Discrete(2)), "top_k(3)", n_envs=1).learn(10)


@pytest.mark.parametrize("name", ["QLearning", "DQN"])
def test_epsilon_falls_in_a_line(name):
    agent = quick(
        name,
        gymnasium.make("FrozenLake-v1"),
        "max()",
        exploration_fraction=1,
        exploration_final_eps=0.1,
    )
    assert agent.settings.exploration_rate(500, 1000) == pytest.approx(0.55)


@pytest.mark.parametrize("name", LEARNERS)
def test_a_copy_of_an_agent_learns_as_the_agent_does(name):
    agent = quick(name, noisy(name), "dsum(0.9)")
    duplicate = copy.deepcopy(agent)
    assert same_weights(duplicate.learn(100), agent.learn(100))


def test_a_statistic_too_large_for_a_network_is_named():
    with pytest.raises(rra.TrainingError, match=r"reaches .* at step \d+, too much"):
        rra.PPO("rra/Wind-v0", "growth()").learn(4096)


def test_torchs_default_type_does_not_matter():
    torch.set_default_dtype(torch.float64)
    try:
        agent = quick("PPO", "CartPole-v1", "max()").learn(64)
    finally:
        torch.set_default_dtype(torch.float32)
    assert same_weights(agent, quick("PPO", "CartPole-v1", "max()").learn(64))
