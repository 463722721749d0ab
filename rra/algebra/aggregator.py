"""The public face of an objective."""

import math
import operator
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from numpy.typing import ArrayLike

from rra.algebra import text
from rra.algebra.definition import Bound, Numbers, define, trace
from rra.algebra.fold import REWARD, Fold, identified, share
from rra_kernels.cpu.backend import Cpu
from rra_kernels.graph import Node, leaf, leaves, ordered, substitute
from rra_kernels.launch import Layout
from rra_kernels.planning import Plan
from rra_kernels.scan import Scan, states
from rra_kernels.source import ATOM, Text, bracket
from rra_kernels.symbols import Symbol, apply

_MOST_UNCOMPILED_REWARDS = 2000  # up to here, compiling would take far longer than it saves

BY_HANDLE: WeakValueDictionary[str, "Aggregator"] = WeakValueDictionary()


def _divide(top: Any, bottom: Any) -> Any:
    if isinstance(bottom, Symbol):
        return apply("where", bottom == 0, 0, top / bottom)
    if bottom == 0:
        raise ZeroDivisionError("an objective cannot be divided by the number 0")
    return top / bottom


def _operator(op: str, swapped: bool = False) -> Callable[..., "Aggregator"]:
    function = _divide if op == "div" else getattr(operator, op)

    def method(*operands: Any) -> Any:
        if not all(isinstance(each, Aggregator | Real) for each in operands):
            return NotImplemented
        return combine(op, function, operands[::-1] if swapped else operands)

    return method


