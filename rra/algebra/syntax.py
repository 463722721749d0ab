"""Evaluates arithmetic from text. Python's grammar gives the tree; nothing in it is executed."""

import ast
import difflib
import inspect
import math
import operator
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar

from rra.algebra.text import MAX_CHARACTERS

MAX_NESTING = 100
_TOO_DEEP = f"it nests more than {MAX_NESTING} operations deep"


@contextmanager
def parsed(text: str, what: str) -> Iterator[ast.expr]:
    """Yields the text's syntax tree. An error in reading it becomes a ValueError that quotes it."""
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"an {what} may be {MAX_CHARACTERS} characters long, not {len(text)}")
    try:
        yield ast.parse(re.sub(r"\s", " ", text).strip(), mode="eval").body
        return
    except SyntaxError as error:
        cause = error.msg
    except (RecursionError, MemoryError):
        cause = _TOO_DEEP
    except (ValueError, TypeError, ArithmeticError) as error:
        cause = "a number is too large" if isinstance(error, OverflowError) else str(error)
    shown = text if len(text) <= 80 else text[:77] + "..."
    raise ValueError(f"cannot read the {what} {shown!r}: {cause}") from None


def unknown_name(name: str, known: Iterable[str]) -> ValueError:
    known = sorted(known)
    close = difflib.get_close_matches(name.lower(), known, n=1)
    advice = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known)}"
    return ValueError(f"unknown name {name!r}; {advice}")


class Reader(ABC):
    """Evaluates numbers, operators and calls of known functions. A subclass adds its own syntax."""

    operators: ClassVar[Mapping[type, Callable[..., Any]]] = {
        ast.Add: operator.add,
        ast.Sub: operator.sub,
        ast.Mult: operator.mul,
        ast.Div: operator.truediv,
        ast.Pow: operator.pow,
        ast.USub: operator.neg,
        ast.UAdd: lambda x: x,
    }
    functions: ClassVar[Mapping[str, Callable[..., Any]]]

    def read(self, tree: ast.expr, depth: int = 0) -> Any:
        """Returns the value of a tree that lies `depth` operations below the root."""
        if depth > MAX_NESTING:
            raise ValueError(_TOO_DEEP)
        depth += 1
        match tree:
            case ast.Constant(value=int() | float() as value) if not isinstance(value, bool):
                return value
            case ast.Name(id="inf" | "nan" as name):
                return math.inf if name == "inf" else math.nan
            case ast.UnaryOp(op=sign, operand=only) if type(sign) in self.operators:
                return self.operators[type(sign)](self.read(only, depth))
            case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]) if (
                type(sign) in self.operators
            ):
                operands = (self.operand(self.read(each, depth)) for each in (left, right))
                return self.operators[type(sign)](*operands)
            case ast.BinOp(op=ast.BitXor()):
                raise ValueError("write a power with **, not ^")
            case ast.Call(func=ast.Name(id=name), args=args, keywords=keywords):
                return self.call(name, args, {str(x.arg): x.value for x in keywords}, depth)
        return self.other(tree, depth)

    def call(
        self, name: str, args: list[ast.expr], options: dict[str, ast.expr], depth: int
    ) -> Any:
        """Returns the result of the named function on the values of these trees."""
        if name not in self.functions:
            raise unknown_name(name, self.functions)
        signature = inspect.signature(self.functions[name])
        try:
            signature.bind(*args, **options)
        except TypeError as error:
            raise ValueError(f"{name}({', '.join(signature.parameters)}): {error}") from None
        return self.functions[name](
            *(self.argument(name, tree, depth) for tree in args),
            **{key: self.argument(name, tree, depth) for key, tree in options.items()},
        )

    @abstractmethod
    def operand(self, value: Any) -> Any:
        """Returns the value as a binary operator takes it."""

    @abstractmethod
    def argument(self, function: str, tree: ast.expr, depth: int) -> Any:
        """Returns the value of an argument of the named function."""

    @abstractmethod
    def other(self, tree: ast.expr, depth: int) -> Any:
        """Returns the value of any other syntax, or raises a ValueError saying what is allowed."""
