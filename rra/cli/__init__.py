"""The `rra` command. Each subcommand imports what it needs, so that `--help` is quick."""

import os
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path

import tyro

from rra.cli.backtest import backtest
from rra.cli.demo import demo
from rra.cli.evaluate import evaluate
from rra.cli.explain import explain
from rra.cli.parsing import parse
from rra.cli.report import report
from rra.cli.sweep import sweep
from rra.cli.train import resume, train
from rra.cli.weights import weights
from rra.experiments.user_files.own_code import library_folders
from rra.settings.checks import one_of

COMMANDS: dict[str, Callable[..., None]] = {
    "demo": demo,
    "train": train,
    "resume": resume,
    "eval": evaluate,
    "report": report,
    "sweep": sweep,
    "backtest": backtest,
    "weights": weights,
    "explain": explain,
}


def _one_line(error: Exception) -> str:
    """Returns the error as one line, with the file and line if it came from the user's code."""
    expected = isinstance(error, ValueError | TypeError | OSError)
    text = " ".join((str(error) if expected else f"{type(error).__name__}: {error}").split())
    ours = library_folders()
    ours += [*sys.modules["rra"].__path__, *sys.modules["rra_envs"].__path__, "<"]
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith(tuple(ours)) and "rra_kernels" not in frame.filename:
            return f"{text} ({Path(frame.filename).name}, line {frame.lineno})"
    return text


def main(arguments: Sequence[str] | None = None) -> None:
    name, *rest = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that workers are ended
    try:
        if name in ("-h", "--help"):
            about = "Reinforcement learning for the objective that you really have."
            tyro.extras.subcommand_cli_from_dict(
                COMMANDS, prog="rra", description=about, args=[name]
            )
        name = one_of(name, COMMANDS, "command")
        parse(COMMANDS[name], name, rest)()
    except KeyboardInterrupt as stop:
        print(f"rra: stopped{f', and {stop}' if str(stop) else ''}", file=sys.stderr)
        sys.exit(130)
    except Exception as error:
        if os.environ.get("RRA_TRACEBACK"):
            raise
        sys.exit(f"rra: {_one_line(error)}")
    finally:
        signal.signal(signal.SIGTERM, before)
