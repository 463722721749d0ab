"""Reseeds the random generators, other than `np_random`, in copies of an environment."""

import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from rra.agents.sources.references import reachable

TRAINING, EVALUATION = range(2)  # random streams

_GENERATORS = np.random.BitGenerator, random.Random, torch.Generator
_MAX_ITEMS = 1000  # a larger collection is data, and too long to search
_LEAST_ENTROPY = 2**96  # the system gives 128 bits, and a seed that someone typed far fewer


def _generators(env: Any) -> Iterator[Any]:
    return (each for each in reachable(env, _MAX_ITEMS) if isinstance(each, _GENERATORS))


def _was_seeded(generator: Any) -> bool | None:
    """Returns whether the user seeded the generator, or None if it keeps no record of that."""
    entropy = getattr(getattr(generator, "seed_seq", None), "entropy", None)
    return None if entropy is None else not (isinstance(entropy, int) and entropy > _LEAST_ENTROPY)


def reseed(duplicate: Any, original: Any, *stream: int, if_unsure: bool) -> None:
    """Gives a copy's generators independent streams, as making the environment again would.

    A generator that the user seeded stays as it is, since its seed may define the task. `if_unsure`
    says whether to reseed one for which that is unknown.
    """
    shared = set(map(id, _generators(original)))
    for each in _generators(duplicate):
        seeded = _was_seeded(each)
        if id(each) in shared or seeded or (seeded is None and not if_unsure):
            continue
        if isinstance(each, np.random.BitGenerator):
            each.state = type(each)([int(each.random_raw()), *stream]).state
        elif isinstance(each, torch.Generator):
            each.manual_seed(hash((each.initial_seed(), *stream)))
        else:
            each.seed(hash((each.random(), *stream)))
