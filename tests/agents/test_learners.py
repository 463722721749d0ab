"""Each learner takes each objective, and finds what is best for it."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import MultiBinary, MultiDiscrete

import rra
from rra import agg
from tests.agents.toys import DEEP, LEARNERS, Script, actions_for, noisy, quick, tabular
from tests.definitions import cases

MDPS = {case["name"]: case for case in cases("mdps")}
OBJECTIVES = [
    "dsum(0.9, terminal=5) + dmax(0.5)",
    "mean() / std() - top_k(2)",
    "sharpe() + sortino() - max_drawdown()",
    "worst_mean(2) + logsumexp(1)*growth()",
]


def best_actions(policy):
    """Its actions at the second step of "memory", after a first reward of 0 and of 3."""
    actions = []
    for reward in (0, 3):
        policy(0, None)
        actions.append(int(np.ravel(policy(1, reward))[0] > 0))
    return actions


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.parametrize("method", ["suffix", "episode"])
@pytest.mark.parametrize("text", OBJECTIVES)
def test_any_objective_by_either_method(name, method, text):
    rewards = [0.5, 0.5, -0.25, 0.0]
    env = Script(rewards, actions_for(name), terminated=text != OBJECTIVES[1], truncated=True)
    agent = quick(name, env, text, method=method).learn(100)
    assert agent.evaluate(3).value == pytest.approx(rra.parse(text)(rewards))
    if name != "QLearning":
        assert all(each.isfinite().all() for each in agent.networks.parameters())


@pytest.mark.parametrize("name", LEARNERS)
def test_the_default_method_remembers_the_first_reward(name):
    P = [MDPS["memory"]["P"][0], [[[1.0, 0, 1.5, True]], [[0.8, 0, 0, True], [0.2, 0, 5, True]]]]
    settings = (
        {"batch_size": 128, "n_envs": 4, "learning_starts": 400}
        if name in ("DQN", "TD3", "SAC", "discrete SAC")
        else {}
    )
    settings |= {"n_steps": 64} if name in ("PPO", "A2C") else {}
    agent = quick(name, tabular(name, P), agg.max(), **settings).learn(
        3000 if "batch_size" in settings else 8000
    )
    assert agent.method.name == "episode"
    assert best_actions(agent.policy()) == [0, 1]


@pytest.mark.parametrize("name", MDPS)
def test_q_learning_reaches_each_optimum(name):
    case = MDPS[name]
    agent = rra.QLearning(tabular("QLearning", case["P"]), case["objective"]).learn(8000)
    assert agent.evaluate(4000).value == pytest.approx(case["optimum"], rel=0.03)


@pytest.mark.parametrize(
    ("name", "value"), [("gamble", 1.2), ("sum-plus-max", 13), ("uneven-lengths", 3)]
)
def test_suffix_falls_into_the_published_traps(name, value):
    case = MDPS[name]
    agent = rra.QLearning(tabular("QLearning", case["P"]), case["objective"], method="suffix")
    assert agent.learn(4000).evaluate(100).value == pytest.approx(value)


TOP, BOTTOM = [-4, -1, -2, -1, 10], [-3, -2, -2, -2, 10]


@pytest.mark.parametrize("method", ["suffix", "episode"])
@pytest.mark.parametrize(
    ("text", "path"),
    [
        ("dsum(0.9)", TOP),
        ("mean()", TOP),
        ("min()", BOTTOM),
        ("dmin(0.9)", BOTTOM),
        ("0.7*min() + 0.3*max()", BOTTOM),
        ("dmax(0.9)", None),
        ("max()", None),
    ],
)
def test_the_grids_paths(text, path, method):
    steps = 50_000 if method == "episode" and ("mean" in text or "min()" in text) else 10_000
    (episode,) = rra.QLearning("rra/Grid-v0", text, method=method).learn(steps).evaluate(1).episodes
    assert episode.terminated
    assert rra.parse(text)(episode.rewards) == pytest.approx(
        rra.solve("rra/Grid-v0", text, horizon=9).value
    )
    assert path in (None, episode.rewards.tolist())


def test_ppo_learns_a_pooled_ratio():
    agent = rra.PPO("rra/RegimeMarket-v0", agg.sharpe()).learn(300_000)
    assert agent.evaluate(1000).value * np.sqrt(252) > 0.6 * 1.822  # equal weights reach 0.39 of it


@pytest.mark.parametrize("space", [MultiDiscrete([2, 4], start=[5, -1]), MultiBinary(2)])
def test_several_choices_at_once(space):
    class Highest(Script):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, action.sum(), *rest

    agent = quick("PPO", Highest([0], space), "total()").learn(1000)
    assert agent.evaluate(1).value == (8 if isinstance(space, MultiDiscrete) else 2)


@pytest.mark.parametrize("name", DEEP)
def test_a_users_own_network(name, tmp_path):
    def network(inputs):
        return torch.nn.Sequential(
            torch.nn.Linear(inputs, 7), torch.nn.BatchNorm1d(7), torch.nn.Dropout(0.1)
        )

    state = torch.get_rng_state()
    agent = quick(name, noisy(name), "mean()", network=network).learn(96)
    assert torch.equal(state, torch.get_rng_state())
    assert agent.critic.twins[0].body[1].num_batches_tracked > 0
    agent.save(tmp_path)
    with pytest.raises(ValueError, match="network of your own"):
        rra.load(tmp_path)
    assert rra.load(tmp_path, network=network).evaluate(2).value == agent.evaluate(2).value


@pytest.mark.parametrize("name", LEARNERS)
def test_a_callback_sees_progress_and_can_stop(name):
    seen = []
    agent = quick(name, Script([1.0, 3.0], actions_for(name)), "mean()")
    agent.learn(1000, [seen.append, lambda progress: progress.steps < 64])
    assert (agent.steps, seen[-1].total, seen[-1].recent.value) == (64, 1000, 2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: rra.PPO("CartPole-v1", "max()", gamma=0.9), r"agg.dsum\(0.9\)"),
        (lambda: rra.PPO("CartPole-v1", "max()", n_epoch=1), "did you mean 'n_epochs'"),
        (lambda: rra.PPO("CartPole-v1", "max()", batch_size=0), "batch_size must be"),
        (lambda: rra.PPO("CartPole-v1", "max()", method="prefix"), "method must be"),
        (lambda: rra.PPO("CartPole-v1", "maxx()"), "did you mean 'max'"),
        (lambda: rra.PPO("CartPole-v1", "stack(max(), min())"), "2 values"),
        (lambda: rra.PPO(3, "max()"), "env must be"),
        (lambda: rra.DQN("Pendulum-v1", "max()"), "Discrete action space"),
        (lambda: rra.TD3("CartPole-v1", "max()"), "Box action space"),
        (lambda: rra.QLearning("CartPole-v1", "max()"), "discrete observations"),
        (
            lambda: rra.PPO(gymnasium.make_vec("CartPole-v1", 2), "max()", n_envs=3),
            "n_envs must be 2",
        ),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def test_q_learning_finds_a_prize_that_chance_would_not():
    """Twelve right moves in a row: any other ends the episode with a little."""
    P = [[[(1.0, 0, 0.1, True)]] * 3 + [[(1.0, x + 1, 0.0, False)]] for x in range(12)]
    env = gymnasium.make("rra/Tabular-v0", P=[*P, [[(1.0, 0, 5.0, True)]] * 4])
    assert rra.QLearning(env, "total()").learn(8000).evaluate(1).value == 5
