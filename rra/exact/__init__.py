"""The exact optimum of any per-episode objective, on a finite MDP."""

from rra.exact.solver import Solution, solve

__all__ = ["Solution", "solve"]
