"""Each episode's value from one flat array, against the objective called on that episode."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import rra
from rra.targets.ragged import Ragged

TEXTS = ["dsum(0.9, terminal=3)", "dmax(0.9) - min()", "sharpe()", "max_drawdown()", "top_k(3)"]
TEXTS += ["logsumexp(2)", "count()"]


def episodes(lengths, dtype=np.float64):
    rewards = 0.1 * np.random.default_rng(0).normal(size=sum(lengths)).astype(dtype)
    return rewards, np.split(rewards, np.cumsum(lengths)[:-1])


@pytest.mark.parametrize("text", TEXTS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_each_objective(run, text, dtype):
    lengths = [1, 8, 9, 1, 1, 31, 2, 16, 7, *np.random.default_rng(0).integers(1, 20, 30)]
    rewards, parts = episodes(lengths, dtype)
    found = run(rra.episode_returns, text, rewards, lengths=np.array(lengths))
    assert found.dtype == dtype
    assert_allclose(
        found, [rra.parse(text)(each) for each in parts], 1e-6 if dtype == np.float32 else 1e-10
    )


@pytest.mark.parametrize("lengths", [[1], [100], [3, 50], [1] * 70, [200, *[1] * 20, 3]])
def test_awkward_lengths_and_a_cut_episode(run, lengths):
    (rewards, parts), ended = episodes(lengths), np.arange(len(lengths)) % 2
    objective = "stack(dsum(0.5, terminal=8), count())"
    found = run(rra.episode_returns, objective, rewards, lengths=lengths, terminated=ended)
    right = [
        [np.polyval([8 * end, *x[::-1]], 0.5), len(x)] for x, end in zip(parts, ended, strict=True)
    ]
    assert_allclose(found, right, 1e-12)


def test_nan_stays_in_its_episode(run):
    found = run(
        rra.episode_returns, "total()", np.array([1, np.nan, 2, np.inf, 3]), lengths=[1] * 5
    )
    assert_allclose(found, [1, np.nan, 2, np.inf, 3])


@pytest.mark.parametrize("lengths", [np.arange(1, 1200), [1, 700_000, 1], [700_000]])
def test_large_input_on_several_threads(lengths):
    rewards, parts = episodes(lengths)
    torch.set_num_threads(3)
    try:
        found = rra.episode_returns("total()", torch.from_numpy(rewards), torch.tensor(lengths))
        shifted = Ragged(rewards, lengths).shifted(np.arange(len(lengths)))
    finally:
        torch.set_num_threads(1)
    assert_allclose(found, [each.sum() for each in parts], atol=1e-10)
    assert (shifted == rewards + np.arange(len(lengths)).repeat(lengths)).all()


def test_any_numbers_in_any_layout():
    assert rra.episode_returns("total()", np.arange(8)[::-2], [1, 3]).tolist() == [7, 9]
    assert rra.episode_returns("total()", np.ones(2, ">f4"), [2]).tolist() == [2]
    assert rra.episode_returns("total()", torch.ones(2).bfloat16(), [2]).tolist() == [2]
    assert rra.episode_returns("total()", [], []).shape == (0,)


@pytest.mark.parametrize(
    ("rewards", "lengths", "message"),
    [
        ([1, 2], [1], "add up to 1, but there are 2"),
        ([1, 2], [3, -1], "whole numbers"),
        ([1, 2], [1.0, 1.0], "whole numbers"),
        ([1, 2], [2**63 - 1, 2**63 - 1, 4], "add up to"),
        ([[1, 2]], [2], "one axis"),
        (["a"], [1], "must be numbers"),
    ],
)
def test_mistakes_are_named(rewards, lengths, message):
    with pytest.raises((ValueError, TypeError), match=message):
        rra.episode_returns("total()", rewards, lengths)
