"""The `Aggregator` class: an objective, with its arithmetic and its value on an episode."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from rra.algebra import text
from rra.algebra.definition import Bound, Numbers, define, trace
from rra.algebra.expressions import expression
from rra.algebra.fold import Fold, canonicalise, share
from rra.algebra.quantities import (
    MAX_QUANTITIES,
    REWARD,
    bound_to_columns,
    column_names,
    columns,
    common_length,
    label,
    vector_advice,
)
from rra_kernels.cpu.backend import Cpu
from rra_kernels.graph import Node, leaf, leaves, ordered, substitute
from rra_kernels.launch import Layout
from rra_kernels.planning import Plan
from rra_kernels.scan import Scan, states
from rra_kernels.source import ATOM, Text, bracket
from rra_kernels.symbols import Symbol, apply

_MAX_UNCOMPILED_STEPS = 2000  # up to here, compiling would take far longer than it saves

BY_HANDLE: WeakValueDictionary[str, "Aggregator"] = WeakValueDictionary()


def _divide(numerator: Any, denominator: Any) -> Any:
    """Returns the quotient, which is 0 where a traced denominator is 0."""
    if isinstance(denominator, Symbol):
        return apply("where", denominator == 0, 0, numerator / denominator)
    if denominator == 0:
        raise ZeroDivisionError("an objective cannot be divided by the number 0")
    return numerator / denominator


def _one_episode(names: Sequence[str], given: Any) -> dict[str, NDArray[np.float64]]:
    """Returns the named quantities as contiguous arrays [T], or raises if they are not that."""
    episode = {}
    for name, each in zip(names, columns(names, given), strict=True):
        if isinstance(each, torch.Tensor):
            each = each.detach().cpu().double().numpy()
        episode[name] = each = np.array(each, np.float64, order="C")
        if each.ndim != 1:
            advice = f": rra.returns takes a batch. {vector_advice(name)}" if each.ndim else ""
            raise ValueError(
                f"{label(name)} must be one episode, of shape [T], not {list(each.shape)}{advice}"
            )
    common_length(episode)
    return episode


def _operator(op: str, swapped: bool = False) -> Callable[..., "Aggregator"]:
    """Returns the method of `Aggregator` for an arithmetic operator, reflected if `swapped`."""
    function = _divide if op == "div" else getattr(operator, op)

    def method(*operands: Any) -> Any:
        if not all(isinstance(each, Aggregator | Real) for each in operands):
            return NotImplemented
        return combine(op, function, operands[::-1] if swapped else operands)

    return method


class Aggregator:
    """An objective, as a right fold: `post(update(r0, update(r1, ... update(rn, init))))`.

    The functions are traced once, so they must use torch operations, and `torch.where` for `if`.

    Args:
        init: The statistic after the last reward: a number, or a tuple of K numbers.
        update: `(reward, statistic of the later rewards) -> statistic`.
        post: `statistic -> value`. Optional where K = 1.
        names: One for each statistic.
        bounds: A `(low, high)` for each statistic, None where open. They clip a critic.
        forward: `(statistic of the earlier rewards, reward) -> statistic`. The `episode` method
            needs this or `merge`, unless the update is commutative or a discounted one.
        merge: `(statistic of the earlier rewards, statistic of the later ones) -> statistic`.
        empty: The statistic of no rewards, if `init` also holds a terminal value.
        inputs: The quantities that `update` and `forward` take in place of the reward, each written
            as for `of`. They get a tuple for a tuple, and one number for one text.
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
        inputs: str | Sequence[str] | None = None,
        name: str | None = None,
    ) -> None:
        fold = define(init, update, post, names, bounds, forward, merge, empty, inputs)
        self._initialise(fold, (name or f"<aggregator of {', '.join(fold.names)}>", ATOM))

    def _initialise(self, fold: Fold, notation: Text) -> None:
        self.fold, self.text, self._hash = fold, notation, hash(fold)
        self.inputs = fold.inputs
        """The names of the quantities that it reads, sorted with the reward first."""
        if len(self.inputs) > MAX_QUANTITIES:
            raise ValueError(
                f"an objective may read {MAX_QUANTITIES} quantities, not {len(self.inputs)}: "
                "combine them in the environment, as a key of info"
            )
        self.handle = fold.digest
        """A key of `BY_HANDLE`, since a compiled torch graph can hold text but no object."""
        self._keeps_handle_alive = BY_HANDLE.setdefault(self.handle, self)

    @staticmethod
    def of_fold(fold: Fold, notation: Text) -> "Aggregator":
        """Returns the aggregator of a fold that is already traced. `str` gives its `notation`."""
        aggregator = object.__new__(Aggregator)
        aggregator._initialise(fold, notation)
        return aggregator

    @property
    def size(self) -> int:
        """The number of statistics, K."""
        return len(self.fold.statistics)

    @property
    def names(self) -> tuple[str, ...]:
        """The statistics' names, in the order of their first appearance from the left."""
        return self.fold.names

    @property
    def init(self) -> tuple[float, ...]:
        """Each statistic's value after the last reward of a terminated episode."""
        return tuple(each.init for each in self.fold.statistics)

    @property
    def bounds(self) -> tuple[tuple[float, float], ...]:
        """Each statistic's (low, high), which are infinite where it has no bound."""
        return tuple((each.low, each.high) for each in self.fold.statistics)

    @property
    def is_pooled(self) -> bool:
        """Whether any term takes the statistics of all episodes together."""
        return bool(leaves(self.fold.post, "pooled"))

    def update(self, reward: Any, statistics: Sequence[Any]) -> tuple[Any, ...]:
        """Returns the K statistics with `reward` prepended to the rewards that they summarise.

        It takes numbers, arrays or tensors, and is differentiable. `reward` may be a mapping of
        one step's quantities.
        """
        step = columns(self.fold.reads, reward)
        return self.fold.update_function(*step, *self._checked(statistics))

    def post(self, statistics: Sequence[Any]) -> Any:
        """Returns the objective's value given its K statistics, or a tuple of values for a stack.

        It takes numbers, arrays or tensors, and is differentiable.
        """
        values = self.fold.post_function(*self._checked(statistics))
        return values if len(values) > 1 else values[0]

    def _checked(self, statistics: Sequence[Any]) -> Sequence[Any]:
        if len(statistics) != self.size:
            raise ValueError(f"{self} has the statistics {self.names}, but got {len(statistics)}")
        return statistics

    def __call__(self, rewards: ArrayLike | Mapping[str, ArrayLike]) -> Any:
        """Returns the value of one terminated episode: a float, or a tuple of them for a stack.

        It takes the rewards [T], or a mapping from each quantity's name to its values [T].
        """
        episode = _one_episode(self.inputs, rewards)
        length = len(episode[self.inputs[0]])
        if length <= _MAX_UNCOMPILED_STEPS:
            values = self.fold.post_function(*self.fold.run(episode, self.init, reverse=True))
        else:
            step = bound_to_columns(self.fold.stepped(states(self.size)), self.inputs)
            scan = Scan(self.init, step, (self.fold.value(step),), reverse=True)
            layouts = dict.fromkeys(column_names(len(episode)), Layout.contiguous("float64", 1, 1))
            suffixes = np.empty((length, len(self.fold.post)))
            Plan(scan, layouts, (length, 1), "float64", Cpu(1)).run([*episode.values(), suffixes])
            values = tuple(suffixes[0])
        return tuple(map(float, values)) if len(values) > 1 else float(values[0])

    def of(self, quantity: str) -> "Aggregator":
        """Returns this objective with `quantity` in place of the reward, wherever it reads that.

        Args:
            quantity: A name or an expression of names, such as "abs(observation[2]) > 0.5". A name
                is `reward`, `observation`, `action` or a key of `info`, with an index if it is a
                vector. A key that is not an identifier goes in quotes of its own.
        """
        node, written = expression(quantity)
        fold = canonicalise(self._with_reward(node, "of"), keep_duplicates=False)
        return self._with_method_call(fold, f"of({written})")

    def map_rewards(self, function: Callable[[Any], Any]) -> "Aggregator":
        """Returns this objective applied to `function(reward)` in place of each reward."""
        (mapped,) = trace("the function of the rewards", function, 1, Symbol(REWARD))
        notation = f"map_rewards(lambda r: {text.of_graph(mapped, {REWARD: 'r'})})"
        fold = canonicalise(self._with_reward(mapped, "map_rewards"))
        return self._with_method_call(fold, notation)

    def _with_reward(self, replacement: Node, method: str) -> Fold:
        if "reward" not in self.inputs:
            raise ValueError(
                f".{method} replaces the reward, but {self} reads only {', '.join(self.inputs)}: "
                'write the whole expression in one .of, as in max().of("abs(speed)")'
            )
        return self.fold.substitute({REWARD: replacement})

    def map_value(self, function: Callable[[Any], Any]) -> "Aggregator":
        """Returns the objective whose value is `function` of this one's value."""
        value = leaf("value")
        (mapped,) = trace("the function of the value", function, 1, Symbol(value))
        fold = Fold(self.fold.statistics, substitute([mapped], {value: self.single_value()}))
        return self._with_method_call(
            fold, f"map_value(lambda x: {text.of_graph(mapped, {value: 'x'})})"
        )

    def _with_method_call(self, fold: Fold, call: str) -> "Aggregator":
        return Aggregator.of_fold(fold, (f"{bracket(self.text, ATOM)}.{call}", ATOM))

    def single_value(self) -> Node:
        """Returns the graph of `post`. Raises a TypeError for a stack, which has several."""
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
        # Nodes come in topological order, so that pickling a deep graph recurses one level only.
        fold = Fold(self.fold.statistics, self.fold.post)
        return _unpickle, (ordered(fold.graphs), fold, self.text)


def _unpickle(_: list[Node], fold: Fold, notation: Text) -> Aggregator:
    return Aggregator.of_fold(fold, notation)


def combine(op: str, function: Callable[..., Any], operands: Sequence[Any]) -> Aggregator:
    """Returns the objective whose value is `function` of the operands' values.

    The operands are objectives or numbers, and `op` names the operation in the result's text.
    """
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
