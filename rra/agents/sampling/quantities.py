"""Reads the quantities that objectives name from the steps of single and vector environments."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from rra.agents.sampling.spaces import Array
from rra.algebra.quantities import missing_quantity, split_name, vector_advice, with_reward_first
from rra_envs.base.step_fields import read_fields

MAX_EXTRA_PARTS = 64  # of a key that an evaluation keeps unasked
_UNREADABLE = KeyError, IndexError, TypeError, ValueError


class QuantityError(ValueError):
    """A step does not give a quantity as one number."""


class QuantityReader:
    """Gives a step's quantities in the order of `names`.

    The first is always "reward", which for a vector reward is the sum of its parts.

    Args:
        needed: The names that every step must have. With "reward", a vector reward is refused.
        with_extras: Also read whatever else the first step has, as NaN where a later one lacks it.
    """

    def __init__(self, needed: Iterable[str], with_extras: bool = False) -> None:
        self.needed = list(dict.fromkeys(needed))
        self.names = with_reward_first(self.needed)
        self.fields = list(map(split_name, self.names[1:]))
        self._is_scalar, self._seeks_extras = "reward" in self.needed, with_extras

    def columns(self, names: Iterable[str]) -> list[int]:
        return list(map(self.names.index, names))

    def of_step(self, observation: Any, reward: Any, action: Any, info: Any) -> list[float]:
        """Returns the quantities of one environment's step."""
        if self._seeks_extras:
            self._add_extras(_record(observation, reward, action, info))
        if isinstance(reward, float) and not self.fields:
            return [reward]
        try:
            if not self._is_scalar or isinstance(reward, float) or np.size(reward) == 1:
                return read_fields(self.fields, observation, reward, action, info)
        except _UNREADABLE:
            pass
        record = _record(observation, reward, action, info)
        return [self._checked(name, record) for name in self.names]

    def of_batch(
        self, observations: Any, rewards: Any, actions: Any, info: Any, rows: Array
    ) -> Array:
        """Returns a vector environment's quantities [B, Q], which are 0 outside the `rows` [B]."""
        rewards = np.array(rewards, float).reshape(len(rows), -1)
        if not self.fields and not self._seeks_extras and rewards.shape[1] == 1:
            return (
                rewards
                if np.count_nonzero(rows) == len(rows)
                else np.where(rows[:, None], rewards, 0)
            )
        if isinstance(observations, tuple):
            observations = list(zip(*observations, strict=True))
        given = {"reward": rewards, "observation": observations, "action": actions}

        def of_env(index: int) -> list[float]:
            seen = observations if isinstance(observations, Mapping) else observations[index]
            return self.of_step(seen, rewards[index], actions[index], info_of_env(info, index))

        envs = rows.nonzero()[0].tolist()
        if envs and (self._seeks_extras or (self._is_scalar and rewards.shape[1] > 1)):
            of_env(envs[0])
        try:
            found = [rewards.sum(axis=1), *(_column(given, info, *x, rows) for x in self.fields)]
            return np.where(rows[:, None], np.array(found, float).T, 0)
        except _UNREADABLE:  # as where an info is not an array, or lacks a key
            table = np.zeros((len(rows), len(self.names)))
            for index in envs:
                table[index] = of_env(index)
            return table

    def _add_extras(self, record: Mapping[Any, Any]) -> None:
        self._seeks_extras = False
        for key, value in record.items():
            size = 0 if (numbers := _numbers(value)) is None else len(numbers)
            if isinstance(key, str) and 0 < size <= MAX_EXTRA_PARTS and key != "action_mask":
                has_parts = size > 1 or key in ("observation", "action")
                names = [key] * (size == 1) + [f"{key}[{i}]" for i in range(size) if has_parts]
                self.names += [name for name in names if name not in self.names]
        self.fields = list(map(split_name, self.names[1:]))

    def _checked(self, name: str, record: Mapping[Any, Any]) -> float:
        """Returns one quantity, or says why it cannot be read."""
        key, index = (name, None) if name in record else split_name(name)
        numbers = _numbers(record.get(key))
        if name == "reward" and numbers is not None and not self._is_scalar:
            return float(numbers.sum())
        if numbers is not None and (len(numbers) == 1 if index is None else index < len(numbers)):
            return float(numbers[index or 0])
        if name != "reward" and name not in self.needed:
            return math.nan
        if key not in record:
            raise QuantityError(str(missing_quantity(name, record)))
        if numbers is None:
            shown = repr(record[key])[:60]
            raise QuantityError(
                f"the objective reads {name}, but {key} is not a number or an array: {shown}"
            )
        advice = f". {vector_advice(key)}" * (index is None)
        raise QuantityError(
            f"the objective reads {name}, but {key} has {len(numbers)} part(s){advice}"
        )


def _record(observation: Any, reward: Any, action: Any, info: Any) -> dict[Any, Any]:
    step = {"reward": reward, "observation": observation, "action": action}
    return step | {key: x for key, x in (info or {}).items() if key not in step}


def _numbers(value: Any) -> Array | None:
    """Returns the value as a flat array, or None if it is not made of numbers."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError):
        return None
    return array.ravel() if array.dtype.kind in "biuf" else None


def _column(given: Mapping[str, Any], info: Any, key: str, index: int | None, rows: Array) -> Array:
    values = given[key] if key in given else info[key]
    is_present: Any = True if key in given else info.get(f"_{key}", True)
    if values is None or (values := np.asarray(values)).dtype.kind not in "biuf":
        raise TypeError
    if is_present is not True and not is_present[rows].all():
        raise KeyError(key)
    table: Array = values.reshape(len(rows), -1)
    return table.squeeze(1) if index is None else table[:, index]


def info_of_env(info: Any, index: int) -> dict[Any, Any]:
    """Returns one environment's part of a vector environment's info, in either of its forms."""
    if isinstance(info, list | tuple):
        return dict(info[index] or {})
    found = {}
    for key, values in (info or {}).items():
        is_flag = isinstance(key, str) and key.startswith("_") and key[1:] in info
        is_present = info[f"_{key}"][index] if f"_{key}" in info else True
        if is_present and not is_flag:
            if isinstance(values, Mapping):
                found[key] = info_of_env(values, index)
            else:
                found[key] = values[index] if np.ndim(values) else values
    return found
