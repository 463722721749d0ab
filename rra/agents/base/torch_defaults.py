"""Keeps a learner apart from torch's global state: its default types and its random generators."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def float32_on_cpu() -> Iterator[None]:
    """Makes those the defaults for new tensors, whatever the user has set."""
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.device("cpu"):
            yield
    finally:
        torch.set_default_dtype(default)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seeds torch's generators for the CPU and the device, and restores them afterwards."""
    generators = [torch.default_generator]
    generators += [torch.cuda.default_generators[device.index]] if device.type == "cuda" else []
    states = [each.get_state() for each in generators]
    for each in generators:
        each.manual_seed(seed)
    try:
        yield
    finally:
        for each, state in zip(generators, states, strict=True):
            each.set_state(state)


def usable_device(device: str | torch.device) -> torch.device:
    """Returns the device with its index, or raises a `ValueError` that says why it will not do."""
    try:
        if torch.device(device).type not in ("cpu", "cuda"):
            raise RuntimeError('rra runs on "cpu" and "cuda", which have float64')
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f'cannot use the device {device!r}, unlike "cpu": {error}') from None
