"""Prints objectives and graphs as the text that the parser reads."""

import math
from collections.abc import Mapping, Sequence

from rra_kernels.graph import Node, reduce
from rra_kernels.source import ATOM, Text, bracket, spell

MAX_CHARACTERS = 10_000
_NEGATIVE, _POWER = 7, 8


def of_number(value: float) -> Text:
    is_integer = math.isfinite(value) and value == int(value) and abs(value) < 1e15
    return str(int(value)) if is_integer else repr(float(value)), _NEGATIVE if value < 0 else ATOM


def of_call(name: str, *numbers: float, **options: float) -> str:
    named = [f"{key}={of_number(value)[0]}" for key, value in options.items()]
    return f"{name}({', '.join([*(of_number(x)[0] for x in numbers), *named])})"


def of_operation(op: str, args: Sequence[Text]) -> Text:
    if sum(len(text) for text, _ in args) > MAX_CHARACTERS:
        # Shared parts are written out each time, so the text can be far larger than the graph.
        return "<a long expression>", ATOM
    if op == "pow":
        return f"{bracket(args[0], ATOM)}**{bracket(args[1], _NEGATIVE)}", _POWER
    text, precedence = spell(op, args)
    return text.replace(" * ", "*"), precedence


def of_graph(root: Node, names: Mapping[Node, str]) -> str:
    """Returns a graph as an expression, in which each leaf has the name given for it."""

    def visit(node: Node, args: list[Text]) -> Text:
        return of_number(node.label) if node.op == "constant" else of_operation(node.op, args)

    return reduce([root], visit, {node: (name, ATOM) for node, name in names.items()})[0][0]
