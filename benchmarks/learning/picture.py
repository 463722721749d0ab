"""The README's picture: one environment and one learner, under three objectives."""

import gymnasium
import numpy as np
from matplotlib.figure import Figure

import rra

OBJECTIVES = {
    "max()": "dives, and is thrown out",
    "mean()": "stays as near as it can",
    "mean() - 0.2*variance()": "keeps its distance steady",
}
COLOUR = "#1450c8"


def episode(objective):
    policy = rra.PPO("rra/Wind-v0", objective, seed=0).learn(500_000).policy()
    env, rewards = gymnasium.make("rra/Wind-v0"), [None]
    places = [env.reset(seed=0)[0]]
    for _ in range(env.spec.max_episode_steps):
        place, reward, *_ = env.step(policy(places[-1], rewards[-1]))
        places.append(place)
        rewards.append(reward)
    return np.array(places), rewards[1:]


if __name__ == "__main__":
    figure, axis = Figure(figsize=(9, 4), layout="constrained"), np.linspace(-2, 2, 200)
    panels = figure.subplots(2, 3, height_ratios=(2.4, 1), sharey="row").T
    for (above, below), (objective, habit) in zip(panels, OBJECTIVES.items(), strict=True):
        places, rewards = episode(objective)
        field = np.exp(-np.hypot(*np.meshgrid(axis, axis)))
        above.imshow(field, "Oranges", extent=(-2, 2, -2, 2), vmin=0.1, vmax=1.4)
        above.plot(*places.T, ".-", color=COLOUR, lw=0.6, ms=3)
        above.set(xlim=(-1.6, 1.6), ylim=(-1.2, 1.2), xticks=[], yticks=[])
        above.set_title(f"{objective}\n{habit}", fontsize="medium")
        below.plot(rewards, color=COLOUR, lw=1)
        below.set(ylim=(0, 100), xlabel="step")
        below.spines[["top", "right"]].set_visible(False)
        print(objective, rra.parse(objective)(rewards))
    panels[0][1].set_ylabel("reward")
    figure.savefig("docs/objectives.png", dpi=100)
