"""An agent's settings during training, in which a scheduled one has its current value."""

import dataclasses
import json
from typing import Any

import torch

from rra.settings.base import Settings
from rra.settings.schedules import Schedule


class ScheduledSettings[S: Settings]:
    def __init__(self, declared: S, device: torch.device) -> None:
        self.declared, self._device, self._progress_remaining = declared, device, 1.0
        self.schedules = {k: x for k, x in vars(declared).items() if isinstance(x, Schedule)}
        with torch.inference_mode(False):
            self._values = {
                name: torch.tensor(schedule(1.0), dtype=torch.float32, device=device)
                for name, schedule in self.schedules.items()
            }
        self.current: S = dataclasses.replace(declared, **self._values)  # type: ignore[arg-type]
        """A scheduled setting is a tensor here, so that compiled code sees it change."""

    def update(self, progress_remaining: float) -> None:
        self._progress_remaining = progress_remaining
        for name, held in self._values.items():
            held.fill_(self.value(name))

    def value(self, name: str) -> Any:
        """Returns a setting's current value, and never as a tensor."""
        value = getattr(self.declared, name)
        return value(self._progress_remaining) if name in self.schedules else value

    def replaced(self, settings: S) -> "ScheduledSettings[S]":
        """Returns the settings that result where a user gives a changed copy of `current`."""
        changes: dict[str, Any] = {
            name: value if value is None else settings.rule(name).checked(name, value)
            for name, value in vars(settings).items()
            if value is not getattr(self.current, name)
        }
        declared = dataclasses.replace(self.declared, **changes)
        return self if declared == self.declared else ScheduledSettings(declared, self._device)

    def to_dict(self) -> dict[str, Any]:
        """Returns those that JSON can hold, with each schedule as a list of its values."""
        values = vars(self.declared) | {k: list(x.values) for k, x in self.schedules.items()}
        return {name: x for name, x in values.items() if _is_json(x)}

    def unsaved(self) -> list[str]:
        """Returns the names of the others, such as functions, unless they have their default."""
        fields, saved = self.declared.fields(), self.to_dict()
        given = (name for name, x in vars(self.declared).items() if x is not fields[name].default)
        return [name for name in given if name not in saved]


def _is_json(value: Any) -> bool:
    try:
        json.dumps(value)
    except (TypeError, ValueError):
        return False
    return True
