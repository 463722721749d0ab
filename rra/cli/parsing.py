"""Flags, by tyro, with its boxed complaints made one line."""

import contextlib
import functools
import io
import re
from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeVar

import tyro

T = TypeVar("T")

Flat = Annotated[T, tyro.conf.OmitArgPrefixes]
"""A dataclass whose fields are flags of the command itself."""
Unset = Annotated[T | None, tyro.conf.DisallowNone, tyro.conf.arg(help_behavior_hint="")]
"""A flag whose help gives its default, which may come from elsewhere."""
Steps = Annotated[Unset[float], tyro.conf.arg(metavar="INT")]
"""So that 1e6 will do."""

_BOX = str.maketrans(dict.fromkeys("│╭╮╰╯", " "))


def _complaint(box: str) -> str:
    _, *lines = re.sub(r"\x1b\[[\d;]*m", "", box).translate(_BOX).splitlines() or [""]
    cause, *others = " ".join(" ".join(lines).split()).split("──")
    close = re.search(r"Perhaps you meant: (--[\w-]+)", " ".join(others))
    return cause.strip() + (f"; did you mean {close[1]}?" if close else "")


def parse(command: Callable[..., None], name: str, arguments: Sequence[str]) -> Callable[[], None]:
    """The command with its arguments, ready to call."""

    @functools.wraps(command)
    def ready(*given: Any, **options: Any) -> Callable[[], None]:
        return functools.partial(command, *given, **options)

    try:
        with contextlib.redirect_stderr(io.StringIO()) as printed:
            return tyro.cli(ready, prog=f"rra {name}", args=arguments)
    except SystemExit as stop:
        if not stop.code:
            raise
        complaint = _complaint(printed.getvalue())
        advice = "" if complaint.endswith("?") else f"; see rra {name} --help"
        raise ValueError(complaint + advice) from None


def as_flags(table: dict[str, Any], positional: str) -> list[str]:
    """A TOML table, as it would be typed."""
    words: list[str] = []
    for name, value in sorted(table.items(), key=lambda pair: pair[0] != positional):
        if isinstance(value, bool):
            words.append(f"--{'' if value else 'no-'}{name}")
        else:
            words += [f"--{name}"] * (name != positional)
            words += map(str, value if isinstance(value, list) else [value])
    return words
