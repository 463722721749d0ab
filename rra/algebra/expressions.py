"""Reads expressions of numbers as graphs: the text given to `.of`, and the body of a lambda."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, ClassVar, NamedTuple

from rra.algebra.quantities import names_in, quantity
from rra.algebra.syntax import Reader, parsed, unknown_name
from rra_kernels.graph import Node
from rra_kernels.symbols import FUNCTIONS, Symbol, number


class _SymbolReader(Reader):
    """Traces arithmetic, comparisons, logic and the elementwise functions."""

    operators: ClassVar[Mapping[type, Callable[..., Any]]] = {
        **Reader.operators,
        ast.Lt: operator.lt,
        ast.LtE: operator.le,
        ast.Gt: operator.gt,
        ast.GtE: operator.ge,
        ast.Eq: operator.eq,
        ast.NotEq: operator.ne,
        ast.And: operator.and_,
        ast.BitAnd: operator.and_,
        ast.Or: operator.or_,
        ast.BitOr: operator.or_,
        ast.Not: FUNCTIONS["logical_not"],
        ast.Invert: FUNCTIONS["logical_not"],
    }
    functions = FUNCTIONS | {
        "max": FUNCTIONS["maximum"],
        "min": FUNCTIONS["minimum"],
        "clip": FUNCTIONS["clamp"],
    }

    def operand(self, value: Any) -> Symbol:
        return value if isinstance(value, Symbol) else Symbol(number(value))

    def argument(self, function: str, tree: ast.expr, depth: int) -> Symbol:
        return self.operand(self.read(tree, depth))

    def other(self, tree: ast.expr, depth: int) -> Any:
        match tree:
            case ast.BoolOp(op=sign, values=values):
                operands = (self.operand(self.read(each, depth)) for each in values)
                return reduce(self.operators[type(sign)], operands)
            case ast.Compare(ops=[_, _, *_]):
                raise ValueError("write each comparison on its own, as in 0 < x and x < 1")
        raise ValueError(
            "an expression holds only names, numbers, + - * / **, comparisons, and, or, not, and "
            "functions such as abs(x) or floor(x)"
        )


class LambdaReader(_SymbolReader):
    """Reads the body of a lambda, in which the one name is its parameter."""

    def __init__(self, parameter: str, value: Symbol) -> None:
        self._parameter, self._value = parameter, value

    def other(self, tree: ast.expr, depth: int) -> Any:
        if not isinstance(tree, ast.Name):
            return super().other(tree, depth)
        if tree.id != self._parameter:
            raise unknown_name(tree.id, [self._parameter])
        return self._value


class _QuantityReader(_SymbolReader):
    """Reads an expression in which each name, bare or quoted, is a quantity."""

    def other(self, tree: ast.expr, depth: int) -> Any:
        match tree:
            case ast.Name(id=key) | ast.Constant(value=str(key)):
                return Symbol(quantity(key))
            case ast.Subscript(
                value=ast.Name(id=key) | ast.Constant(value=str(key)),
                slice=ast.Constant(value=int(index)),
            ) if not isinstance(index, bool):
                return Symbol(quantity(f"{key}[{index}]"))
            case ast.Subscript():
                raise ValueError("a name takes one index, a whole number from 0, as in reward[1]")
        return super().other(tree, depth)


class Expression(NamedTuple):
    """A function of a step's quantities."""

    node: Node
    text: str
    """The expression as an argument in an objective's text."""


def expression(text: str) -> Expression:
    """Returns the expression of quantities that is written in `text`, such as "abs(speed) > 2"."""
    if not isinstance(text, str):
        raise TypeError(
            f'a quantity is named by text, such as "cost" or "abs(observation[2])", not {text!r}'
        )
    try:
        with parsed(text, "expression") as tree:
            node = number(_QuantityReader().read(tree))
            if not names_in([node]):
                raise ValueError("it names no quantity, such as reward or a key of info")
            normalised = ast.unparse(tree)
    except ValueError as error:
        if re.fullmatch(r"[\w ./:-]{1,80}", text):
            raise ValueError(f"{error}. If it is one key, quote it: {repr(text)!r}") from None
        raise
    # The parser takes an argument's outer quotes as optional, so a lone quoted key needs two pairs.
    return Expression(node, repr(normalised) if isinstance(tree, ast.Constant) else normalised)
