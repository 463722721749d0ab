"""What happens when compiling fails: the work goes on uncompiled, and the user is told why."""

import warnings
from collections.abc import Callable
from typing import Any


class UncompiledWarning(RuntimeWarning):
    """Something that rra compiles runs in plain torch or NumPy instead, which is slower."""


def warn_uncompiled(cause: Exception) -> None:
    """Issues an `UncompiledWarning`, which Python shows once for each distinct cause."""
    reason = f"{type(cause).__name__}: {str(cause).strip().partition(chr(10))[0][:200]}"
    warnings.warn(
        f"rra could not compile, and goes on uncompiled, which is slower. The cause: {reason}",
        UncompiledWarning,
        stacklevel=1,
    )


class Kernel:
    """A function that `compile()` makes at its first call; `plain` stands in if that fails.

    Triton compiles only when it is first launched, so that call is part of the attempt.
    """

    def __init__(self, compile: Callable[[], Callable[..., None]], plain: Callable[..., None]):
        self._compile, self._plain = compile, plain
        self.run: Callable[..., None] = self._first_run

    def _first_run(self, *arguments: Any) -> None:
        try:
            function = self._compile()
            function(*arguments)
        except Exception as error:
            function = self._plain
            function(*arguments)  # an error that is not the compiler's, such as no memory, recurs
            warn_uncompiled(error)
        self.run = function
