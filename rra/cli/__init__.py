"""The `rra` command. Each subcommand imports what it needs, so that `--help` is quick."""

import sys
from collections.abc import Sequence

import tyro

from rra.cli.backtest import backtest
from rra.cli.demo import demo
from rra.cli.explain import explain
from rra.cli.sweep import sweep
from rra.cli.weights import weights


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        tyro.extras.subcommand_cli_from_dict(
            {each.__name__: each for each in (demo, backtest, weights, explain, sweep)},
            prog="rra",
            description="Reinforcement learning for the objective that you really have.",
            args=arguments,
        )
    except (ValueError, OSError) as error:
        sys.exit(f"rra: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
