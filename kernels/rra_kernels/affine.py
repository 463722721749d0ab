"""Reads a state's step as a map that composes: x -> clamp(slope * x + offset, low, high).

Sums, products and discounted extremes have this form, with resets and lambda mixing too. Many
steps then collapse into one map, which is what lets a scan work on its rows in parallel.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rra_kernels.graph import ONE, ZERO, Node, call, constant, leaves, reduce

LOWEST, HIGHEST = constant(-math.inf), constant(math.inf)
TINY = constant(1e-150)  # its square is still a normal number: subnormal arithmetic is slow


class Map(NamedTuple):
    """x -> clamp(slope * x + offset if keep else offset, low, high). No field depends on x."""

    keep: Node = ONE
    """1, or 0 after a reset. A slope of zero would not do: 0 * inf is NaN."""
    slope: Node = ONE
    offset: Node = ZERO
    low: Node = LOWEST
    high: Node = HIGHEST

    @property
    def bounded(self) -> bool:
        return (self.low, self.high) != (LOWEST, HIGHEST)


IDENTITY = Map()


def is_positive(node: Node) -> bool:
    """Whether the node is above zero for any input, as far as its constants prove."""

    def visit(node: Node, args: list[bool]) -> bool:
        if node.op == "constant":
            return bool(node.label > 0)
        return all(args[1:]) if node.op == "where" else node.op in ("mul", "div") and all(args)

    return reduce([node], visit)[0]


def _select(test: Node, yes: Map, no: Map) -> Map:
    # A reset has no use for its slope. Borrowing the other branch's keeps that one a constant.
    if yes.keep == ZERO:
        yes = yes._replace(slope=no.slope)
    elif no.keep == ZERO:
        no = no._replace(slope=yes.slope)
    return Map(*(call("where", test, *fields) for fields in zip(yes, no, strict=True)))


def _operate(op: str, inner: Map, other: Node) -> Map | None:
    """Returns the map x -> op(inner(x), other), or None if that is not a `Map`."""

    def moved(field: Node, neutral: Node) -> Node:
        return field if field == neutral else call(op, field, other)

    keep, slope, offset, low, high = inner
    if op == "maximum":
        return inner._replace(low=call(op, low, other), high=moved(high, HIGHEST))
    if op == "minimum":
        return inner._replace(high=call(op, high, other))
    low, high = moved(low, LOWEST), moved(high, HIGHEST)
    if op in ("add", "sub"):
        return Map(keep, slope, call(op, offset, other), low, high)
    if op in ("mul", "div"):
        if inner.bounded and not is_positive(other):
            return None  # a negative factor would swap the bounds
        return Map(keep, call(op, slope, other), moved(offset, ZERO), low, high)
    return None


def _add(left: Map | Node, right: Map) -> Map | None:
    if isinstance(left, Node):
        return _operate("add", right, left)
    if left.bounded or right.bounded or left.keep != right.keep:
        return None
    slope, offset = call("add", left.slope, right.slope), call("add", left.offset, right.offset)
    return Map(left.keep, slope, offset)


def read(step: Node, variable: Node) -> Map | None:
    """Returns `step` as a map of `variable`, or None if it is not one or reads another state."""
    if any(other != variable for other in leaves([step], variable.op)):
        return None

    def visit(node: Node, args: list[Map | Node | None]) -> Map | Node | None:
        if all(isinstance(arg, Node) for arg in args):
            return node
        match args:
            case [Node() as test, Map() | Node() as yes, Map() | Node() as no]:
                return _select(test, _as_map(yes), _as_map(no))
            case [Map() | Node() as left, Map() as right] if node.op in ("add", "sub"):
                signed = right if node.op == "add" else _operate("mul", right, constant(-1))
                return signed and _add(left, signed)
            case [Map() as inner, Node() as other]:
                return _operate(node.op, inner, other)
            case [Node() as other, Map() as inner] if node.op != "div":
                return _operate(node.op, inner, other)
        return None

    known: dict[Node, Map | Node | None] = {variable: IDENTITY}
    (result,) = reduce([step], visit, known)
    if result is None:
        return None
    result = _as_map(result)
    return None if result.bounded and not is_positive(result.slope) else result


def _as_map(value: Map | Node) -> Map:
    return value if isinstance(value, Map) else Map(keep=ZERO, offset=value)


def _line(outer: Map, x: Node) -> Node:
    moved = call("add", call("mul", outer.slope, x), outer.offset)
    if outer.keep.op == "constant":
        return moved if outer.keep == ONE else outer.offset
    return call("where", call("ne", outer.keep, ZERO), moved, outer.offset)


def evaluate(outer: Map, x: Node) -> Node:
    """Returns the map applied to `x`."""
    return call("minimum", call("maximum", _line(outer, x), outer.low), outer.high)


def compose(inner: Map, outer: Map, *, positive: bool) -> Map:
    """Returns x -> outer(inner(x)). A `positive` slope is kept above 0, since 0 * inf is NaN."""
    slope = call("mul", inner.slope, outer.slope)
    if positive and slope != ONE:
        slope = call("maximum", slope, TINY)
    return Map(
        call("mul", inner.keep, outer.keep),
        slope,
        ZERO if inner.offset == outer.offset == ZERO else _line(outer, inner.offset),
        LOWEST if inner.low == outer.low == LOWEST else evaluate(outer, inner.low),
        HIGHEST if inner.high == outer.high == HIGHEST else evaluate(outer, inner.high),
    )


class Composition:
    """The maps of a whole state, as one tuple of the fields that differ from the identity's."""

    def __init__(self, maps: Sequence[Map]) -> None:
        self._positive = [is_positive(each.slope) for each in maps]
        found: dict[tuple[object, ...], int] = {}
        self._slots: list[dict[str, int]] = []
        row: list[Node] = []
        identity: list[Node] = []
        for each in maps:
            slots = {}
            for name, field, neutral in zip(Map._fields, each, IDENTITY, strict=True):
                # Resets and slopes compose on their own, so statistics can share them.
                key = (name, field if name in ("keep", "slope") else each)
                if field != neutral:
                    if key not in found:
                        found[key] = len(row)
                        row.append(field)
                        identity.append(neutral)
                    slots[name] = found[key]
            self._slots.append(slots)
        self.row: tuple[Node, ...] = tuple(row)
        """The fields of one row's step."""
        self.identity: tuple[Node, ...] = tuple(identity)
        self.keeps = tuple(slots.get("keep") for slots in self._slots)
        """For each map, the index of its field `keep`, or None if it never resets."""

    def _unpack(self, fields: Sequence[Node]) -> list[Map]:
        return [Map(**{name: fields[i] for name, i in slots.items()}) for slots in self._slots]

    def combine(self, earlier: Sequence[Node], later: Sequence[Node]) -> tuple[Node, ...]:
        """Returns the fields of two runs of rows, taken one after the other."""
        combined = list(self.identity)
        pairs = zip(self._unpack(earlier), self._unpack(later), strict=True)
        for (inner, outer), slots, positive in zip(pairs, self._slots, self._positive, strict=True):
            both = compose(inner, outer, positive=positive)
            for name, slot in slots.items():
                combined[slot] = getattr(both, name)
        return tuple(combined)

    def advance(self, state: Sequence[Node], fields: Sequence[Node]) -> tuple[Node, ...]:
        """Returns the state after the rows that `fields` stands for."""
        return tuple(map(evaluate, self._unpack(fields), state))
