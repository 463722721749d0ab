"""Flags, by tyro, with its boxed complaints made one line."""

import contextlib
import functools
import io
import re
from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeVar

import tyro

from rra.settings.checks import advice

T = TypeVar("T")

Flat = Annotated[T, tyro.conf.OmitArgPrefixes]
"""A dataclass whose fields are flags of the command itself."""
Unset = Annotated[T | None, tyro.conf.DisallowNone, tyro.conf.arg(help_behavior_hint="")]
"""A flag whose help gives its default, which may come from elsewhere."""
Steps = Annotated[float, tyro.conf.arg(metavar="INT")]
"""So that 1e6 will do."""
UnsetSteps = Annotated[Unset[float], tyro.conf.arg(metavar="INT")]

_FRAME, _RULE = re.compile(r"\x1b\[[\d;]*m|│"), re.compile(r"╭.*?╮|[─-]{5,}")
_FLAG = re.compile(r"--(?!no-)\w[\w-]*\w")


def _complaint(box: str, usage: Callable[[], str]) -> str:
    _title, cause, *_ = *_RULE.split(" ".join(_FRAME.sub(" ", box).split()), 2), ""
    cause = cause.strip()
    if flag := re.match(r"Unrecognized options: (--[\w-]+)", cause):
        if flag[1] == "--gamma":
            return 'the discount is part of the objective, as in --objective "dsum(0.99)"'
        return f"unknown option {flag[1]}; {advice(flag[1], re.findall(_FLAG, usage()))}"
    return re.sub("no type matching .*>: ", "", cause) + "; see --help"


def parse(
    command: Callable[..., None], name: str, arguments: Sequence[str]
) -> "functools.partial[None]":
    """The command with its arguments, ready to call."""

    @functools.wraps(command)
    def ready(*given: Any, **options: Any) -> "functools.partial[None]":
        return functools.partial(command, *given, **options)

    def usage() -> str:
        with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
            tyro.cli(ready, args=["--help"])
        return text.getvalue()

    try:
        with contextlib.redirect_stderr(io.StringIO()) as printed:
            return tyro.cli(ready, prog=f"rra {name}", args=arguments)
    except SystemExit as stop:
        if not stop.code:
            raise
        raise ValueError(_complaint(printed.getvalue(), usage)) from None
