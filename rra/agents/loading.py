"""Opens a saved agent. Nothing in the folder is run, and nothing that it names is imported."""

import math
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
from torch import Tensor

from rra import storage
from rra.agents.algorithms.a2c import A2C
from rra.agents.algorithms.dqn import DQN
from rra.agents.algorithms.ppo import PPO
from rra.agents.algorithms.q_learning import QLearning
from rra.agents.algorithms.sac import SAC
from rra.agents.algorithms.td3 import TD3
from rra.agents.base.agent import Agent
from rra.agents.networks.modules import Body
from rra.agents.sampling.spaces import ActionSpec
from rra.agents.sources.kinds import EnvLike, VectorSource, source_of
from rra.agents.sources.source import EnvSource
from rra.algebra import Aggregator

LEARNERS: dict[str, type[Agent[Any]]] = {
    each.__name__: each for each in (QLearning, DQN, A2C, PPO, TD3, SAC)
}
FOR_NETWORKS = "network", "device", "compiled"
"""The arguments that only a learner with networks takes."""


def _world(record: dict[str, Any], env: EnvLike | None) -> EnvSource:
    saved, limit = EnvSource.described(record["environment"]), record["settings"].get("time_limit")
    saved.actions = ActionSpec(saved.action_parts, record["action_scale"])
    saved.limit_is_inferred = record["limit_is_inferred"]
    if by_id := env is None:
        spec = gymnasium.registry.get(str(saved.id))  # unlike `make`, this imports no "module:id"
        if spec is None or saved.arguments is None:
            return saved
        steps = -1 if saved.limit_is_inferred else saved.time_limit or -1
        env = partial(gymnasium.make, spec, max_episode_steps=steps, **saved.arguments)
    assert env is not None
    source = source_of(env, limit, by_id)
    if saved.limit_is_inferred and not source.time_limit:
        source.time_limit, source.limit_is_inferred = saved.time_limit, True
    if not saved.time_limit and isinstance(source, VectorSource):  # format 1 could overlook one
        source.time_limit = None
    if source.action_parts != saved.action_parts:
        raise ValueError(
            f"the agent was trained with the actions {saved.action_parts}, "
            f"not {source.action_parts}"
        )
    # A dict's keys may come in another order; the network knows them in the saved one.
    outlines = [
        sorted(
            (str(x.path), x.shape, x.discrete and (x.low, x.high)) for x in each.observation_parts
        )
        for each in (saved, source)
    ]
    if outlines[0] != outlines[1]:
        raise ValueError(
            f"the agent was trained with the observations {outlines[0]}, not {outlines[1]}"
        )
    source.observation_parts, source.observations = saved.observation_parts, saved.observations
    source.actions = saved.actions
    return source


def _migrated(record: dict[str, Any]) -> dict[str, Any]:
    """With what format 1 did not hold. There, an unbounded action was neither moved nor scaled."""
    (part,) = record["environment"]["action_parts"]
    scale = [
        ((high + low) / 2, (high - low) / 2) if math.isfinite(high - low) else (0, 1)
        for low, high in zip(part["low"], part["high"], strict=True)
    ]
    if (source := record["environment"])["id"] == "rra/Portfolio-v0" and source["arguments"]:
        arguments = source["arguments"] | {
            "delisting_return": source["arguments"].get("delisting_return", 0.0)
        }
        record = record | {"environment": source | {"arguments": arguments}}
    subclass = None if record["learner"] in LEARNERS else record["learner"]
    added = {
        "subclass": subclass,
        "limit_is_inferred": False,
        "wrappers": [],
        "action_scale": scale,
    }
    return added | record


def _learner(record: dict[str, Any], given: type[Agent[Any]] | None) -> type[Agent[Any]]:
    if given is None and (name := record["subclass"]):
        raise ValueError(f"the agent is of a class of your own: give it again, with learner={name}")
    learner = given or LEARNERS[record["learner"]]
    if record["learner"] not in (learner.algorithm(), learner.__name__):
        raise ValueError(f"the agent is a {record['learner']}, and {learner.__name__} is not")
    return learner


def restore(
    record: dict[str, Any],
    tensors: dict[str, Tensor],
    env: EnvLike | None,
    objective: Aggregator | str | None,
    learner: type[Agent[Any]] | None = None,
    modify: Callable[[Any], object] | None = None,
    **arguments: Any,
) -> Agent[Any]:
    """The agent of a `snapshot`. The `arguments` are for its constructor."""
    record = _migrated(record)
    learner, settings = _learner(record, learner), dict(record["settings"])
    if record.get("own_network") and arguments.get("network") is None:
        raise ValueError("the agent has a network of your own: give it again, with network=...")
    objective = storage.restore_objective(record["objective"], objective)
    source = _world(record, env)
    if source.fixed_size:
        settings["n_envs"] = source.fixed_size
    if issubclass(learner, QLearning):
        arguments = {k: x for k, x in arguments.items() if k not in FOR_NETWORKS}
    settings |= {"seed": record["seed"], "method": record["method"]}
    agent = learner(source, objective, **settings, **arguments)
    if modify:
        modify(agent)
    agent.resume_from(record, tensors)
    return agent


def load(
    path: str | os.PathLike[str],
    env: EnvLike | None = None,
    objective: Aggregator | str | None = None,
    *,
    network: Body | None = None,
    device: str = "cpu",
    compiled: bool | None = None,
    learner: type[Agent[Any]] | None = None,
    modify: Callable[[Any], object] | None = None,
    **arguments: Any,
) -> Agent[Any]:
    """The agent that `save` wrote to the folder.

    An environment that `gymnasium.make` can build, and an objective that `rra.parse` can read,
    come back by themselves. Give your own environment, objective or network again, and a subclass
    as `learner`, with any `arguments` of its own. `modify(agent)` is called before the weights are
    loaded, to replace the layers that the saved agent had replaced.
    """
    if arguments and learner is None:
        raise TypeError(f"load has no option {next(iter(arguments))!r}")
    arguments |= {"network": network, "device": device, "compiled": compiled}
    try:
        return restore(*storage.read(path), env, objective, learner, modify, **arguments)
    except KeyError as error:
        raise ValueError(f"{path} is damaged: it lacks {error}") from None
