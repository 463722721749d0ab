"""Objectives over several quantities, through every learner and every kind of environment."""

import json
import pickle

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers.vector import DictInfoToList

import rra
from rra.agents.sampling.vec_envs import SubprocVecEnv
from rra.cli import main
from tests.agents.test_pitfalls import predicted
from tests.agents.toys import LEARNERS, actions_for, quick, same_weights

TEXT = "max().of(load) - total().of(reward[1] + position[1]) + min().of(observation[0] * action[0])"


class Plant(gymnasium.Env):
    """Has a vector reward, and an info whose arrays it reuses. An episode has 2 to 5 steps."""

    observation_space, action_space = Box(0, 9, (2,), np.int64), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left, self.position = self.np_random.integers(2, 6), np.zeros(2)
        return np.array([9, self.left]), {"load": -99.0}

    def step(self, action):
        self.left -= 1
        self.position += 1, self.left
        seen = np.array([3 + action, self.left])
        info = {"load": float(self.left * (1 + action)), "position": self.position, "note": "text"}
        info |= {"bonus": 1.0} if self.left == 1 else {}
        return seen, np.array([1.0, action - self.left]), self.left == 0, False, info


def by_definition(actions):
    lefts, actions = np.arange(len(actions))[::-1], np.array(actions)
    total = (actions - lefts + lefts.cumsum()).sum()
    return (lefts * (1 + actions)).max() - total + ((3 + actions) * actions).min()


