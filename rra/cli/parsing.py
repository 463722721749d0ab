"""Parses a command's flags with tyro, and reports a mistake as a one-line `ValueError`.

tyro describes a mistake as data only through its private `_errors` hook. This file is the one place
that uses it, and `tests/cli/test_commands.py` covers each kind of event that it reads.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any, TypeVar

import tyro
from tyro import _errors as events

from rra.cli.options import option_names
from rra.settings.checks import advice

T = TypeVar("T")

Flat = Annotated[T, tyro.conf.OmitArgPrefixes]
"""A dataclass whose fields are flags of the command itself."""
Unset = Annotated[T | None, tyro.conf.DisallowNone, tyro.conf.arg(help_behavior_hint="")]
"""A flag that is None unless given. Its help text states the default, which is set elsewhere."""
Steps = Annotated[float, tyro.conf.arg(metavar="INT")]
"""A number of steps. It is parsed as a float so that 1e6 is accepted."""
UnsetSteps = Annotated[Unset[float], tyro.conf.arg(metavar="INT")]


def unknown_option(given: str, known: Iterable[str]) -> str:
    """Returns the message for an option that does not exist, with the closest one that does."""
    if given.lstrip("-") == "gamma":
        return 'the discount is part of the objective, as in --objective "dsum(0.99)"'
    return f"unknown option {given}; {advice(given, known)}"


def _message(event: events.ParseErrorEvent, command: Callable[..., None]) -> str:
    match event:
        case events.UnrecognizedArgs(tokens=[token, *_]) if token.startswith("--"):
            flags = [f"--{name.replace('_', '-')}" for name in option_names(command)]
            return unknown_option(token.partition("=")[0], [*flags, "--help"])
        case events.UnrecognizedArgs(tokens=tokens):
            cause = f"unexpected argument {tokens[0]!r}"
        case events.MissingArgs(missing_arguments=missing):
            cause = f"missing {' and '.join(str(x.arg.lowered.metavar) for x in missing)}"
        case events.BadValue(argument=argument):
            cause = f"{argument.display_name()} needs a value"
        case events.InvalidChoice(argument=argument, value=value, choices=choices):
            return f"{argument.display_name()} cannot be {value!r}; {advice(value, choices)}"
        case events.InstantiationFailure(argument=None, message=message):
            cause = message  # from the `__post_init__` of a group of flags
        case events.InstantiationFailure(argument=argument) if argument:
            expected = str(argument.lowered.metavar).removeprefix("{None}|")
            cause = f"{argument.display_name()}: could not convert its value to {expected}"
        case _:
            cause = "the arguments are not valid"
    return f"{cause}; see --help"


def parse(
    command: Callable[..., None], name: str, arguments: Sequence[str]
) -> "functools.partial[None]":
    """Returns the command bound to its parsed arguments, without calling it."""

    @functools.wraps(command)
    def bind(*given: Any, **options: Any) -> "functools.partial[None]":
        return functools.partial(command, *given, **options)

    def refuse(event: events.ParseErrorEvent) -> None:
        raise ValueError(_message(event, command)) from None

    with events.on_parse_error(refuse):
        return tyro.cli(bind, prog=f"rra {name}", args=arguments)
