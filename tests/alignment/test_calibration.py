"""The calibrator, against the worked cases and the paper's algorithms written out plainly."""

import bisect
from itertools import groupby

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import rra
from tests.definitions import cases

EPISODES = st.lists(
    st.lists(st.integers(-8, 8).map(lambda x: x / 2), min_size=1, max_size=12),
    min_size=1,
    max_size=12,
)
SETTINGS = st.tuples(
    st.sampled_from([0, 0.5, 0.97, 1]),
    st.sampled_from([0, 0.1, 2]),
    st.sampled_from([0, 0.25, 1 / 3, 1]),
)


def discounted(rewards, gamma):
    return sum(gamma**t * float(r) for t, r in enumerate(rewards))


def algorithm_1(episodes, gamma, slope, percentile, rank=sum):
    """The target for each total."""
    totals = sorted(map(rank, episodes))
    returns = iter(sorted(discounted(each, gamma) for each in episodes))
    threshold = min(
        totals[0] + percentile * (totals[-1] - totals[0]), np.quantile(totals, percentile)
    )
    targets, before = {}, None
    for total, group in groupby(totals):
        targets[total] = own = np.mean([next(returns) for _ in group])
        if before and total >= threshold:
            targets[total] = targets[before[0]] + max(own - before[1], slope * (total - before[0]))
        before = total, own
    return targets


def algorithm_2(targets, total, slope):
    """Unlike the calibrator, it stores each new point."""
    totals = sorted(targets)
    if totals[0] < total < totals[-1]:
        low, high = totals[bisect.bisect(totals, total) - 1 :][:2]
        targets[total] = targets[low] + (total - low) / (high - low) * (
            targets[high] - targets[low]
        )
    else:
        edge = totals[0] if total <= totals[0] else totals[-1]
        targets[total] = targets[edge] + slope * (total - edge)
    return targets[total]


@pytest.mark.parametrize("case", cases("calibration"))
def test_the_worked_cases(case):
    calibrator = rra.Calibrator(case["gamma"], case["min_slope"], case["percentile"])
    for found, right in zip(calibrator.fit(case["episodes"]), case["calibrated"], strict=True):
        assert_allclose(found, right, 1e-14, 1e-14)
    assert_allclose(calibrator.target(list(map(sum, case["episodes"]))), case["targets"], 1e-15)


@settings(deadline=None, derandomize=True, max_examples=150)
@given(EPISODES, EPISODES, SETTINGS, st.sampled_from([("total()", sum), ("max()", max)]))
def test_returns_hit_their_targets_and_never_fall(first, later, options, ranking):
    (gamma, slope, _), (text, rank) = options, ranking
    calibrator, targets = rra.Calibrator(*options, text), algorithm_1(first, *options, rank)
    calibrated = [*calibrator.fit(first), *map(calibrator.add, later)]
    right = [targets[rank(x)] for x in first] + [
        algorithm_2(targets, rank(x), slope) for x in later
    ]
    returns = np.array([discounted(each, gamma) for each in calibrated])
    assert_allclose(returns, right, atol=1e-10)
    assert np.diff(returns[np.argsort([rank(each) for each in first + later])]).min() > -1e-10
    for raw, shifted in zip(first + later, calibrated, strict=True):
        assert np.ptp(shifted - raw) < 1e-12


def test_the_same_rewards_in_another_order_are_a_tie():
    episodes = [[0.1, 0.2, 0.3], [0.3, 0.2, 0.1]]
    assert np.sum(episodes[0]) != np.sum(episodes[1])
    one, other = (discounted(x, 0.5) for x in rra.Calibrator(0.5).fit(episodes))
    assert one == pytest.approx(other) == (0.275 + 0.425) / 2


def test_without_a_fit_the_first_episode_anchors_the_rest():
    calibrator = rra.Calibrator(0.5, min_slope=0.25)
    assert calibrator.add([2, 2]).tolist() == [2, 2]
    assert calibrator.add([8]).tolist() == [4]


def test_one_flat_array_gives_one_like_it(run):
    random = np.random.default_rng(0)
    lengths = random.integers(1, 40, 50)
    rewards = random.normal(size=lengths.sum()).astype(np.float32)
    before = rewards.copy()
    found = run(lambda _, x: rra.Calibrator(0.9).fit(x, lengths), None, rewards)
    raw, shifted = (np.split(x.astype(float), lengths.cumsum()[:-1]) for x in (rewards, found))
    targets = algorithm_1(raw, 0.9, 0.1, 1 / 3)
    assert found.dtype == np.float32
    assert_allclose(
        [discounted(x, 0.9) for x in shifted], [targets[sum(x)] for x in raw], atol=1e-5
    )
    assert (rewards == before).all()


def test_add_keeps_the_library():
    assert rra.Calibrator(0.9).add(torch.ones(2, requires_grad=True)).equal(torch.ones(2))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: rra.Calibrator(1.5), "gamma must be"),
        (lambda: rra.Calibrator(0.9, -1), "min_slope must be"),
        (lambda: rra.Calibrator(0.9, percentile=33), "percentile must be a number from 0 to 1"),
        (lambda: rra.Calibrator(0.9, objective="stack(max(), min())"), "2 values"),
        (lambda: rra.Calibrator(0.9).fit([]), "no episodes"),
        (lambda: rra.Calibrator(0.9).fit([[1], []]), "episode 1 must be"),
        (lambda: rra.Calibrator(0.9).fit([1.0, 2.0]), "needs lengths"),
        (lambda: rra.Calibrator(0.9).fit([1.0, 2.0], [3]), "add up to 3"),
        (lambda: rra.Calibrator(0.9).fit([[1], [np.nan]]), "episode 1 has a reward that is NaN"),
        (lambda: rra.Calibrator(0.9, objective="top_k(2)").fit([[1]]), "is -inf on episode 0"),
        (lambda: rra.Calibrator(0.9).add([]), "needs a reward"),
        (lambda: rra.Calibrator(0.9).target(1), "no episode yet"),
    ],
)
def test_mistakes_are_named(attempt, message):
    with pytest.raises((ValueError, TypeError), match=message):
        attempt()


def test_ranking_by_other_quantities():
    random = np.random.default_rng(0)
    episodes = [{x: random.normal(size=n) for x in ("reward", "cost")} for n in range(2, 12)]
    calibrator = rra.Calibrator(0.9, percentile=0, objective="total() - 5*max().of(cost)")
    calibrated = calibrator.fit(episodes)
    values = [each["reward"].sum() - 5 * each["cost"].max() for each in episodes]
    returns = [np.polyval(each[::-1], 0.9) for each in calibrated]
    assert (np.argsort(values) == np.argsort(returns)).all()
    assert_allclose(calibrator.add(episodes[3]), calibrated[3])
    flat = {x: np.concatenate([each[x] for each in episodes]) for x in calibrator.inputs}
    assert_allclose(calibrator.fit(flat, lengths=range(2, 12)), np.concatenate(calibrated))
    with pytest.raises(ValueError, match="reads 'cost'"):
        calibrator.add([1.0])
