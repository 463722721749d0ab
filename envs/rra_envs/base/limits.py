"""Looks through an environment's wrappers for its innermost environment and its time limit."""

from typing import Any

import gymnasium
from gymnasium import wrappers
from gymnasium.vector import VectorEnv

from rra_envs.base.simulation import Batched, Simulation


def layers_of(env: Any) -> list[Any]:
    """Returns the environment and its wrappers, innermost first."""
    return [*layers_of(env.env), env] if isinstance(env, gymnasium.Wrapper) else [env]


def every_layer(env: Any) -> list[Any]:
    """Returns an environment and its wrappers, outermost first, then any sub-environments'."""
    if isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        return [env, *every_layer(env.env)]
    members = env.envs if isinstance(env, gymnasium.vector.SyncVectorEnv) else []
    return [env, *(layer for each in members for layer in every_layer(each))]


def is_bare(env: Any) -> bool:
    """Returns whether the environment has only the wrappers that `gymnasium.make` adds."""
    standard = wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker
    return all(type(layer) in standard for layer in layers_of(env)[1:])


def innermost_env(env: Any) -> Any:
    """Returns the unwrapped environment or, for a `Batched` one, the `Simulation` that it steps."""
    return env.unwrapped.simulation if isinstance(env.unwrapped, Batched) else env.unwrapped


def time_limit_of(env: Any) -> int | None:
    """Returns the smallest time limit, in steps, of the environment or its wrappers, or None."""
    inner = innermost_env(env)
    limits: list[Any] = [
        x._max_episode_steps for x in layers_of(env) if isinstance(x, wrappers.TimeLimit)
    ]
    limits.append(inner.time_limit if isinstance(inner, Simulation) else None)
    if isinstance(env, VectorEnv):
        spec = env.unwrapped.spec
        limits.append(getattr(env.unwrapped, "max_episode_steps", spec and spec.max_episode_steps))
    return min((int(limit) for limit in limits if limit), default=None)
