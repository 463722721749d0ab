"""Sweeps: many trainings from one TOML file."""

from rra.experiments.runner import run_sweep
from rra.experiments.summary import Row, summarise
from rra.experiments.sweep import Trial, read_sweep

__all__ = ["Row", "Trial", "read_sweep", "run_sweep", "summarise"]
