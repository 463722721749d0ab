"""The batched functions' arguments, and the places that they are called from."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import rra
from rra import agg

ONES = np.ones((4, 3))


def test_results_are_of_the_rewards_kind():
    assert type(rra.returns("total()", [1, 2, 3])) is np.ndarray
    found = rra.returns("total()", torch.ones(2, requires_grad=True), terminated=np.array([1, 0]))
    assert (found.dtype, found.requires_grad, found.tolist()) == (torch.float32, False, [1, 1])
    mixed = rra.statistics("total()", ONES.astype("f"), next_values=ONES)
    assert (mixed.dtype, mixed.shape) == (np.float64, (4, 3, 1))


def test_a_view_whose_sign_is_not_in_its_memory():
    assert rra.returns("total()", torch.tensor([1 + 2j, 3 + 4j]).conj().imag)[0] == -6


def test_numpy_views_that_torch_cannot_make():
    table = np.zeros(5, [("pad", "u1"), ("reward", "f8")])
    table["reward"] = range(5)
    table.flags.writeable = False
    assert_array_equal(rra.returns("total()", table["reward"][::-1]), [10, 6, 3, 1, 0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rewards": np.ones((2, 2, 2))}, r"rewards must have shape \[T\] or \[T, B\]"),
        ({"rewards": [[1.0], [1.0, 2.0]]}, "rewards is not an array of one shape"),
        ({"terminated": ONES.T}, r"terminated must have shape \[4, 3\].*not \[3, 4\]"),
        ({"next_values": ONES}, r"next_values must have shape \[4, 3, 2\].*'count', 'sum'"),
        ({"lam": 0.5}, "needs next_values"),
        ({"n_step": 2}, "needs next_values"),
        ({"lam": 1.5}, "lam must be"),
        ({"lam": np.ones(2)}, "lam must be"),
        ({"n_step": 0}, "n_step must be"),
        ({"rewards": ONES.astype(complex)}, "rewards must hold native floats"),
        ({"rewards": ONES.astype(">f8")}, "rewards must hold native floats"),
        ({"truncated": torch.ones(4, 3, device="meta")}, "truncated is on meta"),
        ({"rewards": np.ma.masked_equal(ONES, 1)}, "masked array"),
        ({"objective": agg.mean}, "call it first"),
        ({"objective": "meen()"}, "did you mean 'mean'"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        rra.returns(**{"objective": agg.mean(), "rewards": ONES} | options)


def test_signals_of_a_pooled_objective_point_to_the_tracker():
    with pytest.raises(ValueError, match=r"rra\.Tracker"):
        rra.signals(agg.sharpe(), ONES)


@pytest.mark.parametrize("dynamic", [False, True])
def test_inside_torch_compile(dynamic):
    def advantages(objective, rewards, values):
        found, targets = rra.gae(
            objective, 2 * rewards, values=values, next_values=values, terminated=rewards > 1
        )
        return found + targets[..., 0] + rra.returns(objective, rewards)

    torch.compiler.reset()
    compiled = torch.compile(advantages, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    for objective, rows in ((agg.mean(), 5), (agg.mean(), 7), (agg.range(), 7)):
        arguments = objective, torch.randn(rows, 3), 1 + torch.rand(rows, 3, 2, requires_grad=True)
        assert torch.equal(compiled(*arguments), advantages(*arguments))


@pytest.mark.parametrize("make", [lambda: "dsum(0.5)", lambda: agg.dsum(0.25) + agg.max()])
def test_an_objective_made_inside_torch_compile(make):
    def total(rewards):
        return rra.returns(make(), rewards).sum()

    torch.compiler.reset()
    assert torch.compile(total, backend="aot_eager")(torch.ones(3)) == total(torch.ones(3))


def test_from_several_threads():
    def work(seed):
        torch.set_num_threads(2)
        rewards = np.random.default_rng(seed).integers(9, size=(300, 1024)).astype("f")
        right = (seed + 2) * rewards[::-1].cumsum(axis=0)[::-1]
        return all(
            np.array_equal(rra.returns((seed + 2) * agg.total(), rewards), right) for _ in range(10)
        )

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(8)))
    torch.set_num_threads(1)


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_a_large_result_is_never_reused_while_a_view_of_it_lives(convert):
    rewards = convert(np.ones((600, 600), np.float32))
    view = rra.returns("total()", rewards)[0, 5:][::2]
    gc.collect()
    for _ in range(3):
        rra.returns("total()", 2 * rewards)
    assert (view == 600).all()
