"""Objectives: how they are defined, combined, written as text and checked."""

from rra.algebra.aggregator import Aggregator
from rra.algebra.laws import check_laws
from rra.algebra.parser import as_objective, parse

__all__ = ["Aggregator", "as_objective", "check_laws", "parse"]
