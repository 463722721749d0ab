"""Objectives and graphs as the text that the parser reads."""

import math
from collections.abc import Mapping, Sequence

from rra_kernels.graph import Node, reduce
from rra_kernels.source import ATOM, Text, bracket, spell

MOST_CHARACTERS = 10_000
_NEGATIVE, _POWER = 7, 8


def of_number(value: float) -> Text:
    whole = math.isfinite(value) and value == int(value) and abs(value) < 1e15
    return str(int(value)) if whole else repr(float(value)), _NEGATIVE if value < 0 else ATOM


def of_call(name: str, *numbers: float, **options: float) -> str:
    named = [f"{key}={of_number(value)[0]}" for key, value in options.items()]
    return f"{name}({', '.join([*(of_number(x)[0] for x in numbers), *named])})"


def of_operation(op: str, args: Sequence[Text]) -> Text:
    if sum(len(text) for text, _ in args) > MOST_CHARACTERS:
        # Shared parts are written out each time, so the text can be far larger than the graph.
        return "<a long expression>", ATOM
    if op == "pow":
        return f"{bracket(args[0], ATOM)}**{bracket(args[1], _NEGATIVE)}", _POWER
    text, binding = spell(op, args)
    return text.replace(" * ", "*"), binding


def of_graph(root: Node, names: Mapping[Node, str]) -> str:
    def visit(node: Node, args: list[Text]) -> Text:
        return of_number(node.label) if node.op == "constant" else of_operation(node.op, args)

    return reduce([root], visit, {node: (name, ATOM) for node, name in names.items()})[0][0]
