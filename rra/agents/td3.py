"""Twin delayed deep deterministic policy gradient (arXiv 1802.09477)."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from rra.agents.networks import Body, Critic, Network
from rra.agents.off_policy import Minibatch, OffPolicyAgent, OffPolicySettings, pick
from rra.agents.optimizer import Follower, Optimizer, frozen_copy
from rra.agents.settings import real, whole
from rra.agents.spaces import Array


@dataclass(frozen=True)
class TD3Settings(OffPolicySettings):
    """Each noise is in units of half an action's range."""

    action_noise: float = real(0.2)
    policy_delay: int = whole(2)
    target_policy_noise: float = real(0.1)
    target_noise_clip: float = real(0.5)


class TD3(OffPolicyAgent[TD3Settings]):
    """For bounded continuous actions. See `Agent` and `DeepAgent` for the arguments."""

    Settings = TD3Settings

    def _networks(self, body: Body, inputs: int) -> dict[str, nn.Module]:
        actions = self.world.actions
        if actions.discrete:
            raise ValueError("TD3 needs a Box action space: for this one, use PPO, A2C, DQN or SAC")
        actions.require_bounds("TD3")
        self.actor = Network(body, inputs, actions.size)
        self.critic = Critic(body, inputs + actions.size, self.method.bounds, twins=2)
        self._target_actor, self._target = frozen_copy(self.actor), frozen_copy(self.critic)
        return {
            "actor": self.actor,
            "critic": self.critic,
            "target_actor": self._target_actor,
            "target": self._target,
        }

    def _prepare(self) -> list[Optimizer]:
        self._actor_optimizer = Optimizer("actor", self.actor)
        self._critic_optimizer = Optimizer("critic", self.critic)
        self._followers = (
            Follower(self._target_actor, self.actor),
            Follower(self._target, self.critic),
        )
        return [self._actor_optimizer, self._critic_optimizer]

    @torch.no_grad()
    def _act(self, states: Array) -> Array:
        return np.tanh(self.actor(self._inputs(states)).numpy(force=True))  # type: ignore[no-any-return]

    def _explore(self, states: Array) -> Array:
        actions = self._act(states)
        noise = self.settings.action_noise * self._random.standard_normal(actions.shape, np.float32)
        return np.asarray(actions + noise).clip(-1, 1)

    def _next_values(self, inputs: Tensor) -> Tensor:
        """The whole statistic of whichever twin scores a smoothed action lower."""
        actions, clip = self._target_actor(inputs).tanh(), self.settings.target_noise_clip
        noise = self.settings.target_policy_noise * self._random.standard_normal(actions.shape)
        actions = (actions + self._tensor(noise.clip(-clip, clip))).clamp(-1, 1)
        twins = self._target(torch.cat([inputs, actions], dim=1))[:, :, 0]
        return pick(twins, self.method.score(twins, inputs).argmin(dim=0), 0)

    def _update(self, batch: Minibatch) -> None:
        with torch.no_grad():
            targets = self._targets(batch, self._next_values(batch.next_inputs))
            self.critic.adapt(targets, self._target)
        predicted = self.critic.standardised(torch.cat([batch.inputs, batch.actions], dim=1))
        self._critic_optimizer.descend(
            self.critic.loss(predicted[:, :, 0], targets), self._learning_rate
        )
        if self._updates % self.settings.policy_delay:
            return
        unsquashed = self.actor(batch.inputs)
        values = self.critic(torch.cat([batch.inputs, unsquashed.tanh()], dim=1), twins=1)[0, :, 0]
        scores = self.method.score(values, batch.inputs)
        # Far out, tanh passes no gradient, and an actor that an early critic sent there would stay.
        stuck = (unsquashed.abs() - 3).relu().square().mean()
        spread, mean = torch.std_mean(scores.detach(), correction=0)
        loss = 0.01 * stuck - scores.mean() / (float(spread + 0.01 * mean.abs()) or 1)
        self._actor_optimizer.descend(loss, self._learning_rate)
        for follower in self._followers:
            follower.move(self._tau)
