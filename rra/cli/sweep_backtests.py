"""A sweep file's `[[backtest]]`, which holds the options of the command."""

import contextlib
import hashlib
import io
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rra.cli.backtest import backtest
from rra.cli.parsing import parse
from rra.experiments.user_files.own_code import objective_of

if TYPE_CHECKING:
    from rra.finance.result import Backtest


def _as_typed(table: dict[str, Any]) -> list[str]:
    words: list[str] = []
    for name, value in sorted(table.items(), key=lambda pair: pair[0] != "files"):
        if isinstance(value, bool):
            words.append(f"--{'' if value else 'no-'}{name}")
        elif value is not None:
            words += [f"--{name}"] * (name != "files")
            words += map(str, value if isinstance(value, list) else [value])
    return words


def prepared(
    table: dict[str, Any], where: dict[str, Any], out: Path
) -> tuple[Path, Callable[[], "Backtest"]]:
    """Its folder, which is named for all that decides the result, and what runs it if need be."""
    from rra import finance, storage
    from rra.pages import REPORT

    given = {name: x for name, x in where.items() if x is not None}
    command = parse(backtest, "backtest", _as_typed(table | given))
    options, objective = command.keywords, objective_of(command.keywords["objective"])
    digest = hashlib.sha256(
        repr([*sorted(table.items()), storage.describe_objective(objective)]).encode()
    )
    for file in filter(
        None, [*command.args[0], *options["reading"].features, options["cash_rates"]]
    ):
        digest.update(file.read_bytes())
    folder = out / f"backtest-{digest.hexdigest()[:12]}"

    def work() -> "Backtest":
        if not (folder / REPORT).exists():
            with contextlib.redirect_stdout(io.StringIO()):
                command(out=folder, overwrite=True)
        return finance.load(folder, objective)

    return folder, work
