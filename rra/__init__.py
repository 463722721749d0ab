"""Reinforcement learning for any objective that can be written as (init, update, post)."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from rra.settings.learners import SETTINGS

if find_spec("gymnasium"):
    import rra_envs  # noqa: F401  (registers the rra/ environments)

if TYPE_CHECKING:
    from rra import agg as agg
    from rra import finance as finance
    from rra.agents import *  # noqa: F403
    from rra.algebra import Aggregator as Aggregator
    from rra.algebra import check_laws as check_laws
    from rra.algebra import parse as parse
    from rra.alignment import Calibrator as Calibrator
    from rra.alignment import diagnose as diagnose
    from rra.alignment import suboptimality_bound as suboptimality_bound
    from rra.alignment import terminal_value as terminal_value
    from rra.exact import solve as solve
    from rra.experiments.runs.tensorboard import TensorBoard as TensorBoard
    from rra.targets import Tracker as Tracker
    from rra.targets import episode_returns as episode_returns
    from rra.targets import explain as explain
    from rra.targets import gae as gae
    from rra.targets import returns as returns
    from rra.targets import running as running
    from rra.targets import signals as signals
    from rra.targets import statistics as statistics

# Each name loads when first used: importing torch takes seconds, and `rra --help` must not.
_EXPORTS = {
    "algebra": ["Aggregator", "check_laws", "parse"],
    "targets": [
        "Tracker",
        "episode_returns",
        "explain",
        "gae",
        "returns",
        "running",
        "signals",
        "statistics",
    ],
    "exact": ["solve"],
    "alignment": ["Calibrator", "diagnose", "suboptimality_bound", "terminal_value"],
    "agents": [
        *SETTINGS,
        "ContinuousQCritic",
        "DiscreteQCritic",
        "Network",
        "ObjectiveWrapper",
        "OffPolicyAgent",
        "OnPolicyAgent",
        "ReplayBatch",
        "Rollout",
        "RolloutBatch",
        "TrainingError",
        "captured",
        "frozen_copy",
        "load",
        "polyak_update",
    ],
    "experiments.runs.tensorboard": ["TensorBoard"],
}
_MODULES = ["agg", "finance"]
__all__ = [*_MODULES, *(name for names in _EXPORTS.values() for name in names)]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"rra.{name}")
    for package, names in _EXPORTS.items():
        if name in names:
            globals()[name] = getattr(import_module(f"rra.{package}"), name)
            return globals()[name]
    raise AttributeError(f"module 'rra' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
