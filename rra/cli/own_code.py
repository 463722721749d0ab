"""The options that give a run's code again."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rra.cli.parsing import Unset

if TYPE_CHECKING:
    from rra.experiments.run import Run


@dataclass(frozen=True)
class OwnCode:
    env: Unset[str] = None
    """Your environment, as MODULE:NAME. Code that a folder names is never run."""
    objective: Unset[str] = None
    """Your aggregator, likewise."""
    network: Unset[str] = None
    """Your network, likewise."""
    scores: Unset[tuple[str, ...]] = None
    """More objectives to score the agent on. By default the run's built-in ones."""

    def open(self, folder: Path) -> "Run":
        from rra.experiments.run import Run

        given = self.env, self.objective, self.network, self.scores
        return Run(folder, Run.open(folder).plan.given(*given))
