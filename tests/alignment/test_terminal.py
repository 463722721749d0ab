"""Terminal values, against every deterministic policy solved exactly."""

import itertools
import math

import gymnasium
import numpy as np
import pytest

import rra
from rra import agg
from rra.alignment import ending


def values_of(P, policy, objective, horizon=None):
    only = [[actions[action]] for actions, action in zip(P, (*policy, 0), strict=True)]
    return [rra.solve(only, objective, start, horizon).value for start in range(len(policy))]


@pytest.mark.parametrize("g", [0.5, 0.9, 0.99])
def test_tables_1_and_2(g):
    P, never = gymnasium.make("rra/Cycle-v0", gamma=g).unwrapped.P, -math.inf
    loop = -1 / (1 - g)
    rows = {  # discounted with no terminal value, with 2 / gamma, and the totals
        (0, 0): ([loop, g * g * loop], [loop, g * g * loop], [never, never]),
        (0, 1): ([loop, -1], [loop, 1], [never, -1]),
        (1, 0): ([-1, 0], [-1, 0], [never, never]),
        (1, 1): ([-1 - g, -1], [-1 + g, 1], [-2, -1]),
    }
    for policy, (plain, aligned, totals) in rows.items():
        assert values_of(P, policy, agg.dsum(g)) == pytest.approx(plain, abs=1e-12)
        assert values_of(P, policy, agg.dsum(g, 2 / g)) == pytest.approx(aligned, abs=1e-12)
        sooner, later = (values_of(P, policy, "total()", horizon) for horizon in (10, 20))
        assert [
            y if x == y else (y - x) * math.inf for x, y in zip(sooner, later, strict=True)
        ] == totals
    assert rra.solve(P, agg.dsum(g)).policy()(0) == 1
    assert [rra.solve(P, agg.dsum(g, x)).value for x in (0, 2 / g)] == pytest.approx([-1, g - 1])


def random_mdp(seed, sign, deterministic=False, live=4):
    """Sparse. Action 0 never ends an episode, and ending pays far more than a step does."""
    random, P = np.random.default_rng(seed), []
    for state in range(live):
        P.append([])
        for action in range(3):
            count = 1 if deterministic else random.integers(1, 3)
            following = random.choice(live + (action > 0), count, replace=False)
            if action == 2:
                following[0] = state + 1
            sizes = [
                1 if deterministic else random.uniform(0.1, 1) + 30 * (x == live) for x in following
            ]
            outcomes = zip(random.dirichlet([2] * count), following, sizes, strict=True)
            P[-1].append([(p, x, sign * size, x == live) for p, x, size in outcomes])
    return [*P, [[(1.0, live, 0.0, True)]] * 3]


def policies(P):
    """Each one's moves among the live states, chances of ending, and mean rewards."""
    live = len(P) - 1
    for policy in itertools.product(range(len(P[0])), repeat=live):
        moves, rewards = np.zeros((live, live + 1)), np.zeros(live)
        for state, action in enumerate(policy):
            for probability, following, reward, _ in P[state][action]:
                moves[state, following] += probability
                rewards[state] += probability * reward
        yield moves[:, :-1], moves[:, -1], rewards


def outcomes(P, gamma, terminal):
    """For each policy and state: the discounted value, and the chance of ending in time."""
    values, chances = [], []
    for moves, exits, rewards in policies(P):
        values.append(
            np.linalg.solve(np.eye(len(moves)) - gamma * moves, rewards + gamma * terminal * exits)
        )
        chances.append(sum(np.linalg.matrix_power(moves, k) @ exits for k in range(len(moves))))
    return np.array(values), np.array(chances)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("sign", [1, -1])
