"""Rewrites a graph in the few operations that every back end has."""

import math
from collections.abc import Callable, Iterable

from rra_kernels.graph import Node, rebuild, reduce
from rra_kernels.symbols import Symbol, apply


def _where(test: Symbol, yes: Symbol | float, no: Symbol | float) -> Symbol:
    return apply("where", test, yes, no)


def _log1p(x: Symbol) -> Symbol:
    # Kahan's form: the quotient undoes the rounding of 1 + x.
    rounded = 1 + x
    return _where((rounded == 1) | (x == math.inf), x, rounded.log() * (x / (rounded - 1)))


def _expm1(x: Symbol) -> Symbol:
    rounded = x.exp()
    near_zero = _where(rounded == 1, x, (rounded - 1) * x / rounded.log())
    return _where(abs(x) < 1, near_zero, rounded - 1)


def _tanh(x: Symbol) -> Symbol:
    shrunk = _expm1(-2 * abs(x))
    return _where(x < 0, shrunk, -shrunk) / (shrunk + 2)


def _logaddexp(x: Symbol, y: Symbol) -> Symbol:
    gap = _where(x == y, 0, abs(x - y))  # equal infinities are no distance apart
    return apply("maximum", x, y) + _log1p((-gap).exp())


def _pow(base: Symbol, exponent: Symbol) -> Symbol:
    size = _where(exponent == 0, 1, (exponent * abs(base).log()).exp())
    sign = _where(exponent.floor() == exponent, 1 - 2 * (exponent - 2 * (exponent / 2).floor()), 0)
    return _where(base < 0, _where(sign == 0, math.nan, sign * size), size)


EXPANSIONS: dict[str, Callable[..., Symbol]] = {
    "log1p": _log1p,
    "expm1": _expm1,
    "tanh": _tanh,
    "logaddexp": _logaddexp,
    "pow": _pow,
}


def lower(roots: Iterable[Node]) -> tuple[Node, ...]:
    def expand(node: Node, args: list[Node]) -> Node:
        expansion = EXPANSIONS.get(node.op)
        return expansion(*map(Symbol, args)).node if expansion else rebuild(node, args)

    return reduce(roots, expand)
