import gymnasium
import numpy as np
import pytest

import rra
from rra import agg
from rra.exact import product
from tests.definitions import DEFINITIONS, cases, reach_avoid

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


OF_TWO_REWARDS = {
    "total().of(reward[0]) - 2*max().of(reward[1])": lambda a, b: a.sum() - 2 * b.max(),
    "minimum(total().of(reward[0]), floor(total().of(4*reward[1]) / 2))": lambda a, b: min(
        a.sum(), (4 * b).sum() // 2
    ),
    "reach_avoid(reward[0], reward[1] + 0.5)": lambda a, b: reach_avoid(a, b + 0.5),
    "dmax(0.8).of(reward[0]) + dmin(0.7).of(8*reward[1])": lambda a, b: (
        DEFINITIONS["dmax(0.8)"](a) + DEFINITIONS["dmin(0.7)"](8 * b)
    ),
    "mean().of(reward[0]) * total().of(reward[1] > 0)": lambda a, b: a.mean() * (b > 0).sum(),
}


def with_rewards(P, reward):
    """The table with `reward(action, next state, old reward)` in place of each reward."""
    return [
        [[(p, s, reward(a, s, r), end) for p, s, r, end in x] for a, x in enumerate(by_action)]
        for by_action in P
    ]


@pytest.mark.parametrize("text", OF_TWO_REWARDS)
@pytest.mark.parametrize("seed", range(4))
def test_two_rewards_match_brute_force(text, seed):
    random = np.random.default_rng(seed)
    P = with_rewards(
        random_table(random, ends=0.1 * seed), lambda a, s, r: (r, random.integers(-4, 5) / 4)
    )

    def definition(rewards):
        return OF_TWO_REWARDS[text](*rewards.T)

    solution, expected = rra.solve(P, text, horizon=4), brute_force(P, definition, 4)
    assert solution.value == pytest.approx(expected)
    assert brute_force(P, definition, 4, replaying(solution)) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(4))
def test_the_observation_and_the_action(seed):
    P = random_table(np.random.default_rng(seed), ends=0.1)
    spelt_out = with_rewards(P, lambda a, s, r: (r, s, a))

    def definition(steps):
        return steps[:, 0].max() * steps[:, 1].mean() - steps[:, 2].var()

    solution = rra.solve(P, "max()*mean().of(observation) - variance().of(action[0])", horizon=4)

    def choose(states, steps):
        return replaying(solution)(states, [step[0] for step in steps])

    assert solution.value == pytest.approx(brute_force(spelt_out, definition, 4))
    assert solution.value == pytest.approx(brute_force(spelt_out, definition, 4, choose))


DEPTHS = 1, 2, 3, 4, 4, 4, 7, 7, 9, 10
TREASURES = 1, 2, 3, 5, 8, 16, 24, 50, 74, 124


def deep_sea_treasure():
    """MO-Gymnasium's concave map: the rewards are the treasure, and -1 a step."""

    def outcome(row, column, down, right):
        y, x = row + down, column + right
        if not (0 <= x <= 10 and 0 <= y <= (*DEPTHS, 10)[x]):
            y, x = row, column
        found = x < 10 and y == DEPTHS[x]
        return 1, 11 * y + x, (TREASURES[x] if found else 0, -1), found

    moves = (-1, 0), (1, 0), (0, -1), (0, 1)
    return [[[outcome(*cell, *move)] for move in moves] for cell in np.ndindex(11, 11)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "point", [*zip(TREASURES, (-1, -3, -5, -7, -8, -9, -13, -14, -17, -19), strict=True)]
)
def test_each_point_of_the_concave_deep_sea_treasure_is_an_optimum(point):
    treasure, time = agg.total().of("reward[0]"), agg.total().of("reward[1]")
    env = gymnasium.make("rra/Tabular-v0", P=deep_sea_treasure(), max_episode_steps=30)
    solution = rra.solve(env, treasure + 1000 * agg.minimum(time - point[1], 0))
    policy, state, reward, ended, sums = solution.policy(), env.reset()[0], None, False, np.zeros(2)
    while not ended:
        state, reward, ended, _, _ = env.step(policy(state, reward))
        sums += reward
    assert (solution.value, tuple(sums)) == (point[0], point)


def fishwood_optimum(steps):
    """By backward induction over the place, the fish and the wood."""
    fish, wood = np.indices((steps + 1, steps + 1))
    at_river = in_wood = np.minimum(fish, wood // 2)
    for _ in range(steps):
        best = np.maximum(at_river, in_wood)
        at_river = 0.1 * np.roll(best, -1, axis=0) + 0.9 * best
        in_wood = 0.9 * np.roll(best, -1, axis=1) + 0.1 * best
    return in_wood[0, 0]


def test_fishwood():
    """The place decides the catch, and the action the next place. An episode starts in the wood."""
    catches = (0.1, (1, 0)), (0.9, (0, 1))
    P = [
        [[(p, action, catch, False), (1 - p, action, (0, 0), False)] for action in range(2)]
        for p, catch in catches
    ]
    fish, wood = agg.total().of("reward[0]"), agg.total().of("reward[1]")
    utility = agg.minimum(fish, agg.floor(wood / 2))
    assert str(utility) == "minimum(total().of(reward[0]), floor(total().of(reward[1]) / 2))"
    assert rra.solve(P, str(utility), 1, horizon=40).value == pytest.approx(fishwood_optimum(40))
    assert fishwood_optimum(200) == pytest.approx(16.2066, abs=5e-5)


def test_refusals_with_vector_rewards():
    P = [[[(1, 0, (1, 2), False)]]]
    with pytest.raises(ValueError, match=r'total\(\).of\("reward\[0\]'):
        rra.solve(P, "dsum(0.5)")
    with pytest.raises(ValueError, match=r"'cost', but the keys given are 'reward\[0\]', "):
        rra.solve(P, "dsum(0.5).of(cost)")
    with pytest.raises(ValueError, match=r"P\[0\]\[1\].*tuples of one length"):
        rra.solve([[*P[0], [(1, 0, 1, False)]]], "dsum(0.5)")
    with pytest.raises(ValueError, match="vectors"):
        rra.terminal_value(P)
    policy = rra.solve(P, "dsum(0.5).of(reward[1])").policy()
    with pytest.raises(ValueError, match=r"like \[1.0, 2.0\]"):
        policy(policy(0, None), 1.0)
