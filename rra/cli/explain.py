from typing import Literal

from rra.experiments.user_files.own_code import objective_of


def explain(objective: str, /, source: Literal["numba", "triton"] | None = None) -> None:
    """Show an objective's statistics, its Bellman equation, and the method that trains it.

    Args:
        objective: An expression such as "dsum(0.99) - 0.5*variance()", or your own as MODULE:NAME.
        source: Also print the generated kernel for this back end.
    """
    from rra import targets

    print(targets.explain(objective_of(objective), source))
