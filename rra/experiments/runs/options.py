"""How a run is carried out. Nothing here imports torch, so that `--help` can show it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    device: str | None = None
    """Where the networks live: cpu, by default, or cuda."""
    tensorboard: bool = False
    """Write the metrics for TensorBoard too."""
    checkpoint_seconds: float = 30.0
    """The seconds between checkpoints, or more where saving would take over 5% of the time."""
