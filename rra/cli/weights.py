from pathlib import Path

from rra.cli.parsing import Flat, Unset
from rra.cli.prices import Reading, Tickers, tables_from
from rra.experiments.user_files.own_code import objective_of


def weights(
    paths: tuple[Path, ...],
    /,
    objective: Unset[str] = None,
    reading: Flat[Reading] = Reading(),
    yahoo: Flat[Tickers] = Tickers(),
) -> None:
    """Print the target weights for the next period, as CSV, from a backtest and fresh prices.

    Args:
        paths: The backtest's folder, and then any files of fresh prices.
        objective: The backtest's objective as MODULE:NAME, needed only if it is your own.
        reading: How to read the files.
        yahoo: Fresh prices from Yahoo Finance.
    """
    from rra import finance
    from rra.finance.saving import spreadsheet_safe

    if not paths:
        raise ValueError("give the folder of a backtest")
    run, *files = paths
    result = finance.load(run, objective_of(objective) if objective else None)
    given = files or reading.features or yahoo != Tickers()
    fresh = tables_from(files, reading, yahoo, None) if given else (None, None)
    found = result.next_weights(*fresh, allow=reading.allow, allow_jumps=reading.allow_jumps)
    heading = f"weight decided on {found.name:%Y-%m-%d}"
    print(
        found.rename(index=spreadsheet_safe).rename_axis("asset").to_csv(header=[heading]), end=""
    )
