import itertools
import re
import shlex
import sys
import time
import tomllib
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import tyro

from rra.cli.hyperparameters import Hyperparameters
from rra.cli.parsing import Flat, Unset, UnsetSteps
from rra.cli.showing import bar, print_figures, print_json
from rra.experiments.runs.options import Options
from rra.experiments.user_files.own_code import OwnCode, is_path, name_in
from rra.settings.checks import whole_number

if TYPE_CHECKING:
    from rra.agents import Agent, Progress
    from rra.experiments.runs.run import Run


def _arguments(flag: str, pairs: tuple[str, ...]) -> dict[str, Any]:
    """Returns the values of NAME=VALUE pairs, each read as TOML if it can be."""
    arguments = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals:
            raise ValueError(f"{flag} takes NAME=VALUE, not {pair!r}")
        try:
            spelt = text.lower() if text in ("True", "False") else text
            arguments[name] = None if text == "None" else tomllib.loads(f"x = {spelt}")["x"]
        except tomllib.TOMLDecodeError:
            arguments[name] = text
    return arguments


def _new_folder(environment: str, learner: str) -> Path:
    name = re.sub(r"-v\d+$", "", re.split("[:/]", environment)[-1])
    learner = name_in(learner)
    folders = (Path("runs", f"{name}-{learner}-{number}".lower()) for number in itertools.count(1))
    Path("runs").mkdir(exist_ok=True)
    while True:
        try:
            (folder := next(folders)).mkdir()  # which claims it, against a run begun beside this
        except FileExistsError:
            continue
        return folder


def train(
    env: Annotated[str, tyro.conf.arg(metavar="ENV")],
    /,
    algo: Annotated[Unset[str], tyro.conf.arg(aliases=["--learner"])] = None,
    objective: Unset[str] = None,
    steps: UnsetSteps = None,
    seed: Unset[int] = None,
    out: Unset[Path] = None,
    overwrite: bool = False,
    method: Unset[str] = None,
    env_args: Annotated[Unset[tuple[str, ...]], tyro.conf.arg(metavar="NAME=VALUE ...")] = None,
    network: Unset[str] = None,
    set: Annotated[Unset[tuple[str, ...]], tyro.conf.arg(metavar="NAME=VALUE ...")] = None,
    episodes: Unset[int] = None,
    evaluations: Unset[int] = None,
    scores: Unset[tuple[str, ...]] = None,
    json: bool = False,
    running: Flat[Options] = Options(),
    settings: Flat[Hyperparameters] = Hyperparameters(),
) -> None:
    """Train an agent, into a folder. Ctrl-C saves it for `rra resume`.

    Args:
        env: A Gymnasium id; your own, as MODULE:NAME; or a TOML file of these options.
        algo: QLearning, DQN, A2C, PPO (the default), TD3 or SAC; or your subclass, as MODULE:NAME.
        objective: Such as "max()", or your own, as MODULE:NAME. By default "dsum(0.99)".
        steps: Of the environment. By default 100,000.
        seed: Decides all that is random. By default 0.
        out: The run's folder. By default a new one in runs/.
        overwrite: Replace a run that is there.
        method: auto (the default), suffix or episode.
        env_args: For the environment, such as max_episode_steps=200.
        network: Your function from a number of inputs to a torch module, as MODULE:NAME.
        set: Any settings, such as a subclass's own, or a schedule: clip_range=[0.2,0.05].
        episodes: For the evaluation at the end. By default 100.
        evaluations: Short ones on the way, which choose the best agent. By default 10.
        scores: More objectives to score it on.
        json: Print the result as JSON.
        running: These change no result.
        settings: An environment's preset goes over these defaults.
    """
    from rra.experiments.runs.plan import Plan, environment_of, read_plan
    from rra.experiments.runs.run import Run
    from rra.experiments.runs.tensorboard import summary_writer
    from rra.storage.files import claimed

    given = asdict(read_plan(Path(env)) if env.lower().endswith(".toml") else Plan({"id": env}))
    flags: dict[str, Any] = {
        "learner": algo,
        "objective": objective,
        "steps": steps,
        "seed": seed,
        "method": method,
    }
    flags |= {"episodes": episodes, "evaluations": evaluations, "scores": scores and list(scores)}
    chosen = asdict(settings) | {"network": network}
    given |= {name: x for name, x in flags.items() if x is not None}
    given["environment"] = environment_of(
        given["environment"], _arguments("--env-args", env_args or ())
    )
    given["settings"] |= {name: x for name, x in chosen.items() if x is not None}
    given["settings"] |= _arguments("--set", set or ())
    plan = Plan.of(**given)
    if running.tensorboard:
        summary_writer()  # all that can be refused comes before a folder is made
    with plan.make_agent(running.device) as agent:
        run = Run(out or _new_folder(plan.environment["id"], plan.learner), plan)
        with claimed(run.folder), run.afresh(overwrite) as new:
            result = _train(new, agent, running, run.folder)
    _print(run, result, json)


