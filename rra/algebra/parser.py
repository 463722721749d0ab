"""Reads an objective from text. Python's grammar gives the tree; nothing in it is ever executed."""

import ast
import difflib
import inspect
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from rra.algebra import combinators
from rra.algebra.aggregator import Aggregator
from rra.algebra.builtins import BUILTINS
from rra.algebra.text import MAX_CHARACTERS
from rra_kernels.symbols import FUNCTIONS, Symbol, number

MAX_NESTING = 100

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: lambda x: x,
}
_CONDITIONS: dict[type, Callable[..., Any]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.Invert: operator.invert,
}
_OBJECTIVES: dict[str, Callable[..., Any]] = {
    **BUILTINS,
    **{name: getattr(combinators, name) for name in ("maximum", "minimum", "pooled", "stack")},
    "abs": abs,
}
_METHODS = ("map_rewards", "map_value")


def _unknown(name: str, known: Iterable[str]) -> ValueError:
    known = sorted(known)
    close = difflib.get_close_matches(name.lower(), known, n=1)
    advice = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known)}"
    return ValueError(f"unknown name {name!r}; {advice}")


def _read(tree: ast.expr, depth: int, bound: Mapping[str, Symbol]) -> Any:
    """Returns the value of a syntax tree. Inside a lambda, `bound` holds its argument."""
    if depth > MAX_NESTING:
        raise ValueError(f"it nests more than {MAX_NESTING} operations deep")
    operators = _OPERATORS | _CONDITIONS if bound else _OPERATORS
    functions = FUNCTIONS if bound else _OBJECTIVES

    def read(child: ast.expr) -> Any:
        return _read(child, depth + 1, bound)

    def operand(child: ast.expr) -> Any:
        value = read(child)
        if bound and not isinstance(value, Symbol):
            return Symbol(number(value))
        return float(value) if isinstance(value, int) else value  # floats overflow; ints just grow

    match tree:
        case ast.Constant(value=int() | float() as value) if not isinstance(value, bool):
            return value
        case ast.Name(id=name) if name in bound:
            return bound[name]
        case ast.Name(id="inf" | "nan" as name):
            return math.inf if name == "inf" else math.nan
        case ast.Name(id=name) if name in functions:
            raise ValueError(f"{name} needs its brackets, as in {name}(...)")
        case ast.Name(id=name) | ast.Call(func=ast.Name(id=name)) if name not in functions:
            raise _unknown(name, [*functions, *bound])
        case ast.UnaryOp(op=sign, operand=only) if type(sign) in operators:
            return operators[type(sign)](read(only))
        case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]) if (
            type(sign) in operators
        ):
            return operators[type(sign)](operand(left), operand(right))
        case ast.Call(func=ast.Name(id=name), args=args, keywords=keywords):
            given = [operand(arg) if bound else read(arg) for arg in args]
            options = {str(each.arg): read(each.value) for each in keywords}
            signature = inspect.signature(functions[name])
            try:
                signature.bind(*given, **options)
            except TypeError as error:
                raise ValueError(f"{name}({', '.join(signature.parameters)}): {error}") from None
            return functions[name](*given, **options)
        case ast.Call(
            func=ast.Attribute(value=target, attr=method),
            args=[ast.Lambda(args=ast.arguments(args=[argument]), body=body)],
            keywords=[],
        ) if method in _METHODS and isinstance(objective := read(target), Aggregator):
            return getattr(objective, method)(lambda x: _read(body, depth + 1, {argument.arg: x}))
        case ast.BinOp(op=ast.BitXor()):
            raise ValueError("write a power with **, not ^")
    raise ValueError(
        "an objective holds only numbers, arithmetic, objectives such as max(), and "
        ".map_rewards(lambda r: ...) or .map_value(lambda x: ...)"
    )


def parse(text: str) -> Aggregator:
    """Returns the objective written in `text`, such as "dsum(0.99) - 0.5*variance()"."""
    if not isinstance(text, str):
        raise TypeError(f"parse takes text, not {type(text).__name__}")
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"an objective may be {MAX_CHARACTERS} characters long, not {len(text)}")
    try:
        objective = _read(ast.parse(" ".join(text.split()), mode="eval").body, 0, {})
    except SyntaxError as error:
        cause = error.msg
    except (RecursionError, MemoryError):
        cause = f"it nests more than {MAX_NESTING} operations deep"
    except (ValueError, TypeError, ArithmeticError) as error:
        cause = "a number is too large" if isinstance(error, OverflowError) else str(error)
    else:
        if isinstance(objective, Aggregator):
            return objective
        cause = "it is a number, with no objective such as total() in it"
    shown = text if len(text) <= 80 else text[:77] + "..."
    raise ValueError(f"cannot read the objective {shown!r}: {cause}")


def as_objective(objective: Aggregator | str) -> Aggregator:
    """Returns an aggregator unchanged, and parses a text."""
    if isinstance(objective, str):
        return parse(objective)
    if not isinstance(objective, Aggregator):
        advice = ": call it first, as in agg.max()" if callable(objective) else ""
        raise TypeError(
            f"an objective is an Aggregator or its text, not a {type(objective).__name__}{advice}"
        )
    return objective


def is_readable(objective: Aggregator) -> bool:
    """Returns whether `parse(str(objective))` restores it. For a user's own fold it does not."""
    try:
        return parse(str(objective)) == objective
    except ValueError:
        return False
