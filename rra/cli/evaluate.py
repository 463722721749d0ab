import sys
from pathlib import Path
from typing import Annotated

import tyro

from rra.cli.parsing import Flat, Unset
from rra.cli.showing import print_figures, print_json
from rra.experiments.user_files.own_code import OwnCode, objective_of


def evaluate(
    folder: Annotated[Path, tyro.conf.arg(metavar="DIR")],
    /,
    episodes: int = 100,
    best: bool = False,
    seed: Unset[int] = None,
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
        gif: Record one more episode to this file.
        device: Where the networks live.
        json: Print the result as JSON, with each episode's.
        own: Code that a folder names is never run, so give yours again.
    """
    from rra.experiments.reports.filming import film
    from rra.experiments.runs.run import BEST, Run

    if gif and gif.suffix.lower() != ".gif":
        raise ValueError(f"--gif takes a name that ends in .gif, not {gif.name}")
    plan = Run.open(folder).plan.given(own)
    if Run(folder, plan).replacement():
        print(
            f"The run that is to replace {folder} is unfinished: this is the old.", file=sys.stderr
        )
    with plan.load_agent(folder / BEST if best else folder, device) as agent:
        evaluation = agent.evaluate(episodes, seed=seed, quantities=plan.scored_quantities)
    if gif:
        env = plan.make_environment(render_mode="rgb_array")
        film(agent, env, gif, agent.seed if seed is None else seed)
    figures = evaluation.figures()
    figures["scores"] = {text: evaluation.score(objective_of(text)).value for text in plan.scores}
    if json:
        each = {x: getattr(evaluation, x).tolist() for x in ("values", "returns", "lengths")}
        print_json({"objective": plan.objective, "steps": agent.steps} | figures | each)
    else:
        print_figures(plan.objective, episodes, figures)