class RewardInInfo(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, *flags, info = self.env.step(action)
        return observation, reward[0], *flags, info | {"second": reward[1]}


def plant():
    return RewardInInfo(Plant())


def vector(mode, wrap=VectorWrapper):
    return lambda: wrap(SyncVectorEnv([plant] * 3, autoreset_mode=mode))


FORMS = {
    "single": plant,
    **{x.value: vector(x) for x in AutoresetMode},
    **{f"{x.value}, lists": vector(x, DictInfoToList) for x in AutoresetMode},
    "processes": lambda: AsyncVectorEnv([plant] * 2, autoreset_mode=AutoresetMode.SAME_STEP),
    "vector reward": Plant,
}


@pytest.mark.parametrize("form", FORMS)
def test_training_and_evaluation_read_each_step_as_it_was(form):
    text, seen = TEXT if form == "vector reward" else TEXT.replace("reward[1]", "second"), []
    with rra.PPO(FORMS[form], text, n_steps=16, net_arch=[4], n_epochs=1) as agent:
        evaluation = agent.learn(96, seen.append).evaluate(6)
    for found in (seen[-1].recent, evaluation):
        right = [by_definition(x.quantities["action[0]"]) for x in found.episodes]
        assert found.values.tolist() == right
    assert evaluation.score("max().of(position[0])").values.tolist() == evaluation.lengths.tolist()
    with pytest.raises(ValueError, match="reads 'bonus'"):
        evaluation.score("total().of(bonus)")


class Fixed(gymnasium.Env):
    """Whatever the actions, the loads are 2, 5 and 1, at a cost of 1 each."""

    observation_space = Discrete(4)

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        return self.time, (0.0, 1.0), self.time == 3, False, {"load": [2, 5, 1][self.time - 1]}


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.parametrize("method", ["suffix", "episode"])
def test_every_learner_finds_the_value_and_loads(name, method, tmp_path):
    objective = "2*max().of(load) - total().of(reward[1])"
    agent = quick(name, Fixed(actions_for(name)), objective, method=method).learn(3000)
    state = [1, 0, 0, 0, *agent.method.tracker.channels.first_features]
    values = torch.from_numpy(predicted(agent, state))
    assert agent.method.score(values, torch.tensor(state)).item() == pytest.approx(7, abs=0.4)
    agent.save(tmp_path)
    assert rra.load(tmp_path, Fixed(actions_for(name))).evaluate(1).value == 7


def test_a_policy_by_hand_plays_as_evaluate_does():
    agent, env = rra.PPO(Plant, TEXT), Plant()
    torch.nn.init.normal_(
        agent.actor.network.head.weight, generator=torch.Generator().manual_seed(0)
    )
    evaluation, policy = agent.learn(8).evaluate(20), pickle.loads(pickle.dumps(agent.policy()))
    for seed, episode in zip(evaluation.seeds, evaluation.episodes, strict=True):
        (observation, info), reward, ended, actions = env.reset(seed=seed), None, False, []
        while not ended:
            actions.append(policy(observation, reward, info))
            observation, reward, ended, _, info = env.step(actions[-1])
        assert actions == episode.quantities["action"].tolist()
    assert len({x for each in evaluation.episodes for x in each.quantities["action"]}) == 2
    with pytest.raises(ValueError, match=r"reads 'load'.*'reward', 'observation', 'action'"):
        policy(observation, reward)


def test_a_batched_policy_matches_single_ones_and_needs_no_key_that_is_only_summed():
    agent = rra.PPO(plant, "max().of(load) + total().of(second)")
    torch.nn.init.normal_(
        agent.actor.network.head.weight, generator=torch.Generator().manual_seed(0)
    )
    batched, singles, random = (
        agent.policy(),
        [agent.policy() for _ in range(8)],
        np.random.default_rng(0),
    )
    for step in range(6):
        seen, loads, first = (
            random.integers(9, size=(8, 2)),
            9 * random.normal(size=8),
            random.random(8) < 0.3,
        )
        found = batched(seen, np.ones(8) if step else None, {"load": loads}, first=first)
        rows = zip(singles, seen, loads, first | (not step), strict=True)
        assert found.tolist() == [f(x, None if new else 1.0, {"load": y}) for f, x, y, new in rows]


def test_the_wrapper_and_the_tracker_add_up_to_the_objective():
    env, tracker, actions = (
        rra.ObjectiveWrapper(Plant(), TEXT),
        rra.Tracker("max().of(a) - mean().of(b)"),
        [],
    )
    env.reset(seed=1)
    total, ended = 0, False
    while not ended:
        actions.append(len(actions) % 2)
        _, reward, ended, _, _ = env.step(actions[-1])
        total += reward
    assert total == pytest.approx(by_definition(actions))
    steps = [(1, 4, False), (3, 2, False), (2, 0, True)]
    assert (
        sum(tracker.step({"a": [a], "b": [b]}, [end], [False])[0].sum() for a, b, end in steps) == 1
    )


def test_worker_processes_read_the_same_quantities():
    def train(threads):
        torch.set_num_threads(threads)
        try:
            objective = "total() - max().of(abs(x_velocity) + observation[1] * action[2])"
            with quick("PPO", "Hopper-v5", objective, n_envs=4) as agent:
                assert isinstance(agent.learn(256)._collector.envs, SubprocVecEnv) == (threads > 1)
                return agent
        finally:
            torch.set_num_threads(1)

    assert same_weights(train(1), train(2))


TWO_REWARDS = [
    [[(1.0, 1, (3.0, 0.0), False)], [(0.5, 1, (1.0, 1.0), False), (0.5, 1, (0.0, 2.0), False)]],
    [[(1.0, 0, (2.0, 0.0), False)], [(1.0, 0, (0.0, 1.0), False)]],
]


@pytest.mark.parametrize("name", ["QLearning", "DQN", "PPO"])
def test_a_utility_of_a_vector_return_is_learned_and_resumes_exactly(name, tmp_path):
    env = gymnasium.make("rra/Tabular-v0", P=TWO_REWARDS, max_episode_steps=4)
    text = "minimum(total().of(reward[0]), 2*total().of(reward[1]))"
    quick(name, env, text).learn(8000, lambda now: now.steps < 4000).save(tmp_path)
    agent = rra.load(tmp_path)
    assert same_weights(agent.learn(agent.steps_left), quick(name, env, text).learn(8000))
    assert agent.evaluate(2000).value == pytest.approx(rra.solve(env, text).value, abs=0.15)


def test_calibration_ranks_by_another_quantity():
    settings = {"calibrate": True, "rank_by": "max().of(load)", "calibration_updates": 1}
    agent = quick("DQN", plant, "dsum(0.9)", **settings).learn(400)
    assert set(agent.calibrator.values) <= {1, 2, 3, 4, 6, 8}
    assert agent.calibrator.values.max() > 5  # no total is


def test_mo_gymnasium_by_id_in_a_run_with_scores(tmp_path, capsys):
    objective = [
        "--objective",
        "total().of(reward[0]) - count()",
        "--scores",
        "max().of(observation[0])",
    ]
    train = (
        f"train deep-sea-treasure-concave-v0 --algo qlearning --steps 2000 --out {tmp_path} --json"
    )
    main([*train.split(), *objective])
    assert json.loads(capsys.readouterr().out)["scores"] == {"max().of(observation[0])": 1}
    main(["report", str(tmp_path), "--scores", "total().of(reward[1])"])
    assert rra.load(tmp_path).evaluate(1).score("total().of(reward[1])").value == -1
    with pytest.raises(SystemExit, match="reads 'depth'"):
        main([*train.split(), "--overwrite", *objective, "max().of(depth)"])


@pytest.mark.parametrize("form", ["single", "NextStep", "SameStep, lists"])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max().of(lod)", "reads 'lod', but the keys given are .*'load', 'position'"),
        ("max().of(position)", r"has 2 part.*position\[0\]"),
        ("max().of(position[2])", "has 2 part"),
        ("max().of(note)", "note is not a number"),
        ("max().of(bonus)", "reads 'bonus'"),
    ],
)
def test_what_cannot_be_read_is_refused_at_the_first_step(form, text, message):
    agent = rra.PPO(FORMS[form], text)
    with pytest.raises(ValueError, match=message):
        agent.learn(100)
    assert agent.steps == 0


def test_a_plain_objective_on_a_vector_reward_and_an_index_into_a_dict_are_refused():
    for env in (Plant, gymnasium.make("rra/Tabular-v0", P=TWO_REWARDS)):
        with pytest.raises(ValueError, match=r'name its parts, as in total\(\).of\("reward\[0\]'):
            rra.PPO(env, "dsum(0.9)").learn(8)
    space = Dict({"x": Plant.observation_space})
    env = gymnasium.wrappers.TransformObservation(plant(), lambda x: {"x": x}, space)
    with pytest.raises(ValueError, match="observation is not a number or an array"):
        rra.PPO(env, "max().of(observation[0])").learn(8)
