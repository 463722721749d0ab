"""Reads an objective from text, which is parsed and never executed."""

import ast
from collections.abc import Callable, Mapping
from inspect import get_annotations, unwrap
from typing import Any, ClassVar

from rra.algebra import combinators
from rra.algebra.aggregator import Aggregator
from rra.algebra.builtins import BUILTINS
from rra.algebra.definition import MAX_OPERATIONS
from rra.algebra.expressions import LambdaReader
from rra.algebra.syntax import Reader, parsed, unknown_name
from rra_kernels.graph import ordered

_COMBINATORS = ("floor", "maximum", "minimum", "pooled", "stack")


def _expression_text(tree: ast.expr) -> str:
    """Returns the text of an expression of quantities, whose quotes are optional."""
    if isinstance(tree, ast.Constant) and isinstance(tree.value, str):
        return tree.value
    return ast.unparse(tree)


class _ObjectiveReader(Reader):
    functions: ClassVar[Mapping[str, Callable[..., Any]]] = {
        **BUILTINS,
        **{name: getattr(combinators, name) for name in _COMBINATORS},
        "abs": abs,
    }

    def __init__(self) -> None:
        self._rewritten = 0

    def _count_rewrite(self, objective: Aggregator) -> None:
        """Counts the operations that replacing the reward walks, so that parsing stays quick."""
        self._rewritten += len(ordered(objective.fold.graphs))
        if self._rewritten > MAX_OPERATIONS:
            raise ValueError(
                f"its .of and .map_rewards rewrite more than {MAX_OPERATIONS} operations in all"
            )

    def operand(self, value: Any) -> Any:
        return float(value) if isinstance(value, int) else value  # floats overflow; ints just grow

    def call(
        self, name: str, args: list[ast.expr], options: dict[str, ast.expr], depth: int
    ) -> Any:
        if name in ("max", "min") and args:
            raise ValueError(
                f"{name}() takes no arguments: write {name}().of(x) for a quantity, or "
                f"{name}imum(a, b) for two objectives"
            )
        return super().call(name, args, options, depth)

    def argument(self, function: str, tree: ast.expr, depth: int) -> Any:
        takes_text = str in get_annotations(unwrap(self.functions[function])).values()
        return _expression_text(tree) if takes_text else self.read(tree, depth)

    def other(self, tree: ast.expr, depth: int) -> Any:
        match tree:
            case ast.Name(id=name) if name in self.functions:
                raise ValueError(f"{name} needs its brackets, as in {name}(...)")
            case ast.Name(id=name):
                unknown = unknown_name(name, self.functions)
                raise ValueError(f"{unknown} (for a quantity, write total().of({name}))")
            case ast.Call(
                func=ast.Attribute(value=target, attr=method), args=[argument], keywords=[]
            ) if isinstance(objective := self.read(target, depth), Aggregator):
                if method in ("of", "map_rewards"):
                    self._count_rewrite(objective)
                match method, argument:
                    case "of", _:
                        return objective.of(_expression_text(argument))
                    case "map_rewards" | "map_value", ast.Lambda(ast.arguments(args=[x]), body):
                        return getattr(objective, method)(
                            lambda value: LambdaReader(x.arg, value).read(body, depth)
                        )
        raise ValueError(
            "an objective holds only numbers, arithmetic, objectives such as max(), and .of(...), "
            ".map_rewards(lambda r: ...) or .map_value(lambda x: ...)"
        )


def parse(text: str) -> Aggregator:
    """Returns the objective written in `text`, such as "dsum(0.99) - 0.5*max().of(speed)"."""
    if not isinstance(text, str):
        raise TypeError(f"parse takes text, not {type(text).__name__}")
    with parsed(text, "objective") as tree:
        objective = _ObjectiveReader().read(tree)
        if not isinstance(objective, Aggregator):
            raise ValueError("it is a number, with no objective such as total() in it")
        return objective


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
