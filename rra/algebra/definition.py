"""Traces a user's (init, update, post) into a fold."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rra.algebra.expressions import expression
from rra.algebra.fold import Fold, Statistic, canonicalise, variable
from rra.algebra.quantities import REWARD
from rra_kernels.graph import Node, constant, ordered
from rra_kernels.symbols import Symbol, TraceError, number

Numbers = float | Sequence[float]
Bound = tuple[float | None, float | None]

MAX_OPERATIONS = 20_000


def trace(role: str, function: Callable[..., Any], count: int, *args: Any) -> tuple[Node, ...]:
    """Returns the graphs of the `count` numbers that `function` returns. Errors name its `role`."""
    if not callable(function):
        raise TypeError(f"{role} must be a function, not {function!r}")
    try:
        result = function(*args)
        nodes = tuple(map(number, result if isinstance(result, tuple | list) else [result]))
    except TraceError as error:
        raise TraceError(f"in {role}: {error}") from error
    except IndexError as error:
        raise TraceError(
            f"{role} reads a statistic that init does not have, or an input that is not in "
            f"`inputs` ({error})"
        ) from error
    except (TypeError, RuntimeError) as error:
        raise TraceError(
            f"{role} cannot be compiled: {str(error).splitlines()[0]}. Keep each statistic as a "
            "number of its own, in a tuple; against a plain number, write torch.clamp(x, min=0) "
            "for torch.maximum"
        ) from error
    if len(nodes) != count:
        raise ValueError(f"{role} must return {count} number(s), but returns {len(nodes)}")
    if len(ordered(nodes)) > MAX_OPERATIONS:
        raise ValueError(f"{role} has more than {MAX_OPERATIONS} operations")
    return nodes


def _numbers(role: str, given: Numbers) -> list[float]:
    values = np.atleast_1d(np.asarray(given))
    if (
        values.dtype.kind not in "fiub"
        or values.ndim > 1
        or not values.size
        or np.isnan(values).any()
    ):
        raise ValueError(f"{role} must be a number or a tuple of numbers, none NaN: got {given!r}")
    return [float(value) for value in values]


def _bound(given: Bound | None) -> tuple[float, float]:
    if given is not None and not (isinstance(given, tuple | list) and len(given) == 2):
        raise ValueError(f"bounds must hold a (low, high) for each statistic, not {given!r}")
    low, high = given or (None, None)
    low, high = -math.inf if low is None else low, math.inf if high is None else high
    if not low < high:
        raise ValueError(f"bounds must have low < high, not {given!r}")
    return float(low), float(high)


def _step(inputs: str | Sequence[str] | None) -> Symbol | tuple[Symbol, ...]:
    """Returns what `update` is traced on: a symbol for one input, or a tuple for a sequence."""
    if inputs is None or isinstance(inputs, str):
        return Symbol(REWARD if inputs is None else expression(inputs).node)
    if not isinstance(inputs, Sequence) or not inputs:
        raise ValueError(f'inputs must be a tuple such as ("reward", "cost"), not {inputs!r}')
    return tuple(Symbol(expression(each).node) for each in inputs)


def define(
    init: Numbers,
    update: Callable[..., Any],
    post: Callable[..., Any] | None,
    names: Sequence[str] | None,
    bounds: Sequence[Bound | None] | None,
    forward: Callable[..., Any] | None,
    merge: Callable[..., Any] | None,
    empty: Numbers | None,
    inputs: str | Sequence[str] | None,
) -> Fold:
    """Returns the checked and traced fold. `Aggregator` describes the arguments."""
    inits = _numbers("init", init)
    size, is_scalar = len(inits), np.ndim(init) == 0
    empties = inits if empty is None else _numbers("empty", empty)
    if names is None:
        names = [f"s{index}" for index in range(size)]
    names = [names] if isinstance(names, str) else names
    if bounds is None:
        bounds = [None] * size
    for role, given in (("names", names), ("bounds", bounds), ("empty", empties)):
        if len(given) != size:
            raise ValueError(f"init has {size} statistic(s), but {role} has {len(given)}")
    if post is None and size > 1:
        raise ValueError(f"with {size} statistics, post must say how they give one value")

    def symbols(nodes: Sequence[Node]) -> Any:
        return Symbol(nodes[0]) if is_scalar else tuple(map(Symbol, nodes))

    variables = [variable(index) for index in range(size)]
    step = _step(inputs)
    updates = trace("update", update, size, step, symbols(variables))
    forwards: Sequence[Node | None] = [None] * size
    if forward is not None:
        forwards = trace("forward", forward, size, symbols(variables), step)
    elif merge is not None:
        of_one_step = trace("update", update, size, step, symbols([constant(x) for x in empties]))
        forwards = trace("merge", merge, size, symbols(variables), symbols(of_one_step))
    statistics = tuple(
        Statistic(
            variables[k], str(names[k]), inits[k], empties[k], updates[k], forwards[k], *_bound(x)
        )
        for k, x in enumerate(bounds)
    )
    value = (variables[0],) if post is None else trace("post", post, 1, symbols(variables))
    return canonicalise(Fold(statistics, value))
