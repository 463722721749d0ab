"""Figure 4 of arXiv 2407.13279: episode lengths under three terminal values."""

import json
import multiprocessing
from itertools import product
from pathlib import Path

import gymnasium
import numpy as np
import torch
from matplotlib.figure import Figure

import rra
from rra.agents.acting.evaluation import margin

RESULTS = Path("runs/terminal-values")
GAMMA, SEEDS, POINTS = 0.99, range(5), 20
STEPS = {"DQN": 60_000, "A2C": 300_000}
SETTINGS = {"DQN": {}, "A2C": {"ent_coef": 0.05}}
MULTIPLES = {0: "terminal value 0", 1: "the paper's value", 2: "twice that"}
PANELS = {
    "rra/PositiveMDP-v0": "Theorem 2: longer is better",
    "rra/NegativeMDP-v0": "Theorem 3: 500 is the worst",
    "CartPole-v1": "Theorem 4: longer is better",
    "Acrobot-v1": "Theorem 4: shorter is better",
}


def make(name, seed):
    """The environment and the terminal value. Each seed has a random MDP of its own."""
    if name.startswith("rra/"):
        env = gymnasium.make(name, instance=seed)
        return env, rra.terminal_value(env, GAMMA).value
    reward = 1 if name == "CartPole-v1" else -1
    aligned = rra.terminal_value(gamma=GAMMA, rewards=(reward, reward), deterministic=True)
    return name, 1.001 * (aligned.high if reward > 0 else aligned.low)  # just on the wrong side


def lengths(name, learner, multiple, seed):
    path = RESULTS / f"{name.replace('/', '-')}-{learner}-{multiple}-{seed}.json"
    if not path.exists():
        torch.set_num_threads(1)
        env, terminal = make(name, seed)
        objective = rra.agg.dsum(GAMMA, terminal * multiple)
        agent, found = getattr(rra, learner)(env, objective, seed=seed, **SETTINGS[learner]), []

        def note(progress):
            if progress.steps * POINTS >= (len(found) + 1) * progress.total:
                found.append(agent.evaluate(20).lengths.mean())

        agent.learn(STEPS[learner], note)
        path.write_text(json.dumps(found))
    return json.loads(path.read_text())


if __name__ == "__main__":
    RESULTS.mkdir(parents=True, exist_ok=True)
    with multiprocessing.get_context("spawn").Pool() as pool:
        jobs = list(product(PANELS, STEPS, MULTIPLES, SEEDS))
        curves = np.reshape(pool.starmap(lengths, jobs, 1), (len(PANELS), -1, len(SEEDS), POINTS))
    labels = [f"{x}, {y}" for x, y in product(STEPS, MULTIPLES.values())]
    figure, shares = (
        Figure(figsize=(12, 3.4), layout="constrained"),
        np.arange(1, POINTS + 1) / POINTS,
    )
    print("| environment |", " | ".join(labels), "|")
    for axes, name, panel in zip(figure.subplots(1, 4, sharey=True), PANELS, curves, strict=True):
        print(f"| {name} |", *(f"{x[:, -1].mean():.0f} ± {margin(x[:, -1]):.0f} |" for x in panel))
        for index, runs in enumerate(panel):
            mean, half, colour = runs.mean(axis=0), [*map(margin, runs.T)], f"C{index % 3}"
            axes.plot(shares, mean, "-" if index < 3 else "--", color=colour)
            axes.fill_between(shares, mean - half, mean + half, color=colour, alpha=0.12, lw=0)
        axes.set(ylim=(0, 520), xlabel="share of training")
        axes.set_title(f"{name}\n{PANELS[name]}", fontsize="medium")
    figure.axes[0].set_ylabel("episode length")
    figure.legend(
        figure.axes[0].lines,
        labels,
        loc="outside lower center",
        ncols=6,
        frameon=False,
        fontsize="small",
    )
    figure.savefig(RESULTS / "terminal-values.png", dpi=90)
