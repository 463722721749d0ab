"""The state of any random generator of NumPy, torch or Python, as data that can be saved."""

import random
from typing import Any

import numpy as np
import torch

GENERATORS = np.random.Generator, np.random.RandomState, torch.Generator, random.Random


def generator_state(generator: Any) -> Any:
    """Returns the state of one of the `GENERATORS`, or of the module `random` or `np.random`."""
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.get_state() if hasattr(generator, "get_state") else generator.getstate()


def set_generator_state(generator: Any, state: Any) -> None:
    """Takes a `generator_state`, whose tuples may have become lists."""
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif hasattr(generator, "set_state"):
        generator.set_state(state)
    else:
        version, words, gaussian = state
        generator.setstate((version, tuple(words), gaussian))
