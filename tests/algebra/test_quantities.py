"""Objectives over several quantities, against their definitions."""

import copy
import json
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import rra
from rra import agg
from rra.algebra.quantities import split_name
from rra.storage import describe_objective, restore_objective
from tests.definitions import EXPRESSIONS, quantities, random_of_quantities, reach_avoid

BILL = -12 * agg.max().of("grid") - agg.total().of("cost")


def test_a_bill():
    assert BILL({"grid": [4.0, 7.0], "cost": [0.4, 2.1], "unread": None}) == -86.5
    assert str(BILL) == "-12*max().of(grid) - total().of(cost)"
    assert BILL.update({"grid": 4.0, "cost": 0.5}, (7.0, 2.0)) == (7, 2.5)
    assert pickle.loads(pickle.dumps(BILL)) == copy.deepcopy(BILL) == BILL


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(st.integers(0, 10**6), st.integers(1, 9))
def test_compositions_match_their_definitions_and_round_trip(seed, length):
    text, definition = random_of_quantities(np.random.default_rng(seed))
    objective, episode = rra.parse(text), quantities(length, seed=seed)
    assert objective(episode) == pytest.approx(definition(episode), rel=1e-7, abs=1e-9)
    assert rra.parse(str(objective)) == objective


@pytest.mark.parametrize("text", EXPRESSIONS)
def test_quotes_are_optional(text):
    objective = agg.dsum(0.5).of(text)
    assert rra.parse(f"dsum(0.5).of({text!r})") == objective == rra.parse(str(objective))
    assert rra.parse(f"dsum(0.5).of(+({text}))") == objective


@pytest.mark.parametrize("key", ["two  words", "a/b", "lambda", "inf", "it's", "a\nb", "é", "v[0]"])
def test_any_key_can_be_quoted(key):
    objective = agg.total().of(repr(key))
    assert objective.inputs == (key,)
    assert rra.parse(str(objective)) == objective
    assert rra.returns(objective, {key: [1.0, 2.0]}).tolist() == [3, 2]


def test_a_long_episode():
    episode = quantities(5000)
    found = (agg.reach_avoid("cost", "4 + speed") + agg.mean().of("reward[1]"))(episode)
    expected = reach_avoid(episode["cost"], 4 + episode["speed"]) + episode["reward"][:, 1].mean()
    assert found == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "inputs"),
    [
        ("sharpe()", ("reward",)),
        ("count()", ("reward",)),
        ("count() + max().of(x)", ("x",)),
        ("max().of(b + a) + total()", ("reward", "a", "b")),
        ("max().of(a[10] - a[2] + reward[1])", ("reward[1]", "a[2]", "a[10]")),
    ],
)
def test_inputs(text, inputs):
    assert rra.parse(text).inputs == rra.parse(text).fold.inputs == inputs


def test_split_name():
    names = "reward[12]", "cost", "a[b]", "[0]"
    assert [*map(split_name, names)] == [("reward", 12), *((name, None) for name in names[1:])]


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("total().of(reward)", "total()"),
        ("(max() - mean()).of(x)", "max().of(x) - mean().of(x)"),
        ("(max().of(x) + total()).of(y)", "max().of(x) + total().of(y)"),
        ("(total().of(x) * total()).of(x)", "total().of(x) * total().of(x)"),
        ("total().of(reward - cost).of(reward[0])", "total().of(reward[0] - cost)"),
        ("max().map_rewards(lambda r: abs(r)).of(x)", "max().of(abs(x))"),
        ("max().of(reward - x).map_rewards(lambda r: r*r)", "max().of(reward**2 - x)"),
        ("pooled(mean()).of(x)", "pooled(mean().of(x))"),
        ("reach_avoid(reward, safe=s).of(g)", "reach_avoid('g', 's')"),
    ],
)
def test_of_is_substitution_for_the_reward(left, right):
    assert rra.parse(left) == rra.parse(right)


def test_statistics_are_shared_across_quantities_only_where_equal():
    assert (agg.mean().of("a") + agg.mean().of("b")).names == ("count", "sum", "sum_2")
    assert (agg.mean().of("a + b") + agg.total().of("b + a")).names == ("count", "sum")


def test_a_terminal_value_is_not_passed_through_the_expression():
    assert agg.dsum(0.5, terminal=8).of("-x")({"x": [1.0]}) == 3


def test_a_users_aggregator_of_several_inputs():
    def update(x, s):
        return s[0] + x[0] * x[1], s[1] + x[1]

    weighted = rra.Aggregator((0, 0), update, lambda s: s[0] / s[1], inputs=("reward", "exp(w)"))
    assert weighted({"reward": [1, 4], "w": np.log([2, 1])}) == pytest.approx(2)
    assert rra.check_laws(weighted, low={"w": -5}, high={"w": 5}).order_free
    assert rra.Aggregator(0.0, lambda x, s: x + s, inputs="cost") == agg.total().of("cost")
    with pytest.raises(TypeError, match="not in `inputs`"):
        rra.Aggregator((0, 0), update, lambda s: s[0], inputs=("reward",))
    with pytest.raises(ValueError, match="inputs must be a tuple"):
        rra.Aggregator((0, 0), update, lambda s: s[0], inputs=())


