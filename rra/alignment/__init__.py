"""Aligns the discounted return with the total (arXiv 2407.13279)."""

from rra.alignment.calibration import Calibrator
from rra.alignment.diagnosis import Diagnosis, diagnose, suboptimality_bound
from rra.alignment.terminal import TerminalValue, terminal_value

__all__ = [
    "Calibrator",
    "Diagnosis",
    "TerminalValue",
    "diagnose",
    "suboptimality_bound",
    "terminal_value",
]
