"""Rewrites a graph in the few operations that every back end has."""

import math
from collections.abc import Callable, Container, Iterable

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


def tanh(x: Symbol, expm1: Callable[[Symbol], Symbol] = _expm1) -> Symbol:
    """Returns tanh(x), given an `expm1` that need only be right from -40 to 40."""
    grown = expm1(2 * x.clamp(-20, 20))  # beyond, tanh rounds to 1 or -1
    return grown / (grown + 2)


def _logaddexp(x: Symbol, y: Symbol) -> Symbol:
    gap = _where(x == y, 0, abs(x - y))  # equal infinities are no distance apart
    return apply("maximum", x, y) + _log1p((-gap).exp())


def _pow(base: Symbol, exponent: Symbol) -> Symbol:
    size = _where(exponent == 0, 1, (exponent * abs(base).log()).exp())
    sign = _where(exponent.floor() == exponent, 1 - 2 * (exponent - 2 * (exponent / 2).floor()), 0)
    return _where(base < 0, _where(sign == 0, math.nan, sign * size), size)


_EXPANSIONS: dict[str, Callable[..., Symbol]] = {
    "log1p": _log1p,
    "expm1": _expm1,
    "tanh": tanh,
    "logaddexp": _logaddexp,
    "pow": _pow,
}


def lower(roots: Iterable[Node], keep: Container[str] = ()) -> tuple[Node, ...]:
    """Returns the graphs with each composite operation expanded, except those in `keep`."""

    def expand(node: Node, args: list[Node]) -> Node:
        expansion = None if node.op in keep else _EXPANSIONS.get(node.op)
        return expansion(*map(Symbol, args)).node if expansion else rebuild(node, args)

    return reduce(roots, expand)