def test_a_users_forward_is_checked_on_every_input():
    def decayed(forward):
        def update(x, s):
            return x[0] + torch.sigmoid(x[1]) * s[0], torch.sigmoid(x[1]) * s[1] + 0 * s[0]

        return rra.Aggregator((0, 1), update, lambda s: s[0], forward=forward, inputs=("a", "b"))

    assert rra.check_laws(decayed(lambda s, x: (s[0] + s[1] * x[0], s[1] * torch.sigmoid(x[1]))))
    laws = rra.check_laws(decayed(lambda s, x: (s[0] + s[1] * x[0], s[1] * torch.sigmoid(x[0]))))
    assert " and b [" in laws.broken["forward or merge agrees with update"]


def test_the_laws_take_a_range_for_each_quantity():
    objective = rra.parse("total().of(sqrt(x) + y) + reach_avoid(x, y)")
    assert "the value is a number" in rra.check_laws(objective, low={"y": 0}).broken
    laws = rra.check_laws(objective, low={"x": 0})
    assert (bool(laws), laws.runs_forwards, laws.order_free) == (True, True, False)
    with pytest.raises(ValueError, match="given for 'z'"):
        rra.check_laws(objective, high={"z": 0})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max().of(x).of(y)", "reads only x"),
        ("max().of(x).map_rewards(lambda r: abs(r))", "in one .of"),
        ("max().of(3)", "names no quantity"),
        ("max().of('two words')", "quote it"),
        ("max().of(x[-1])", "whole number from 0"),
        ("max().of(x[0][1])", "one index"),
        ("max().of(abz(x))", "did you mean 'abs'"),
        ("max().of(0 < x < 1)", "each comparison on its own"),
        ("max().of(x > 0 & y > 0)", "each comparison on its own"),
        ("max().of(x.real)", "holds only names"),
        ("max().of(__import__('os'))", "unknown name '__import__'"),
        ("max().of(x, y)", "holds only"),
        ("max().of('" + "-" * 200 + "x')", "nests more than 100"),
        ("max().of(" + "-" * 5000 + "x)", "nests more than 100"),
        ("top_k(256)" + ".of(reward**63 + reward)" * 95, "rewrite more than 20000"),
        (f"max().of({' + '.join(f'x[{i}]' for i in range(65))})", "64 quantities, not 65"),
        ("total() - cost", r"total\(\).of\(cost\)"),
        ("min(total(), 3)", r"minimum\(a, b\)"),
        ("reach_avoid(goal)", "missing a required argument"),
    ],
    ids=lambda x: x[:30],
)
def test_mistakes_in_text_are_named(text, message):
    with pytest.raises(ValueError, match=message):
        rra.parse(text)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: agg.max().of(abs), "named by text"),
        (lambda: agg.max().of("x + " * 3000 + "x"), "10000 characters"),
        (lambda: BILL({"cost": [1], "load": [1]}), "'grid', but the keys given are 'cost', 'load'"),
        (lambda: agg.max().of("a/b")({"a/b": [1]}), "needs its own quotes"),
        (lambda: BILL([1.0]), "keys given are 'reward'"),
        (lambda: BILL({"cost": [1], "grid": [1, 2]}), "cost has 1, grid has 2"),
        (lambda: agg.max()([[1, 2]]), r'total\(\).of\("reward\[0\]'),
        (lambda: agg.max()({"reward[0]": [1]}), r'total\(\).of\("reward\[0\]'),
        (lambda: agg.max().of("reward[2]")([[1, 2]]), "last axis of 3 or more"),
    ],
)
def test_mistakes_in_calls_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_explain():
    text = rra.explain("reach_avoid(goal, r) + total()", source="triton")
    assert "Each step gives: reward, goal, r" in text
    assert "reach_avoid = minimum(r, maximum(goal, reach_avoid'))" in text
    assert "sum = sum' + reward" in text
    assert "goal" not in text.partition("# rra.gae")[2]


SAVED = [
    "total()",
    "total().of(a)",
    "total().of(b)",
    "total().of(a - b)",
    "total().of(b - a)",
    "total().of(a > 0.74)",
    "total().of(a >= 0.74)",
    "total().of(a > 0.75)",
    "reach_avoid(a, b)",
    "reach_avoid(b, a)",
    "total().of(reward[0])",
]


@pytest.mark.parametrize("text", SAVED)
def test_a_saved_objective_is_told_from_every_other(text):
    saved = json.loads(json.dumps(describe_objective(rra.parse(text))))
    assert restore_objective(saved, None) == rra.parse(text)
    for other in set(SAVED) - {text}:
        with pytest.raises(ValueError, match="another objective"):
            restore_objective(saved, other)


def test_the_record_of_an_objective_of_the_reward_never_changes():
    """A sweep finds its finished backtests by a hash of it."""
    assert describe_objective(rra.parse("total().map_rewards(lambda r: r > 0.5)")) == {
        "text": "total().map_rewards(lambda r: where(0.5 < r, 1, 0))",
        "readable": True,
        "probes": [[0.3, -0.1, 0.4, 0.1, -0.5, 0.9], [2.0, 7.0, 1.0, 8.0], [-250.0, 31.0, 4000.0]],
        "behaviour": [[1.0, 1.0], [4.0, 4.0], [2.0, 2.0]],
    }
