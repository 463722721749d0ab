"""Opens a saved agent. Nothing in the folder is run, and nothing that it names is imported."""

import os
from typing import Any

import gymnasium
from torch import Tensor

from rra import storage
from rra.agents.a2c import A2C
from rra.agents.agent import Agent
from rra.agents.dqn import DQN
from rra.agents.networks import Body
from rra.agents.ppo import PPO
from rra.agents.q_learning import QLearning
from rra.agents.sac import SAC
from rra.agents.td3 import TD3
from rra.agents.world import EnvLike, World, world_of
from rra.algebra import Aggregator

LEARNERS: dict[str, type[Agent[Any]]] = {
    each.__name__: each for each in (QLearning, DQN, A2C, PPO, TD3, SAC)
}


def _world(saved: World, env: EnvLike | None) -> World:
    if env is None:
        spec = gymnasium.registry.get(str(saved.id))  # unlike `make`, this imports no "module:id"
        if spec is None or saved.arguments is None:
            return saved
        arguments = saved.arguments
        env = lambda: gymnasium.make(spec, max_episode_steps=saved.time_limit or -1, **arguments)  # noqa: E731
    world = world_of(env)
    if world.action_parts != saved.action_parts:
        raise ValueError(
            f"the agent was trained with the actions {saved.action_parts}, not {world.action_parts}"
        )
    # A dict's keys may come in another order; the network knows them in the saved one.
    outlines = [
        sorted(
            (str(x.path), x.shape, x.discrete and (x.low, x.high)) for x in each.observation_parts
        )
        for each in (saved, world)
    ]
    if outlines[0] != outlines[1]:
        raise ValueError(
            f"the agent was trained with the observations {outlines[0]}, not {outlines[1]}"
        )
    world.observation_parts, world.observations = saved.observation_parts, saved.observations
    return world


def restore(
    record: dict[str, Any],
    tensors: dict[str, Tensor],
    env: EnvLike | None,
    objective: Aggregator | str | None,
    **options: Any,
) -> Agent[Any]:
    """The agent of a `snapshot`. The `options` are for a learner with networks."""
    learner, settings = LEARNERS[record["learner"]], dict(record["settings"])
    if record.get("own_network") and options.get("network") is None:
        raise ValueError("the agent has a network of your own: give it again, with network=...")
    world = _world(World.described(record["environment"]), env)
    if world.fixed_size:
        settings["n_envs"] = world.fixed_size
    if learner is not QLearning:
        settings |= options
    objective = storage.restore_objective(record["objective"], objective)
    agent = learner(world, objective, seed=record["seed"], method=record["method"], **settings)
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
) -> Agent[Any]:
    """The agent that `save` wrote to the folder.

    An environment that `gymnasium.make` can build, and an objective that `rra.parse` can read,
    come back by themselves. Give your own environment, objective or network again.
    """
    try:
        options: dict[str, Any] = {"network": network, "device": device, "compiled": compiled}
        return restore(*storage.read(path), env, objective, **options)
    except KeyError as error:
        raise ValueError(f"{path} is damaged: it lacks {error}") from None
