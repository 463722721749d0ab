from pathlib import Path
from typing import Annotated

import tyro

from rra.cli.parsing import Flat, Unset
from rra.cli.showing import print_figures, print_json
from rra.cli.train import OwnCode


def evaluate(
    folder: Annotated[Path, tyro.conf.arg(metavar="DIR")],
    /,
    episodes: int = 100,
    best: bool = False,
    seed: Unset[int] = None,
    scores: tuple[str, ...] = (),
    gif: Unset[Path] = None,
    device: str = "cpu",
    json: bool = False,
    own: Flat[OwnCode] = OwnCode(),
) -> None:
    """Play a saved agent's deterministic policy, on episodes that training never saw.

    Args:
        folder: Of a run, or of a saved agent.
        episodes: How many.
        best: The run's best agent, in place of its latest.
        seed: Of the episodes. By default the run's.
        scores: More objectives to score them on.
        gif: Record one more episode to this file.
        device: Where the networks live.
        json: Print the result as JSON, with each episode's.
        own: If the run has any.
    """
    from rra.experiments.filming import film
    from rra.experiments.metrics import figures_of
    from rra.experiments.plan import objective_of
    from rra.experiments.run import BEST

    plan, others = own.open(folder).plan, {text: objective_of(text) for text in scores}
    agent = plan.load_agent(folder / BEST if best else folder, device)
    evaluation = agent.evaluate(episodes, seed=seed)
    if gif:
        env = plan.make_environment(render_mode="rgb_array")
        film(agent, env, gif, agent.seed if seed is None else seed)
    figures = figures_of(evaluation)
    figures["scores"] = {text: evaluation.score(x).value for text, x in others.items()}
    if json:
        each = {x: getattr(evaluation, x).tolist() for x in ("values", "returns", "lengths")}
        print_json({"objective": plan.objective, "steps": agent.steps} | figures | each)
    else:
        print_figures(plan.objective, episodes, figures)