def test_theorems_2_and_3(seed, sign):
    P, gamma = random_mdp(seed, sign), [0.5, 0.9, 0.99][seed % 3]
    found = rra.terminal_value(P, gamma)
    values, chances = outcomes(P, gamma, found.value)
    rewards = [x[2] for actions in P[:-1] for listed in actions for x in listed]
    edge = np.ptp(rewards) / (chances[chances > 0].min() * gamma**4 * (1 - gamma))
    right = (2, -math.inf, -edge) if sign > 0 else (3, edge, math.inf)
    assert (found.theorem, found.low, found.high) == pytest.approx(right)
    assert found.is_exact and found.low < found.value < found.high
    best = chances[values.sum(axis=1).argmax()]
    assert (best == 0).all() if sign > 0 else (best > 0).all()
    assert rra.solve(P, found.objective).value == pytest.approx(values[:, 0].max())


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("sign", [1, -1])
def test_theorem_4_keeps_the_order_and_its_other_side_reverses_it(seed, sign):
    P = random_mdp(seed, sign, deterministic=True)
    found, edge = rra.terminal_value(P, 0.9), sign * 10
    right = (-math.inf, edge) if sign > 0 else (edge, math.inf)
    assert (found.theorem, found.value, found.low, found.high) == pytest.approx((4, 0, *right))
    powers = (
        [np.linalg.matrix_power(moves, k)[0].sum() for k in range(9)] for moves, *_ in policies(P)
    )
    totals = sign * np.sum(list(powers), axis=1).round()  # 9 stands for no end
    for terminal, direction in [(found.value, 1), (0.99 * edge, 1), (1.01 * edge, -1)]:
        values = outcomes(P, 0.9, terminal)[0][:, 0].round(9)
        order = np.sign(np.subtract.outer(values, values))
        assert (order == direction * np.sign(np.subtract.outer(totals, totals))).all()


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("work", [1, 4000])
def test_a_large_tables_delta_is_a_lower_bound(seed, work, monkeypatch):
    P = random_mdp(seed, 1, live=5)
    exact = rra.terminal_value(P, 0.9)
    monkeypatch.setattr(ending, "_MAX_WORK", work)
    bounded = rra.terminal_value(P, 0.9)
    assert not bounded.is_exact
    assert 0 < bounded.delta <= exact.delta * (1 + 1e-12)


@pytest.mark.parametrize(
    ("name", "theorem"), [("rra/PositiveMDP-v0", 2), ("rra/NegativeMDP-v0", 3)]
)
@pytest.mark.parametrize("instance", [0, 1])
def test_the_papers_families_are_misaligned_until_given_the_value(
    name, theorem, instance, monkeypatch
):
    env = gymnasium.make(name, instance=instance)
    found = rra.terminal_value(env, 0.99)

    def ever_ends(objective):
        solution = rra.solve(env, objective)
        return any(x[3] for s in range(9) for x in env.unwrapped.P[s][solution.policy()(s)])

    assert found.theorem == theorem
    assert (ever_ends("dsum(0.99)"), ever_ends(found.objective)) == (theorem == 2, theorem == 3)
    monkeypatch.setattr(ending, "_MAX_WORK", 1e6)
    assert 0.9 < rra.terminal_value(env, 0.99).delta / found.delta <= 1 + 1e-12


def test_from_bounds():
    found = rra.terminal_value(gamma=0.5, rewards=(1, 3), states=3, delta=0.25)
    assert (found.theorem, found.high) == (2, -64)
    assert rra.terminal_value(gamma=0.5, rewards=(-3, -1), states=3, deterministic=True).low == 16
    assert rra.terminal_value(gamma=0.5, rewards=(1, 1), deterministic=True).high == 2
    noisy = rra.terminal_value(gamma=0.5, rewards=(1, 1), states=3, delta=0.5)
    assert noisy.value < noisy.high == 0


def test_states_that_cannot_be_reached_do_not_count():
    found = rra.terminal_value("CliffWalking-v1", 0.9)
    assert found.low == pytest.approx(99 / (0.9**37 * 0.1))  # 37 cells to stand on, and the goal


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"table_or_env": "rra/Cycle-v0"}, "from -1 to 0.99"),
        ({"table_or_env": "FrozenLake-v1"}, "all above 0 or all below"),
        ({"table_or_env": [[[(1, 0, 1, False)]]]}, "no policy ends"),
        ({"table_or_env": [[[(0.5, 0, 1, False), (0.5, 0, 2, True)]]]}, "in state 0 each action"),
        ({"table_or_env": "CartPole-v1"}, "no transition table"),
        ({"table_or_env": "rra/Cycle-v0", "gamma": 1}, "gamma must be"),
        ({"table_or_env": "rra/Cycle-v0", "delta": 1}, "not both"),
        ({}, "give a table"),
        ({"rewards": (1, 2), "states": 3}, "either delta or"),
        ({"rewards": (1, 2), "delta": 0.5}, "states must be"),
        ({"rewards": (1, 2), "delta": 0.5, "states": 10**6}, "past the largest float"),
    ],
)
def test_a_failed_assumption_is_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        rra.terminal_value(**arguments)
