"""One member of a fold's ensemble: trained, chosen on validation, and then asked for orders."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rra.agents import LEARNERS, Agent, Progress
from rra.agents.base.agent import Snapshot
from rra.algebra import Aggregator, as_objective
from rra.finance.bootstrap import differences
from rra.finance.inputs import Inputs
from rra.finance.splits import Split
from rra.finance.verdict import value_of
from rra_envs.base.simulation import Array
from rra_envs.markets.shaping import Shaped
from rra_envs.markets.tilts import Tilts

_CHECKS, _DRAWS = 8, 100


@dataclass(frozen=True)
class Training:
    learner: str
    objective: Aggregator
    settings: dict[str, Any]
    steps: int
    shape: str | None = None
    """Of a hand-shaped reward."""

    def agent(self, inputs: Inputs, split: Split, seed: int) -> Agent[Any]:
        """Its environment holds no price past the training window."""
        settling = min(inputs.year, split.validation) // 4  # of the signals
        env = inputs.until(split.validation).environment(max(split.training, int(settling)))
        settings = self.settings
        if env.delay:  # a reward is then owed to an earlier step's order
            on_policy = hasattr(LEARNERS[self.learner].Settings, "gae_lambda")
            far = {"gae_lambda": math.sqrt(env.delay / (env.delay + 1))}
            settings = (far if on_policy else {"n_steps": env.delay + 1}) | settings
        rules = Shaped(env, self.shape, env.time_limit) if self.shape else env
        return LEARNERS[self.learner](rules, self.objective, seed=seed, **settings)


class Member(NamedTuple):
    snapshot: Snapshot
    gain: float
    """Of the objective over equal weights', on validation."""
    trust: float
    """How far its orders may leave equal weights, from 0 to 1."""


def _walk(env: Tilts, agent: Agent[Any] | None, dates: range) -> tuple[Array, Array]:
    """The orders and the rewards, deciding on these dates. No agent means equal weights."""
    state, random = env.state_at(np.array([dates[0]]), len(dates)), np.random.default_rng(0)
    orders, rewards = np.empty((len(dates), env.market.assets)), np.empty(len(dates))
    policy, action = agent and agent.policy(), env.equal_weights
    for step in range(len(dates)):
        if agent and policy:
            going_on = step % (agent.env_source.time_limit or 1)
            action = policy(env.observe(state), rewards[step - 1] if going_on else None)
        reward, _, _, info = env.advance(state, action, random)
        orders[step], rewards[step] = info["weights"][0], reward[0]
    return orders, rewards


def _from(row: int, decisions: range) -> range:
    """The decisions' own rhythm, from about that row."""
    first = row + (decisions.start - row) % decisions.step
    return range(first, decisions.stop, decisions.step)


def orders_of(
    agent: Agent[Any], trust: float, inputs: Inputs, split: Split, decisions: range
) -> Array:
    """[decision, asset]. It trades through the validation first, to start in its stride."""
    env, dates = inputs.until(decisions[-1]).environment(), _from(split.validation, decisions)
    own, equal = (_walk(env, x, dates)[0][-len(decisions) :] for x in (agent, None))
    return np.asarray(equal + trust * (own - equal))


def train(
    training: Training, goal: Aggregator, inputs: Inputs, split: Split, decisions: range, seed: int
) -> tuple[Member, Array]:
    """The member that does best by the `goal` on validation, and its orders in the test."""
    agent, env = training.agent(inputs, split, seed), inputs.until(split.test).environment()
    if getattr(agent.settings, "calibrate", False):
        goal = as_objective(agent.settings.rank_by)
    judge, step = value_of(goal, agent.env_source.time_limit or 1), decisions.step
    dates = _from(split.validation, range(split.test, split.test - step + 1, step))
    equal = _walk(env, None, dates)[1]
    best, checks = (-math.inf, equal, agent.snapshot()), 0

    def check(progress: Progress) -> None:
        nonlocal best, checks
        if (due := progress.steps * _CHECKS // progress.total) > checks:
            checks, rewards = due, _walk(env, agent, dates)[1]
            if (value := judge(rewards)) > best[0]:
                best = value, rewards, agent.snapshot()

    agent.learn(training.steps, check)
    _, rewards, snapshot = best
    agent.resume_from(*snapshot)
    # The best of several tries beats equal weights by luck, most of the time. So a gain counts
    # only as far as it stands out from its own noise.
    gain, noise = judge(rewards) - judge(equal), differences(judge, rewards, equal, _DRAWS).std()
    trust = 1 / (1 + (noise / gain) ** 2) if gain > 0 and math.isfinite(noise) else 0.0
    return Member(snapshot, gain, float(trust)), orders_of(agent, trust, inputs, split, decisions)