def resume(
    folder: Annotated[Path, tyro.conf.arg(metavar="DIR")],
    /,
    steps: UnsetSteps = None,
    json: bool = False,
    own: Flat[OwnCode] = OwnCode(),
    running: Flat[Options] = Options(),
) -> None:
    """Go on with a run, from its latest checkpoint.

    Args:
        folder: Of the run.
        steps: A larger total, to train on past the run's end.
        json: Print the result as JSON.
        own: Code that a folder names is never run, so give yours again.
        running: These change no result.
    """
    from rra.experiments.runs.run import Run
    from rra.storage.files import claimed

    old = Run.open(folder)
    stored = old.replacement() or old
    run, result = stored, stored.result()
    if not result or steps not in (None, stored.plan.steps) or own.scores:
        run, result = replace(stored, plan=stored.plan.given(own)), None
        if steps is not None:
            run = replace(run, plan=replace(run.plan, steps=whole_number("steps", steps, 0)))
    elif stored is old:
        return _print(stored, result, json)
    with claimed(folder):
        if not result:
            with run.agent(running.device) as agent:
                run.require_its_environment(agent)
                if run.code_has_changed():
                    print(
                        "Your code or its files have been edited since the run began.",
                        file=sys.stderr,
                    )
                result = _train(run, agent, running, folder)
        if stored is not old:
            old.give_way_to(run)
    return _print(replace(run, folder=folder), result, json)


def _train(run: "Run", agent: "Agent[Any]", running: Options, folder: Path) -> dict[str, Any]:
    """Trains under a progress bar, and returns the result. `folder` is the one the user named."""
    from rra.experiments.runs import training

    shown_at, objective = 0.0, run.plan.objective

    def watch(progress: "Progress") -> None:
        nonlocal shown_at
        if time.monotonic() > shown_at + 0.25:
            value = f"{objective} = {progress.recent.value:.4g}" if progress.recent else ""
            update(completed=progress.steps, description=value)
            shown_at = time.monotonic()

    own = [word for flag, path in run.plan.own.items() for word in (f"--{flag}", path)]
    own += ["--device", running.device] if running.device else []
    own += ["--scores", *run.plan.scores] if any(map(is_path, run.plan.scores)) else []
    try:
        with bar(run.plan.steps, agent.steps) as update:
            return training.train(run, agent, running, watch)
    except training.Stopped as stop:
        command = shlex.join(["rra", "resume", str(folder), *own])
        raise KeyboardInterrupt(f"{stop}. Go on with: {command}") from None


def _print(run: "Run", result: dict[str, Any], json: bool) -> None:
    if json:
        print_json({"folder": str(run.folder), "steps": run.plan.steps} | result)
    else:
        print_figures(run.plan.objective, run.plan.episodes, result)
        print(
            f"{run.folder} has trained for {run.plan.steps:,} steps, in {result['seconds']:.0f} s."
        )