class Aggregator:
    """An objective: `post(update(r0, update(r1, ... update(rn, init))))`.

    The functions are traced once, so they must use torch operations, and `torch.where` for `if`.

    Args:
        init: The statistic after the last reward: a number, or a tuple of K numbers.
        update: `(reward, statistic of the later rewards) -> statistic`.
        post: `statistic -> value`. Optional where K = 1.
        names: One for each statistic.
        bounds: A `(low, high)` for each statistic, None where open. A critic is held to them.
        forward: `(statistic of the earlier rewards, reward) -> statistic`. The `episode` method
            needs this or `merge`, unless the order is of no account or the update is a discount.
        merge: `(statistic of the earlier rewards, statistic of the later ones) -> statistic`.
        empty: The statistic of no rewards, where `init` holds a terminal value besides.
        name: What `str` gives.

    Arithmetic with numbers and other aggregators gives an aggregator, in which equal statistics
    are kept once. Dividing by an aggregator gives 0 where that one is 0.
    """

    __array_ufunc__ = None  # so that a NumPy scalar on the left leaves the operation to us

    def __init__(
        self,
        init: Numbers,
        update: Callable[[Any, Any], Any],
        post: Callable[[Any], Any] | None = None,
        *,
        names: Sequence[str] | None = None,
        bounds: Sequence[Bound | None] | None = None,
        forward: Callable[[Any, Any], Any] | None = None,
        merge: Callable[[Any, Any], Any] | None = None,
        empty: Numbers | None = None,
        name: str | None = None,
    ) -> None:
        fold = define(init, update, post, names, bounds, forward, merge, empty)
        self._become(fold, (name or f"<aggregator of {', '.join(fold.names)}>", ATOM))

    def _become(self, fold: Fold, written: Text) -> None:
        self.fold, self.text, self._hash = fold, written, hash(fold)
        self.handle = fold.digest
        """Stands for the aggregator where only text can go: in a compiled torch graph."""
        self._keeps_handle_alive = BY_HANDLE.setdefault(self.handle, self)

    @staticmethod
    def of_fold(fold: Fold, written: Text) -> "Aggregator":
        aggregator = object.__new__(Aggregator)
        aggregator._become(fold, written)
        return aggregator

    @property
    def size(self) -> int:
        """K, the number of statistics."""
        return len(self.fold.statistics)

    @property
    def names(self) -> tuple[str, ...]:
        """The statistics, in the order of their first appearance from the left."""
        return self.fold.names

    @property
    def init(self) -> tuple[float, ...]:
        return tuple(each.init for each in self.fold.statistics)

    @property
    def bounds(self) -> tuple[tuple[float, float], ...]:
        return tuple((each.low, each.high) for each in self.fold.statistics)

    @property
    def is_pooled(self) -> bool:
        """Whether any term takes the statistics of all episodes together."""
        return bool(leaves(self.fold.post, "pooled"))

    def update(self, reward: Any, statistics: Sequence[Any]) -> tuple[Any, ...]:
        """One step on K numbers, arrays or tensors. Gradients pass through."""
        return self.fold.update_function(reward, *self._checked(statistics))

    def post(self, statistics: Sequence[Any]) -> Any:
        """The value of K numbers, arrays or tensors; a tuple for a stack. Differentiable."""
        values = self.fold.post_function(*self._checked(statistics))
        return values if len(values) > 1 else values[0]

    def _checked(self, statistics: Sequence[Any]) -> Sequence[Any]:
        if len(statistics) != self.size:
            raise ValueError(f"{self} has the statistics {self.names}, but got {len(statistics)}")
        return statistics

    def __call__(self, rewards: ArrayLike) -> Any:
        """The value on one finished episode: a float, or a tuple of them for a stack."""
        if isinstance(rewards, torch.Tensor):
            rewards = rewards.detach().cpu().double().numpy()
        episode = np.array(rewards, np.float64, order="C")
        if episode.ndim != 1:
            raise ValueError(
                f"rewards must be one episode, of shape [T], not {list(episode.shape)}: "
                "rra.returns takes a batch"
            )
        if len(episode) <= _MOST_UNCOMPILED_REWARDS:
            values = self.fold.post_function(*self.fold.run(episode[::-1], self.init))
        else:
            step = self.fold.stepped(states(self.size))
            scan = Scan(self.init, step, (self.fold.value(step),), reverse=True)
            layouts = {"rewards": Layout.contiguous("float64", 1, 1)}
            suffixes = np.empty((len(episode), len(self.fold.post)))
            Plan(scan, layouts, (len(episode), 1), "float64", Cpu(1)).run([episode, suffixes])
            values = tuple(suffixes[0])
        return tuple(map(float, values)) if len(values) > 1 else float(values[0])

    def map_rewards(self, function: Callable[[Any], Any]) -> "Aggregator":
        """This objective on `function(reward)`."""
        (mapped,) = trace("the function of the rewards", function, 1, Symbol(REWARD))
        statistics = tuple(each.substitute({REWARD: mapped}) for each in self.fold.statistics)
        written = f"map_rewards(lambda r: {text.of_graph(mapped, {REWARD: 'r'})})"
        return self._method(identified(Fold(statistics, self.fold.post)), written)

    def map_value(self, function: Callable[[Any], Any]) -> "Aggregator":
        """`function` of this objective's value."""
        value = leaf("value")
        (mapped,) = trace("the function of the value", function, 1, Symbol(value))
        fold = Fold(self.fold.statistics, substitute([mapped], {value: self.single_value()}))
        return self._method(fold, f"map_value(lambda x: {text.of_graph(mapped, {value: 'x'})})")

    def _method(self, fold: Fold, call: str) -> "Aggregator":
        return Aggregator.of_fold(fold, (f"{bracket(self.text, ATOM)}.{call}", ATOM))

    def single_value(self) -> Node:
        """The graph of post, for uses in which a stack makes no sense."""
        if len(self.fold.post) > 1:
            raise TypeError(f"{self} has {len(self.fold.post)} values, where one is needed")
        return self.fold.post[0]

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", swapped=True)
    __neg__, __abs__ = _operator("neg"), _operator("abs")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Aggregator) and self.fold == other.fold

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return self.text[0]

    def __reduce__(self) -> tuple[Any, ...]:
        # Arguments before their users, so that copying a deep graph recurses one level only.
        roots = [*self.fold.post, *(x for each in self.fold.statistics for x in each.graphs)]
        return _revive, (ordered(roots), Fold(self.fold.statistics, self.fold.post), self.text)


def _revive(_: list[Node], fold: Fold, written: Text) -> Aggregator:
    return Aggregator.of_fold(fold, written)


def combine(op: str, function: Callable[..., Any], operands: Sequence[Any]) -> Aggregator:
    """The objective whose value is `function` of the operands', written as the operation `op`."""
    values: list[Any] = []
    texts, groups = [], []
    for each in operands:
        if isinstance(each, Aggregator):
            values.append(Symbol(each.single_value()))
            texts.append(each.text)
            groups.append(each.fold.statistics)
        elif isinstance(each, Real) and math.isfinite(each):
            values.append(float(each))
            texts.append(text.of_number(float(each)))
        else:
            raise ValueError(f"objectives combine with objectives and finite numbers, not {each!r}")
    if not groups:
        raise ValueError(f"{op} needs at least one objective")
    result = function(*values)
    post = tuple(each.node for each in (result if isinstance(result, tuple) else [result]))
    return Aggregator.of_fold(Fold(share(*groups), post), text.of_operation(op, texts))
