"""Proximal policy optimisation (arXiv 1707.06347)."""

from dataclasses import dataclass

import torch

from rra.agents.on_policy import OnPolicyAgent, OnPolicySettings, Samples, standardised
from rra.agents.settings import real, whole


@dataclass(frozen=True)
class PPOSettings(OnPolicySettings):
    batch_size: int = whole(256)
    n_epochs: int = whole(10)
    clip_range: float = real(0.2)


class PPO(OnPolicyAgent[PPOSettings]):
    """For discrete or continuous actions. See `Agent` and `DeepAgent` for the arguments."""

    Settings = PPOSettings

    def _improve(self, samples: Samples) -> None:
        samples = samples._replace(advantages=standardised(samples.advantages))
        with torch.no_grad():
            before, _ = self.actor.judge(self.actor(samples.inputs), samples.actions)
        clip, count = self.settings.clip_range, len(before)
        for _ in range(self.settings.n_epochs):
            order = self._tensor(self._random.permutation(count))
            for rows in order.tensor_split(-(-count // self.settings.batch_size)):
                batch = Samples(*(each[rows] for each in samples))
                now, entropy = self.actor.judge(self.actor(batch.inputs), batch.actions)
                ratio = (now - before[rows]).exp()
                clipped = ratio.clamp(1 - clip, 1 + clip)
                gain = torch.minimum(ratio * batch.advantages, clipped * batch.advantages).mean()
                self._descend(gain, entropy, batch)
