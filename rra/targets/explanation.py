"""Describes an objective in words and equations."""

import math

import numpy as np
import torch

from rra.algebra import Aggregator, as_objective, text
from rra.algebra.fold import Fold, unmarked
from rra.algebra.quantities import REWARD, REWARD_ONLY, quantity
from rra.targets.calls import Call
from rra.targets.channels import channels_of
from rra.targets.methods import automatic
from rra.targets.recursions import forward_of
from rra_kernels.cpu.backend import Cpu
from rra_kernels.gpu.backend import Gpu
from rra_kernels.launch import Backend

_EXAMPLE_SHAPE = 128, 4096
_EXAMPLE_PROCESSORS = 132


def _equations(fold: Fold, mark: str) -> list[str]:
    names = {x: name + mark for x, name in zip(fold.variables, fold.names, strict=True)}
    names |= {quantity(name): name for name in fold.reads}
    if "r" not in fold.reads:
        names[REWARD] = "r"
    pairs = zip(fold.names, fold.statistics, strict=True)
    return [f"  {name} = {text.of_graph(x.update, names)}" for name, x in pairs]


def _statistics(fold: Fold) -> list[str]:
    lines = [f"Statistics (K = {len(fold.statistics)})"]
    for name, each in zip(fold.names, fold.statistics, strict=True):
        notes = [f"init {each.init:g}"]
        notes += [
            f"{word} {x:g}"
            for word, x in (("at least", each.low), ("at most", each.high))
            if math.isfinite(x)
        ]
        notes.append(
            "ends at a time limit" if each.discount == 1 else "bootstraps through a time limit"
        )
        lines.append(f"  {name}: {', '.join(notes)}")
    return lines


def _episode_method(objective: Aggregator) -> list[str]:
    try:
        channels = channels_of(objective, None)
        left_fold = forward_of(objective.fold, objective)
    except ValueError as error:
        return [f"The episode method cannot be used: {error}"]
    discounts = ", ".join(f"{gamma:g}" for gamma in channels.discounts)
    seen = [*channels.feature_names, *["any steps left"] * bool(channels.discounts.max() == 1)]
    return [
        "Running forwards (' is before the reward)",
        *_equations(left_fold.fold, "'"),
        "",
        f"The episode method learns {len(channels.discounts)} sum(s), discounted by {discounts}.",
        f"The agent sees: {', '.join(['the observation', *seen])}.",
    ]


def _source(objective: Aggregator, backend: str) -> str:
    backends: dict[str, Backend] = {
        "numba": Cpu(1),
        "triton": Gpu(torch.device("cuda"), _EXAMPLE_PROCESSORS),
    }
    if backend not in backends:
        raise ValueError(f'source must be "numba" or "triton", not {backend!r}')
    numbers = np.empty((*_EXAMPLE_SHAPE, objective.size), np.float32)
    flags = np.empty(_EXAMPLE_SHAPE, bool)
    quantities = [np.empty(_EXAMPLE_SHAPE, np.float32)] * len(objective.inputs)
    arrays = *quantities, flags, flags, numbers, numbers
    call = Call("gae", objective, 0.95, None, [(x.dtype, x.shape, x.strides, None) for x in arrays])
    return f"# rra.gae on float32 {list(_EXAMPLE_SHAPE)}\n{call.plan(backends[backend]).source()}"


def explain(objective: Aggregator | str, source: str | None = None) -> str:
    """Returns a description of the statistics, the Bellman equation and the default method.

    With `source="numba"` or `"triton"`, it ends with the generated kernel.
    """
    objective = as_objective(objective)
    fold = objective.fold
    names = dict(zip(fold.variables, fold.names, strict=True))
    lines = [str(objective), ""]
    if objective.inputs != REWARD_ONLY:
        lines += [f"Each step gives: {', '.join(objective.inputs)}", ""]
    lines += [*_statistics(fold), ""]
    lines += [
        "Bellman equation (' is at the next state; init after the last)",
        *_equations(fold, "'"),
    ]
    lines += [f"  value = {text.of_graph(each, names)}" for each in unmarked(fold.post)]
    if objective.is_pooled:
        lines.append("It is pooled: the value is that of all episodes' statistics together.")
    if len(fold.post) == 1:
        method, reason = automatic(objective)
        lines += ["", *_episode_method(objective), "", f"auto picks {method}: {reason}."]
    return "\n".join([*lines, *(["", _source(objective, source)] if source else [])])
