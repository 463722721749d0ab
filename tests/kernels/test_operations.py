"""Every operation that can be traced, compiled on each back end, against torch's own."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import rra
from rra import agg

UNARY = """abs neg sqrt exp expm1 log log1p log2 log10 tanh sin cos floor ceil square reciprocal
rsqrt relu sigmoid isnan isinf isfinite zeros_like ones_like"""
FUNCTIONS = {
    **{name: getattr(torch, name) for name in UNARY.split()},
    **{
        name: lambda x, name=name: getattr(torch, name)(x, 1 - x)
        for name in ("maximum", "minimum", "logaddexp", "lt", "ge", "eq", "ne", "div", "max")
    },
    "sign": lambda x: torch.where(x.isnan(), 0.0, torch.sign(x)),
    "softplus": lambda x: torch.nn.functional.softplus(x.clamp(max=19)),
    "clamp": lambda x: torch.clamp(x, -1, 2),
    "logic": lambda x: ((x > 0) & ~(x > 3) | (x < -5)).double(),
    "whole power": lambda x: x**3 + x**-2,
    "real power": lambda x: x.abs() ** 1.7,
    "varying power": lambda x: (-1.5) ** x.clamp(-9, 9).floor() + 2**x,
    "tensor constant": lambda x: torch.tensor(2.0) * torch.maximum(x, torch.tensor(0.5)),
}


def numbers():
    random = np.random.default_rng(0)
    sizes = np.concatenate([10 ** random.uniform(-20, 3, 300), 10 ** random.uniform(-320, 308, 60)])
    return np.concatenate([sizes, -sizes, [0, 1, -1, 0.5, 709.7, -745, np.inf, -np.inf, np.nan]])


@pytest.mark.parametrize("group", range(4))
def test_operations_match_torch(run, group):
    functions = dict(list(FUNCTIONS.items())[group::4])
    last = rra.Aggregator(0.0, lambda r, s: r)
    objective = agg.stack(*(last.map_value(function) for function in functions.values()))
    found = run(rra.returns, objective, numbers()[None])[0]
    for (name, function), column in zip(functions.items(), found.T, strict=True):
        right = function(torch.from_numpy(numbers())).double()
        assert_allclose(
            column, right, rtol=1e-12 if "power" in name else 2e-15, atol=1e-300, err_msg=name
        )
