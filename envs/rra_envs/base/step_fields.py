"""Picks numbers out of a step: from its reward, its observation, its action and its info."""

from collections.abc import Sequence
from typing import Any

import numpy as np

Field = tuple[str, int | None]
"""A key, and an index into its flattened value. With None, the value must be one number."""


def read_fields(
    fields: Sequence[Field], observation: Any, reward: Any, action: Any, info: Any
) -> list[float]:
    """Returns the reward, or the sum of a vector reward's parts, and then each of the fields."""
    given = {"reward": reward, "observation": observation, "action": action}
    row = [reward if isinstance(reward, float) else sum(_flat(reward))]
    last_key, numbers = None, list[float]()
    for key, index in fields:
        if key != last_key:
            last_key, numbers = key, _flat(given[key] if key in given else info[key])
        (number,) = numbers if index is None else numbers[index : index + 1]
        row.append(number)
    return row


def _flat(value: Any) -> list[float]:
    if isinstance(value, float | int):
        return [float(value)]
    if (array := np.asarray(value)).dtype.kind not in "biuf":  # NumPy would read None as NaN
        raise TypeError(f"{value!r} is not made of numbers")
    return array.astype(float, copy=False).ravel().tolist()  # type: ignore[no-any-return]
