import gymnasium
import numpy as np
import pytest

import rra
from rra.exact import product
from tests.definitions import DEFINITIONS, cases

PER_EPISODE = [text for text in DEFINITIONS if text not in ("sharpe()", "sortino()")]
COMPOSITE = {
    "dsum(0.9) + dmax(0.9)": lambda r: (
        DEFINITIONS["dsum(0.9)"](r) + (r * 0.9 ** np.arange(len(r))).max()
    ),
    "2 + dsum(0.9) - dmin(0.7)": lambda r: (
        2 + DEFINITIONS["dsum(0.9)"](r) - DEFINITIONS["dmin(0.7)"](r)
    ),
    "dmax(0.8) - variance()": lambda r: DEFINITIONS["dmax(0.8)"](r) - r.var(),
}


def random_table(random, states=3, ends=0.25):
    def outcomes():
        shares = random.dirichlet(np.ones(2))
        return [
            (p, random.integers(states), random.integers(-4, 5) / 5, random.random() < ends)
            for p in shares
        ]

    return [[outcomes() for _ in range(2)] for _ in range(states)]


def brute_force(P, definition, horizon, choose=None, states=(0,), rewards=()):
    """The best expected value over the tree of all histories, or that of the policy `choose`."""
    values = []
    for action in [choose(states, rewards)] if choose else range(len(P[0])):
        values.append(0.0)
        for share, state, reward, ends in P[states[-1]][action]:
            history = (*states, state), (*rewards, reward)
            ends = ends or len(history[1]) == horizon
            later = (
                definition(np.array(history[1]))
                if ends
                else brute_force(P, definition, horizon, choose, *history)
            )
            values[-1] += share * later
    return max(values)


def replaying(solution):
    def choose(states, rewards):
        policy = solution.policy()
        return [policy(*step) for step in zip(states, (None, *rewards), strict=True)][-1]

    return choose


@pytest.mark.parametrize("text", [*PER_EPISODE, *COMPOSITE])
@pytest.mark.parametrize("seed", range(3))
def test_value_and_policy_match_brute_force(text, seed):
    P, definition = (
        random_table(np.random.default_rng(seed), ends=0.15 * seed),
        (DEFINITIONS | COMPOSITE)[text],
    )
    solution, right = rra.solve(P, text, horizon=4), brute_force(P, definition, 4)
    assert solution.value == pytest.approx(right)
    assert brute_force(P, definition, 4, replaying(solution)) == pytest.approx(right)


@pytest.mark.parametrize(
    "text", ["dsum(0.5)", "dmax(0.5)", "dmin(0.3)", "max()", "total()", "dsum(0.5) + dmax(0.4)"]
)
def test_no_horizon_is_the_limit_of_long_ones(text):
    P = random_table(np.random.default_rng(5))
    P = [
        [[(0.5 * p, *rest) for p, *rest in outcomes] + [(0.5, 0, -0.2, True)] for outcomes in row]
        for row in P
    ]
    assert rra.solve(P, text).value == pytest.approx(
        rra.solve(P, text, horizon=45).value, abs=1e-10
    )


@pytest.mark.parametrize("case", cases("mdps"), ids=lambda case: case["name"])
def test_cases(case):
    assert rra.solve(case["P"], case["objective"], case["start"]).value == pytest.approx(
        case["optimum"]
    )


@pytest.mark.parametrize(
    ("text", "right"),
    [
        ("dsum(0.9)", -0.688),
        ("mean()", 0.4),
        ("min()", -3),
        ("dmin(0.9)", -3),
        ("0.7*min() + 0.3*max()", 0.9),
        ("dmax(0.9)", 6.561),
        ("max()", 10),
    ],
)
def test_the_grid(text, right):
    env = gymnasium.make("rra/Grid-v0")
    for solution in (
        rra.solve(env, text),
        rra.solve(env.unwrapped.P, text, horizon=12 if text == "mean()" else None),
    ):
        policy, state, rewards, arrived = solution.policy(), env.reset()[0], [], False
        while not arrived and len(rewards) < 5:
            state, reward, arrived, _, _ = env.step(policy(state, rewards[-1] if rewards else None))
            rewards.append(reward)
        assert arrived
        assert solution.value == pytest.approx(right) == rra.parse(text)(rewards)


def test_toy_text():
    assert rra.solve("FrozenLake-v1", "total()").value == pytest.approx(0.744, abs=1e-3)
    assert rra.solve(gymnasium.make("FrozenLake-v1").unwrapped.P, "total()").value == pytest.approx(
        14 / 17
    )
    assert rra.solve("CliffWalking-v1", "total()").value == -13


def test_a_terminal_value():
    P = [[[(1, 0, 1, False)], [(1, 0, 0, True)]]]
    assert [rra.solve(P, f"dsum(0.5, terminal={x})").value for x in (2, 8)] == pytest.approx([2, 4])


def test_a_discount_near_one():
    P = [[[(1, 0, 1, False)], [(1, 0, 0, True)]]]
    assert rra.solve(P, "dsum(0.9999999)").value == pytest.approx(1e7)


def test_refusals(monkeypatch):
    with pytest.raises(ValueError, match="wrappers"):
        rra.solve(gymnasium.wrappers.TransformReward(gymnasium.make("rra/Grid-v0"), abs), "max()")
    circle = [[[(1, 0, 1.0, False)]]]
    with pytest.raises(ValueError, match=r"does not settle.*give a horizon"):
        rra.solve(circle, "total()")
    with pytest.raises(ValueError, match="pooled"):
        rra.solve(circle, "sharpe()")
    with pytest.raises(ValueError, match="no transition table"):
        rra.solve("CartPole-v1", "max()")
    with pytest.raises(ValueError, match="Give a horizon"):
        rra.solve(circle, "mean()")
    monkeypatch.setattr(product, "MAX_STATES", 1000)
    with pytest.raises(ValueError, match=r"too large.*shorter horizon"):
        rra.solve("rra/Grid-v0", "variance()")
