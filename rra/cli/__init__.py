"""The `rra` command. Each subcommand imports what it needs, so that `--help` is quick."""

import sys
from collections.abc import Sequence

import tyro

from rra.cli.demo import demo
from rra.cli.explain import explain
from rra.cli.sweep import sweep


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        tyro.extras.subcommand_cli_from_dict(
            {"demo": demo, "explain": explain, "sweep": sweep},
            prog="rra",
            description="Reinforcement learning for the objective that you really have.",
            args=arguments,
        )
    except (ValueError, OSError) as error:
        sys.exit(f"rra: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
