"""Prints graphs as Python."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from rra_kernels.affine import TINY
from rra_kernels.graph import Node, ordered

ATOM, _UNARY = 9, 7
OPERATORS = {
    "or": ("|", 2),
    "and": ("&", 3),
    "add": ("+", 5),
    "sub": ("-", 5),
    "mul": ("*", 6),
    "div": ("/", 6),
    **{op: (sign, 1) for op, sign in {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}.items()},
}
"""Each infix operation's sign, and how tightly it binds."""

_CLAMPS = {"maximum": "clamp_min", "minimum": "clamp_max"}

Text = tuple[str, int]
"""An expression, and how tightly its outermost operator binds."""


def _operation(node: Node) -> str:
    """Returns the operation to print. A constant bound needs no test for NaN, so it is a clamp."""
    if node.op in _CLAMPS and node.args[1].op == "constant" and not math.isnan(node.args[1].label):
        return _CLAMPS[node.op]
    return node.op


def bracket(text: Text, needed: int) -> str:
    """Returns the expression, in brackets if it binds less tightly than `needed`."""
    return text[0] if text[1] >= needed else f"({text[0]})"


def spell(op: str, args: Sequence[Text], functions: Mapping[str, str] | None = None) -> Text:
    """Returns the operation as text. `functions` has a format for any not called by its name."""
    if op in OPERATORS:
        sign, binding = OPERATORS[op]
        left = bracket(args[0], binding + (binding == 1))  # comparisons would chain
        return f"{left} {sign} {bracket(args[1], binding + 1)}", binding
    if op in ("neg", "not"):
        return ("-" if op == "neg" else "~") + bracket(args[0], _UNARY), _UNARY
    call = (functions or {}).get(op, op + "({})")
    return call.format(", ".join(text for text, _ in args)), ATOM


class Writer:
    """Collects a kernel's lines, and the numbers that it takes as arguments `c0`, `c1`, ..."""

    def __init__(
        self, literal: Callable[[str], str], functions: Mapping[str, str] | None = None
    ) -> None:
        self.lines: list[str] = []
        self.constants: list[float] = []
        self._literal, self._functions = literal, functions
        self._slots: dict[Hashable, int] = {}
        self._depth = self._temporaries = 0

    def line(self, text: str) -> None:
        self.lines.append("    " * self._depth + text)

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        """Writes `header:`, and indents the lines that are written inside the context."""
        self.line(header + ":")
        self._depth += 1
        yield
        self._depth -= 1

    def number(self, value: float, use: Hashable) -> str:
        """Returns a literal or an argument for the value.

        Each `use` has its own argument, so that the code is the same when two values coincide.
        """
        if not math.isfinite(value):
            return self._literal(f'float("{value}")')
        if value in (0, 1, TINY.label):
            return self._literal(repr(value))
        if use not in self._slots:
            self._slots[use] = len(self.constants)
            self.constants.append(value)
        return f"c{self._slots[use]}"

    def express(self, roots: Iterable[Node], names: Mapping[Node, str]) -> list[str]:
        """Returns an expression for each root, after writing lines for shared or long parts."""
        roots = list(roots)
        nodes = [node for node in ordered(roots, names.__contains__) if node not in names]
        uses = Counter([*roots, *(arg for node in nodes for arg in node.args)])
        texts = {node: (name, ATOM) for node, name in names.items()}

        def operand(node: Node, use: Hashable) -> Text:
            return (self.number(node.label, use), ATOM) if node.op == "constant" else texts[node]

        for node in nodes:
            if node.op == "constant":
                continue
            args = [operand(arg, (node, index, arg)) for index, arg in enumerate(node.args)]
            text = spell(_operation(node), args, self._functions)
            if uses[node] > 1 or len(text[0]) > 60:
                name = f"v{self._temporaries}"
                self._temporaries += 1
                self.line(f"{name} = {text[0]}")
                text = name, ATOM
            texts[node] = text
        return [operand(root, (index, root))[0] for index, root in enumerate(roots)]

    def assign(self, prefix: str, values: Iterable[str]) -> list[str]:
        """Binds `prefix0`, `prefix1`, ... to the values, and returns those names."""
        names = []
        for index, value in enumerate(values):
            names.append(f"{prefix}{index}")
            self.line(f"{names[-1]} = {value}")
        return names


def named(nodes: Iterable[Node], names: Iterable[str]) -> dict[Node, str]:
    """Pairs each node with the name of its variable."""
    return dict(zip(nodes, names, strict=True))
