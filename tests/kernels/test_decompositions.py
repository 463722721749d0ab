"""The operations that losses commonly use compile, and give torch's values and gradients."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional

from tests.kernels.test_capture import Holder, check, only_loops, with_gradients


def indices(x, size):
    return (7 * x.detach().abs()).long().fmod(size)


LOSSES = {
    "mse": functional.mse_loss,
    "huber": functional.huber_loss,
    "narrow huber": partial(functional.huber_loss, delta=0.3),
    "smooth l1": functional.smooth_l1_loss,
    "wide smooth l1": partial(functional.smooth_l1_loss, beta=2.0),
}
FUNCTIONS = {
    "gather one": lambda x, y: x.gather(-1, indices(y[..., :1], 19)),
    "gather repeats": lambda x, y: x.gather(1, indices(y, 3)) + x.gather(0, indices(y[:1], 5)),
    "gather from a view": lambda x, y: x[:, 1].T.gather(1, indices(y[:2, 0].T, 5)),
    "scatter": lambda x, y: x.scatter(2, indices(y[..., :1], 19), y[..., 1:2]),
    "scatter a number": lambda x, y: x.clone().scatter_(1, indices(y[:, :2], 3), 0.5),
    "softmax": lambda x, y: x.softmax(-1) + y.transpose(0, 2).softmax(1).view(5, 3, 19),
    "logsumexp": lambda x, y: x.logsumexp(-1, True) + y.logsumexp((0, 1)),
    "var": lambda x, y: x.var(1, keepdim=True) + y.var() + y.var((0, 1), correction=0),
    "std": lambda x, y: (x - x.mean()) / x.std() + y.std(0, unbiased=False),
    "max": lambda x, y: x.max(-1, True).values + y.max(0).values + x.max(),
    "min": lambda x, y: x.min(1).values * y.min(1).indices + y.min(),
    "norm": lambda x, y: x.norm(dim=-1) / y.norm() + functional.normalize(y, 1, 2)[..., 0],
    "largest norm": lambda x, y: torch.linalg.vector_norm(x, math.inf, 1) + y.norm(math.inf),
}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-5), (np.float64, 1e-13)])
def test_values_and_gradients(function, dtype, tolerance):
    check(with_gradients(function), (5, 3, 19), (5, 3, 19), dtype=dtype, tolerance=tolerance)


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_losses_and_their_gradients(loss, reduction):
    function = with_gradients(partial(loss, reduction=reduction))
    check(function, (37, 3), (37, 3), dtype=np.float64, tolerance=1e-12)


def test_ties_infinities_and_nan():
    def reductions(x):
        norms = (x.norm(order, 1) for order in (1, 2, math.inf))
        return *x.max(1), *x.min(1), x.logsumexp(1), x.softmax(1), x.var(1), *norms

    inf, nan = math.inf, math.nan
    rows = [[1, 1, 0], [0, 0, 0], [-inf, 2, -inf], [-inf] * 3, [inf, 1, inf], [1, nan, nan]]
    ours, given = Holder(reductions), np.array([*rows, [900, -900, 899]])
    for found, right in zip(ours.run(given), Holder(reductions, False).run(given), strict=True):
        np.testing.assert_allclose(found, right, 1e-14, strict=True)
    assert only_loops(ours)


def test_out_arguments_are_left_to_torch():
    def best(x):
        return tuple(torch.max(x, 1, out=(x.new_empty(5), x.new_empty(5, dtype=torch.int64))))

    check(best, (5, 7), native=False)


def test_a_variance_is_accurate_far_from_zero():
    check(lambda x: ((x + 1e5).var(), (0 * x + 0.1).std(0)), (1000, 3))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.norm(3),
        lambda x: x.gather(1, indices(x, 40)),
        lambda x: x.gather(1, indices(x[:2, :1], 40)),
        lambda x: x.bfloat16().softmax(1).float(),
    ],
)
def test_other_forms_are_left_to_torch(function):
    check(with_gradients(function), (5, 40), native=False)
