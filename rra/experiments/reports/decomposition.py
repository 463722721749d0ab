"""Writes several objectives as utility functions of the terms that they trade off."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import reduce

import numpy as np

from rra.agents.sampling.spaces import Array
from rra.algebra import Aggregator, text
from rra.algebra.fold import unmarked
from rra.algebra.terms import linear_terms
from rra.experiments.reports.subexpressions import subexpressions
from rra_kernels.function import Function
from rra_kernels.graph import ONE, ZERO, Node, call, constant, leaf, leaves, substitute
from rra_kernels.source import ATOM

_PROBES = 9  # along a term, to see which way the objectives move
_FAR = 1e3  # in multiples of a term's size, to reach a threshold that no agent has crossed


def _leaf(value: Node) -> Node:
    """Returns the leaf that stands for a graph of statistics in a utility function."""
    return leaf("term", value.digest)


def _terms_in(graphs: Iterable[Node]) -> Counter[Node]:
    """Returns how many of the graphs read each term's leaf."""
    return Counter(x for graph in graphs for x in leaves([graph], "term"))


def _weighted_sum(weights: dict[Node, float]) -> Node:
    products = (call("mul", constant(weight), node) for node, weight in weights.items())
    return reduce(lambda x, y: call("add", x, y), products, ZERO)


class Decomposition:
    """Objectives as functions of shared terms, each of which is an objective too.

    The terms are those of each objective's graph, read as a sum. A term that is a function of
    simpler parts gives way to them if another term reads one of them, as where a sweep varies a
    threshold. The simplest parts are built-in objectives, and the statistics of a user's own.
    """

    def __init__(self, objectives: Sequence[Aggregator]) -> None:
        self._named: dict[Node, Aggregator] = {}
        self._unnamed: dict[Node, Aggregator] = {}
        self._in_parts: dict[Node, Node] = {}
        sums = [_weighted_sum(self._weights(each)) for each in objectives]
        readers = _terms_in(self._in_parts.values())
        # A count, which every mean has, reads no quantity and so relates no terms.
        shared = {x for x in readers if readers[x] > 1 and self._objective(x).fold.reads}
        opened = {k: x for k, x in self._in_parts.items() if shared & _terms_in([x]).keys()}
        self._utilities = unmarked(substitute(sums, opened))
        uses = _terms_in(self._utilities)
        written = (x for x in self._named | self._unnamed if x in uses)
        self.terms = [self._objective(x) for x in sorted(written, key=lambda x: -uses[x])]
        """The terms, with those that the most objectives read first."""

    def direction(self, objective: Aggregator, observed: Callable[[Aggregator], Array]) -> int:
        """Returns 1 if more of `objective` is better, -1 if less is, and 0 if that varies.

        For a term of sums this is the sign of its weights. Otherwise it is the sign of the slopes
        at the points [N] that are `observed` for each term. Anything that is no multiple of a term
        is maximised, as every objective is.
        """
        for term in self.terms:
            if factor := _factor(objective, term):
                return int(np.sign(factor)) * self._slope_sign(term, observed)
        return 1

    def _slope_sign(self, term: Aggregator, observed: Callable[[Aggregator], Array]) -> int:
        def points(node: Node) -> Array:
            values = observed(self._objective(node))
            return np.where(np.isfinite(values), values, 1.0)  # any number shows a weight's sign

        varied = _leaf(term.single_value())
        utilities = [x for x in self._utilities if varied in _terms_in([x])]
        others = [x for x in _terms_in(utilities) if x != varied]
        function, own = Function([varied, *others], utilities), points(varied)
        for reach in (0, _FAR * (1 + np.abs(own).max())):
            probes = np.linspace(own.min() - reach, own.max() + reach, _PROBES)[:, None]
            values = function(probes, *map(points, others))
            rises, falls = (
                any((compare(x[1:], x[:-1])).any() for x in values)
                for compare in (np.greater, np.less)
            )
            if rises or falls:
                return rises - falls
        return 0

    def _objective(self, node: Node) -> Aggregator:
        return self._named.get(node) or self._unnamed[node]

    def _name(self, objective: Aggregator) -> Node:
        """Returns the objective's leaf, which from now on has that text unless it had another."""
        self._named.setdefault(node := _leaf(objective.single_value()), objective)
        return node

    def _describe(self, objective: Aggregator, value: Node, title: str) -> Node:
        """Returns the leaf of a node in the objective's graph, with a title for lack of a name."""
        part = Aggregator.of_fold(objective.fold.only([value]), (title, ATOM))
        self._unnamed.setdefault(node := _leaf(value), part)
        return node

    def _weights(self, objective: Aggregator) -> dict[Node, float]:
        """Returns the weight of each term of the objective, and notes each term's own parts."""
        fold, parts, sums = objective.fold, dict[Node, Node](), dict[Node, Node]()
        for name, variable in zip(fold.names, fold.variables, strict=True):
            reads = ", ".join(fold.only([variable]).reads)
            parts[variable] = self._describe(
                objective, variable, name + f" of {reads}" * bool(reads)
            )
        for part, is_builtin, summands in subexpressions(objective):
            node = self._name(part)
            if is_builtin:
                parts[part.single_value()] = node
            if summands:
                sums[node] = _weighted_sum({self._name(x): w for x, w in summands.items()})
        self._name(objective)
        weights, values = {}, {node: value for value, node in parts.items()}
        for graph, weight in _without_offset(*substitute(fold.post, parts)).items():
            title = text.of_graph(graph, {x: str(self._objective(x)) for x in _terms_in([graph])})
            term = self._describe(objective, substitute([graph], values)[0], title)
            weights[term], self._in_parts[term] = weight, substitute([graph], sums)[0]
        return weights


def _without_offset(graph: Node) -> dict[Node, float]:
    """Returns the weight of each term of a sum, apart from its constant."""
    return {node: weight for node, weight in linear_terms(graph).items() if node != ONE}


def _factor(objective: Aggregator, term: Aggregator) -> float:
    """Returns k if the objective is k times the term plus a constant, and otherwise 0."""
    own, other = (_without_offset(x.single_value()) for x in (objective, term))
    ratios = [own[x] / other[x] for x in own] if own.keys() == other.keys() else []
    return ratios[0] if ratios and np.allclose(ratios, ratios[0], atol=0) else 0.0
