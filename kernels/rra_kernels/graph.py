"""Immutable expression graphs, in which equal subexpressions are one node."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from hashlib import blake2b
from typing import Any

_COMMUTATIVE = frozenset({"add", "mul", "maximum", "minimum", "logaddexp", "eq", "ne", "and", "or"})
_CONDITIONS = frozenset({"lt", "le", "eq", "ne", "and", "or", "not", "flag", "first"})


class Node:
    """An operation on `args`, or a leaf that `label` identifies. Compared by content."""

    __slots__ = ("args", "digest", "label", "op")

    def __init__(self, op: str, args: tuple["Node", ...] = (), label: Any = None) -> None:
        self.op, self.args, self.label = op, args, label
        digests = [arg.digest for arg in args]
        if op in _COMMUTATIVE:
            digests.sort()
        content = f"{op}:{label!r}:".encode() + b"".join(digests)
        self.digest: bytes = blake2b(content, digest_size=16).digest()

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and self.digest == other.digest

    def __repr__(self) -> str:
        return f"Node({self.op}, {self.label!r})"

    @property
    def is_condition(self) -> bool:
        """Whether the node is true or false, rather than a number."""
        return self.op in _CONDITIONS


def leaf(op: str, label: Hashable = None) -> Node:
    """Returns a node without arguments, such as an input."""
    return Node(op, (), label)


def constant(value: float) -> Node:
    return leaf("constant", float(value))


ZERO, ONE = constant(0), constant(1)


def call(op: str, *args: Node) -> Node:
    """Returns a node for `op`, simplified only in ways that hold for NaN and infinity too."""
    if op in ("add", "mul") and all(arg.op == "constant" for arg in args):
        left, right = (arg.label for arg in args)
        return constant(left + right if op == "add" else left * right)
    neutral = _NEUTRAL.get(op)
    if neutral is not None:
        if args[1] == neutral:
            return args[0]
        if args[0] == neutral and op in _COMMUTATIVE:
            return args[1]
    if op == "where" and args[1] == args[2]:
        return args[1]
    return Node(op, args)


_NEUTRAL = {
    "add": ZERO,
    "sub": ZERO,
    "mul": ONE,
    "div": ONE,
    "maximum": constant(float("-inf")),
    "minimum": constant(float("inf")),
}


def ordered(roots: Iterable[Node], stop: Callable[[Node], bool] | None = None) -> list[Node]:
    """Returns the nodes in topological order, treating any for which `stop` holds as leaves."""
    done: dict[Node, None] = {}
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        node, expanded = pending.pop()
        if node in done:
            continue
        if expanded or not node.args or (stop and stop(node)):
            done[node] = None
        else:
            pending.append((node, True))
            pending.extend((arg, False) for arg in reversed(node.args))
    return list(done)


def leaves(roots: Iterable[Node], op: str) -> list[Node]:
    """Returns the nodes under `roots` whose operation is `op`."""
    return [node for node in ordered(roots) if node.op == op]


def reduce[Result](
    roots: Iterable[Node],
    visit: Callable[[Node, list[Result]], Result],
    known: Mapping[Node, Result] | None = None,
) -> tuple[Result, ...]:
    """Folds the graphs bottom-up by `visit(node, its arguments' results)`, for each root's result.

    A node that is in `known` has that result, and its arguments are not visited.
    """
    roots = list(roots)
    results = dict(known or {})
    for node in ordered(roots, results.__contains__):
        if node not in results:
            results[node] = visit(node, [results[arg] for arg in node.args])
    return tuple(results[root] for root in roots)


def rebuild(node: Node, args: list[Node]) -> Node:
    """Returns the node's operation on other arguments, or a leaf as it is."""
    return call(node.op, *args) if args else node


def substitute(roots: Iterable[Node], replacements: Mapping[Node, Node]) -> tuple[Node, ...]:
    """Returns the graphs with each key of `replacements` replaced by its value."""
    return reduce(roots, rebuild, replacements)
