"""Action masks: where an environment gives them, and how a learner applies them.

A mask travels in the state, after the observation. So every buffer holds it, and a network sees it.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rra.agents.sampling.quantities import info_of_env
from rra.agents.sampling.spaces import Array

KEY, _METHOD = "action_mask", "action_masks"
RULED_OUT = -1e9
"""The logit of an action that is not allowed. It is finite, so that 0 * log(0) is 0."""


def given_mask(env: Any, observation: Any, info: Any) -> Any:
    """Returns a single environment's mask as it gives it, or None. `env` may be None."""
    for holder in (info, observation):
        if isinstance(holder, Mapping) and holder.get(KEY) is not None:
            return holder[KEY]
    has_method = hasattr(env, "has_wrapper_attr") and env.has_wrapper_attr(_METHOD)
    return env.get_wrapper_attr(_METHOD)() if has_method else None


def given_masks(env: Any, observations: Any, info: Any, count: int) -> Sequence[Any]:
    """Returns a vector environment's masks as it gives them, with None for a missing one."""
    if isinstance(info, Mapping) and KEY in info:
        is_present = info.get(f"_{KEY}", [True] * count)
        return [x if flag else None for x, flag in zip(info[KEY], is_present, strict=True)]
    if isinstance(info, list | tuple) and any(each and KEY in each for each in info):
        return [info_of_env(info, index).get(KEY) for index in range(count)]
    if isinstance(observations, Mapping) and KEY in observations:
        return list(observations[KEY])
    inner = getattr(env, "unwrapped", None)
    if method := getattr(env, _METHOD, None) or getattr(inner, _METHOD, None):
        return list(method())
    if inner and hasattr(inner, "call") and all(inner.call("has_wrapper_attr", _METHOD)):
        return list(inner.call(_METHOD))
    return [None] * count


class ActionMask(NamedTuple):
    """The layout of the mask in a state. With no `counts`, the environment has none."""

    start: int = 0
    counts: tuple[int, ...] = ()
    """Each action entry's number of values. Every entry takes as many columns as the largest."""

    @property
    def size(self) -> int:
        return len(self.counts) * max(self.counts, default=0)

    def encode(self, masks: Sequence[Any], may_lack: Sequence[bool] | Array) -> Array:
        """Returns masks as [N, size]. One that `may_lack`, at an episode's end, then allows all."""
        counts, encoded = (
            self.counts,
            np.zeros((len(masks), len(self.counts), max(self.counts)), np.float32),
        )
        for rows, mask, is_optional in zip(encoded, masks, may_lack, strict=True):
            flags, start = None if mask is None else self._flags(mask), 0
            for row, count in zip(rows, counts, strict=True):
                if flags is not None and (part := flags[start : start + count]).any():
                    row[:count] = part
                elif is_optional:
                    row[:count] = 1
                elif flags is None:
                    raise ValueError(
                        f"the agent acts under action masks, but got none: give info[{KEY!r}]. "
                        f"For an environment with the method, that is env.{_METHOD}()"
                    )
                else:
                    raise ValueError("an action mask allows no action, but the episode goes on")
                start += count
        return encoded.reshape(len(masks), -1)

    def _flags(self, mask: Any) -> Array:
        is_nested = isinstance(mask, tuple | list) and len(mask) and np.ndim(mask[0])
        flags = np.concatenate(list(map(np.ravel, mask))) if is_nested else np.ravel(mask)
        if len(flags) != sum(self.counts) or not ((flags == 0) | (flags == 1)).all():
            raise ValueError(
                f"an action mask must have a 0 or a 1 for each of the {sum(self.counts)} action "
                f"values, not {flags.tolist()[:20]}. To ignore it, pass use_action_masks=False"
            )
        return flags

    def allowed[T: (Tensor, Array)](self, states: T) -> T:
        """Returns which actions the states [N, state size] allow, [N, size]."""
        return states[..., self.start : self.start + self.size] > 0

    def apply(self, logits: Tensor, states: Tensor) -> Tensor:
        """Returns the logits [N, size], with `RULED_OUT` for the actions that are not allowed."""
        return torch.where(self.allowed(states), logits, RULED_OUT) if self.counts else logits

    def best(self, scores: Tensor, states: Tensor) -> Tensor:
        """Returns the allowed action [N, 1] with the highest of the scores [N, size]."""
        if self.counts:  # even a score of -inf must beat an action that is not allowed
            scores = torch.where(self.allowed(states), scores.nan_to_num(), -torch.inf)
        return scores.argmax(dim=1, keepdim=True)

    def nth_allowed(self, states: Tensor, uniform: Tensor, n_actions: int) -> Tensor:
        """Returns a uniformly random allowed action [N, 1], given draws [N, 1] from 0 to 1."""
        if not self.counts:
            return (uniform * n_actions).clamp(max=n_actions - 1).long()
        ranks = self.allowed(states).float().cumsum(dim=1)
        wanted = (uniform * ranks[:, -1:]).clamp(max=ranks[:, -1:] - 1)
        return (ranks <= wanted).sum(dim=1, keepdim=True)

    def sample(self, raw_states: Array, random: np.random.Generator) -> Array:
        """Returns uniformly random allowed actions [N, entries]."""
        keys = np.where(self.allowed(raw_states), random.random((len(raw_states), self.size)), -1)
        return keys.reshape(len(keys), len(self.counts), -1).argmax(axis=2)
