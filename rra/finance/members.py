"""One member of a fold's ensemble: its training, its selection on validation, and its orders."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rra.agents import LEARNERS, Agent, Progress
from rra.agents.base.agent import Snapshot
from rra.algebra import Aggregator, as_objective
from rra.finance.bootstrap import bootstrap_differences
from rra.finance.inputs import Inputs
from rra.finance.quantities import INFO_KEYS, QUANTITIES, episodic_value
from rra.finance.splits import Split
from rra.storage.nesting import put_together
from rra_envs.base.simulation import Array
from rra_envs.markets.shaping import Shaped
from rra_envs.markets.tilts import Tilts

_VALIDATIONS, _BOOTSTRAP_DRAWS = 8, 100


@dataclass(frozen=True)
class Training:
    """What to train: the same for every fold and seed of one strategy."""

    learner: str
    objective: Aggregator
    settings: dict[str, Any]
    steps: int
    shape: str | None = None
    """The name of a shaped reward, for a learned baseline, or None for plain returns."""

    def agent(self, inputs: Inputs, split: Split, seed: int) -> Agent[Any]:
        """Returns an untrained agent, whose environment has no price past the training window."""
        warm_up = min(inputs.periods_per_year, split.validation) // 4  # rows for the signals
        env = inputs.until(split.validation).environment(max(split.training, int(warm_up)))
        settings = self.settings
        if env.delay:  # a reward then comes from an earlier step's order
            on_policy = hasattr(LEARNERS[self.learner].Settings, "gae_lambda")
            long_horizon = {"gae_lambda": math.sqrt(env.delay / (env.delay + 1))}
            settings = (long_horizon if on_policy else {"n_steps": env.delay + 1}) | settings
        simulation = Shaped(env, self.shape, env.time_limit) if self.shape else env
        return LEARNERS[self.learner](simulation, self.objective, seed=seed, **settings)


class Member(NamedTuple):
    """A trained agent, with its result on the validation window."""

    snapshot: Snapshot
    gain: float
    """The agent's objective minus that of equal weights."""
    shrinkage_factor: float
    """Multiplies its deviation from equal weights, from 0 to 1. It is stored as "trust"."""


def _rollout(env: Tilts, agent: Agent[Any] | None, dates: range) -> tuple[Array, Array]:
    """Trades on these dates, and returns the orders [decision, asset] and their outcomes.

    The outcomes are a table [decision, quantity]. With no agent, it holds equal weights.
    """
    state, random = env.state_at(np.array([dates[0]]), len(dates)), np.random.default_rng(0)
    orders, table = (np.empty((len(dates), x)) for x in (env.market.assets, len(QUANTITIES)))
    policy, action, reward, info = agent and agent.policy(), env.equal_weights, None, None
    for step in range(len(dates)):
        if agent and policy:
            mid_episode = step % (agent.env_source.time_limit or 1)
            action = policy(env.observe(state), reward if mid_episode else None, info)
        reward, _, _, info = env.transition(state, action, random)
        orders[step], table[step] = (
            info["weights"][0],
            [reward[0], *(info[x][0] for x in INFO_KEYS)],
        )
    return orders, table


def _decisions_from(row: int, decisions: range) -> range:
    """Returns the same schedule of decisions, but starting at the first on or after `row`."""
    first = row + (decisions.start - row) % decisions.step
    return range(first, decisions.stop, decisions.step)


def orders_of(
    agent: Agent[Any], shrinkage_factor: float, inputs: Inputs, split: Split, decisions: range
) -> Array:
    """Returns the agent's orders [decision, asset], shrunk towards equal weights.

    The agent trades through the validation window first, so that it starts the test with its
    running statistics warmed up.
    """
    env = inputs.until(decisions[-1]).environment()
    dates = _decisions_from(split.validation, decisions)
    own, equal = (_rollout(env, x, dates)[0][-len(decisions) :] for x in (agent, None))
    return np.asarray(equal + shrinkage_factor * (own - equal))


def train(
    training: Training, goal: Aggregator, inputs: Inputs, split: Split, decisions: range, seed: int
) -> tuple[Member, Array]:
    """Trains an agent, and keeps the checkpoint with the best `goal` on the validation window.

    Returns it as a member, with its orders [decision, asset] in the test window.
    """
    agent, env = training.agent(inputs, split, seed), inputs.until(split.test).environment()
    if getattr(agent.settings, "calibrate", False):
        goal = as_objective(agent.settings.rank_by)
    score, step = episodic_value(goal, agent.env_source.time_limit or 1), decisions.step
    dates = _decisions_from(split.validation, range(split.test, split.test - step + 1, step))
    equal = _rollout(env, None, dates)[1]
    best, validations = (-math.inf, equal, agent.snapshot()), 0

    def validate(progress: Progress) -> None:
        nonlocal best, validations
        if (due := progress.steps * _VALIDATIONS // progress.total) > validations:
            validations, table = due, _rollout(env, agent, dates)[1]
            if (value := score(table)) > best[0]:
                best = value, table, agent.snapshot()

    agent.learn(training.steps, validate)
    _, table, snapshot = best
    agent.load_state_dict(put_together(snapshot.record["state"], snapshot.tensors))
    # The best of several checkpoints usually beats equal weights by chance (selection bias), so
    # the gain is shrunk according to its standard error.
    gain = score(table) - score(equal)
    standard_error = bootstrap_differences(score, table, equal, _BOOTSTRAP_DRAWS).std()
    has_gain = gain > 0 and math.isfinite(standard_error)
    factor = float(1 / (1 + (standard_error / gain) ** 2)) if has_gain else 0.0
    return Member(snapshot, gain, factor), orders_of(agent, factor, inputs, split, decisions)
