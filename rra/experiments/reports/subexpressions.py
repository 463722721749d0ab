"""The objectives that an objective's text is written from, which give its graph's nodes names."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from rra.algebra import Aggregator, parse, text
from rra.algebra.builtins import BUILTINS, total
from rra.algebra.expressions import expression
from rra.algebra.fold import canonicalise
from rra.algebra.quantities import REWARD, REWARD_ONLY, names_in, quantity, split_name
from rra.algebra.terms import linear_terms
from rra_kernels.graph import ZERO, Node, substitute
from rra_kernels.source import ATOM

_UNREADABLE = re.compile(r"<a(ggregator of [^>]*| long expression)>")

Calls = tuple[str, ...]
"""Method calls that replace the reward, such as ".of(speed)", innermost first."""


class Subexpression(NamedTuple):
    """A part of an objective, under each `.of` and `.map_rewards` that encloses it."""

    objective: Aggregator
    is_builtin: bool
    summands: dict[Aggregator, float]
    """For total().of(a + 2*b), the weights of total().of(a) and total().of(b). Otherwise empty."""


def subexpressions(objective: Aggregator) -> Iterator[Subexpression]:
    """Yields the parts that can be parsed, innermost first. A user's own aggregator has none."""
    try:
        whole = ast.parse(_UNREADABLE.sub("_", str(objective)), mode="eval").body
        subtrees = list(_subtrees(whole, ()))
    except (SyntaxError, RecursionError):  # the text of one built in Python may be anything
        return
    for tree, calls in subtrees:
        with suppress(ValueError):
            bare, is_builtin = parse(ast.unparse(tree)), _is_builtin(tree)
            summands = _summands(bare, calls) if is_builtin and calls else {}
            yield Subexpression(_applied(bare, calls), is_builtin, summands)


def _subtrees(tree: ast.AST, calls: Calls) -> Iterator[tuple[ast.AST, Calls]]:
    """Yields each operation in the tree, with the calls that apply to it from outside."""
    match tree:
        case ast.Call(ast.Attribute(target, "of" | "map_rewards" as method), [argument]):
            yield from _subtrees(target, (f".{method}({ast.unparse(argument)})", *calls))
        case ast.Call(ast.Attribute(target)):
            yield from _subtrees(target, calls)
            yield tree, calls
        case ast.Call() | ast.BinOp() | ast.UnaryOp():
            for child in () if _is_builtin(tree) else ast.iter_child_nodes(tree):
                yield from _subtrees(child, calls)
            yield tree, calls


def _is_builtin(tree: ast.AST) -> bool:
    return isinstance(tree, ast.Call) and getattr(tree.func, "id", None) in BUILTINS


def _applied(objective: Aggregator, calls: Calls) -> Aggregator:
    """Returns the objective under those of the calls that find a reward to replace."""
    for each in calls:
        objective = parse(f"({objective}){each}") if "reward" in objective.fold.reads else objective
    return objective


def _is_linear(objective: Aggregator) -> bool:
    """Returns whether the value is linear in the rewards, as a sum's or a mean's is."""
    if objective.fold.reads != REWARD_ONLY:
        return False
    x, y = np.random.default_rng(0).normal(size=(2, 16))
    return bool(np.isclose(objective(x - 2 * y), objective(x) - 2 * objective(y)))


def _summands(objective: Aggregator, calls: Calls) -> dict[Aggregator, float]:
    """Distributes a linear objective over the sum that the calls put in place of the reward."""
    if not _is_linear(objective):
        return {}
    (statistic,) = _applied(total(), calls).fold.statistics
    weights = linear_terms(*substitute([statistic.update], {statistic.variable: ZERO}))
    found = {_with_reward(objective, node): weight for node, weight in weights.items()}
    return {x: found[x] for x in sorted(found, key=str)}


def _with_reward(objective: Aggregator, reward: Node) -> Aggregator:
    """Returns `objective.of(...)` for an expression that is given as a graph."""
    if reward == REWARD:
        return objective
    names = {
        quantity(x): x if split_name(x)[0].isidentifier() else repr(x) for x in names_in([reward])
    }
    fold = canonicalise(objective.fold.substitute({REWARD: reward}), keep_duplicates=False)
    written = text.of_graph(reward, names)
    written = expression(written).text if reward in names else written  # a lone key's own quotes
    return Aggregator.of_fold(fold, (f"{objective}.of({written})", ATOM))
