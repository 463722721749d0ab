"""The format of a saved agent or backtest."""

from rra.storage.folder import read, versions, write
from rra.storage.objectives import describe_objective, restore_objective

__all__ = ["describe_objective", "read", "restore_objective", "versions", "write"]
