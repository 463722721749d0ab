"""Opens a saved agent. Nothing in the folder is run, and nothing that it names is imported."""

import json
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from rra import storage
from rra.agents.algorithms import LEARNERS
from rra.agents.base.agent import Agent
from rra.agents.base.deep import MODIFY_ADVICE, DeepAgent
from rra.agents.networks.modules import Body
from rra.agents.sampling.spaces import ActionSpec
from rra.agents.saving.migrations import migrate_description, migrate_state
from rra.agents.sources.kinds import EnvLike, VectorSource, source_of
from rra.agents.sources.source import EnvSource
from rra.algebra import Aggregator
from rra.storage.nesting import put_together
from rra_envs.base import registry

FOR_NETWORKS = "network", "device", "compiled"
"""The arguments that only a learner with networks takes."""


def _env_source(record: dict[str, Any], env: EnvLike | None) -> EnvSource:
    """Returns the source of `env`, or of the saved environment, if it fits the saved spaces."""
    saved, limit = EnvSource.from_dict(record["environment"]), record["settings"].get("time_limit")
    saved.actions = ActionSpec(saved.action_parts, record["action_scale"])
    saved.limit_is_inferred = record["limit_is_inferred"]
    if record["masked"]:
        saved.use_action_masks()
    if by_id := env is None:
        spec = registry.spec_of(str(saved.id))
        if spec is None or saved.arguments is None:
            return saved
        steps = -1 if saved.limit_is_inferred else saved.time_limit or -1
        env = partial(registry.make, spec.id, max_episode_steps=steps, **saved.arguments)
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
    if record["masked"]:
        if not source.gives_masks():
            raise ValueError(
                "the agent was trained with action masks, and this environment has none"
            )
        source.use_action_masks()
    return source


def _learner(record: dict[str, Any], given: type[Agent[Any]] | None) -> type[Agent[Any]]:
    if given is None and (name := record["subclass"]):
        raise ValueError(f"the agent is of a class of your own: give it again, with learner={name}")
    learner = given or LEARNERS[record["learner"]]
    if record["learner"] not in (learner.algorithm(), learner.__name__):
        raise ValueError(f"the agent is a {record['learner']}, and {learner.__name__} is not")
    return learner


def has_the_environment_of(agent: Agent[Any], record: dict[str, Any]) -> bool:
    """Whether a saved agent trained on as many of this one's environments, as far as shows."""
    saved, ours = record["environment"], agent.env_source.to_dict()
    ours |= {"arguments": None} if saved["arguments"] is None else {}  # they were not known
    counts = agent.settings.n_envs, record["settings"]["n_envs"]
    return json.dumps(ours) == json.dumps(saved) and counts[0] == counts[1]


def _require_same_inputs_and_layers(agent: Agent[Any], record: dict[str, Any]) -> None:
    ours = agent.description()
    if ours["features"] != record["features"]:
        raise ValueError(
            f"the agent was trained to see {record['features']}, but with this environment and "
            f"objective it would see {ours['features']}"
        )
    if not record.get("own_network") and record.get("layers") not in (None, ours.get("layers")):
        raise ValueError(f"the saved agent has other layers than this one{MODIFY_ADVICE}")


def _require_same_behaviour(agent: Agent[Any], record: dict[str, Any]) -> None:
    if right := record.get("behaviour"):
        slack = 0.01 * max(map(abs, right))  # for another device's rounding
        if not np.allclose(agent.description()["behaviour"], right, rtol=0, atol=slack):
            raise ValueError("this network fits the saved weights, but computes something else")


def restore(
    record: dict[str, Any],
    tensors: dict[str, Tensor],
    env: EnvLike | None,
    objective: Aggregator | str | None,
    learner: type[Agent[Any]] | None = None,
    modify: Callable[[Any], object] | None = None,
    **arguments: Any,
) -> Agent[Any]:
    """Returns the agent of a `snapshot`. The `arguments` are for its constructor."""
    record, is_current = migrate_description(record), "state" in record
    learner, settings = _learner(record, learner), dict(record["settings"])
    for name in [*record["unsaved_settings"], *["network"] * record.get("own_network", False)]:
        if arguments.get(name) is None:
            raise ValueError(f"the agent has a {name} of your own: give it again, with {name}=...")
    objective = storage.restore_objective(record["objective"], objective)
    source = _env_source(record, env)
    if source.fixed_size:
        settings["n_envs"] = source.fixed_size
    if not issubclass(learner, DeepAgent):
        arguments = {k: x for k, x in arguments.items() if k not in FOR_NETWORKS}
    settings |= {"seed": record["seed"], "method": record["method"]}
    agent = learner(source, objective, **settings | arguments)
    if modify:
        modify(agent)
    _require_same_inputs_and_layers(agent, record)
    state = (
        put_together(record["state"], tensors)
        if is_current
        else migrate_state(record, tensors, agent)
    )
    if not has_the_environment_of(agent, record):  # then its stored steps do not apply
        state.pop("training", None)
    for name in arguments.keys() - learner.Settings.fields().keys():  # the caller's value stays
        state["attributes"].pop(name, None)
    agent.load_state_dict(state)
    _require_same_behaviour(agent, record)
    agent._saves = {record["save"]} if "save" in record else set()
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
    """Returns the agent that `save` wrote to the folder.

    An environment that `gymnasium.make` can build, and an objective that `rra.parse` can read,
    come back by themselves. Give your own environment, objective, network or `optimizer` again, and
    a subclass as `learner`, with any `arguments` of its own. `modify(agent)` is called before the
    weights are loaded, to replace the layers that the saved agent had replaced.
    """
    record, tensors = storage.read(path)
    for name in arguments.keys() - {*record.get("unsaved_settings", ())} if learner is None else ():
        raise TypeError(f"load has no option {name!r}")
    arguments |= {"network": network, "device": device, "compiled": compiled}
    try:
        return restore(record, tensors, env, objective, learner, modify, **arguments)
    except KeyError as error:
        raise ValueError(f"{path} is damaged: it lacks {error}") from None
