"""Of names and counts, as users give them."""

import difflib
import math
from collections.abc import Iterable
from numbers import Real
from typing import Any


def is_whole(value: Any, least: int) -> bool:
    return (
        isinstance(value, Real) and least <= float(value) < math.inf and float(value).is_integer()
    )


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not is_whole(value, least):
        raise ValueError(f"{name} must be a whole number, {least} or more, not {value!r}")
    return int(value)


def _letters(name: Any) -> str:
    return "".join(filter(str.isalnum, str(name).lower()))


def advice(given: Any, known: Iterable[str]) -> str:
    names = {_letters(name): name for name in known}
    close = difflib.get_close_matches(_letters(given), names, n=1)
    if close:
        return f"did you mean {names[close[0]]!r}?"
    return f"choose from {', '.join(names.values())}"


def one_of(given: Any, known: Iterable[str], what: str) -> str:
    """The known name that `given` spells, in any letter case and with any separators."""
    names = {_letters(name): name for name in known}
    if _letters(given) not in names:
        raise ValueError(f"unknown {what} {given!r}; {advice(given, names.values())}")
    return names[_letters(given)]
