"""Seeds the random generators that an environment keeps apart from `np_random`."""

import random
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from rra.agents.references import reachable

_GENERATORS = np.random.BitGenerator, random.Random, torch.Generator
_WIDEST = 1000  # a larger collection is data, and too long to search


def generators_of(env: Any) -> list[Any]:
    """NumPy's are given as their bit generators."""
    return [each for each in reachable(env, _WIDEST) if isinstance(each, _GENERATORS)]


def reseed(env: Any, seed: int, shared: Iterable[Any]) -> None:
    """Gives each of its generators a stream of its own. The `shared` ones stay as they are."""
    kept = set(map(id, shared))
    for index, each in enumerate(x for x in generators_of(env) if id(x) not in kept):
        own = int(np.random.SeedSequence([seed, index]).generate_state(1)[0])
        if isinstance(each, np.random.BitGenerator):
            each.state = type(each)(own).state
        else:
            (each.manual_seed if isinstance(each, torch.Generator) else each.seed)(own)
