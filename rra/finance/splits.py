"""Walk-forward splits of the dates into windows for training, validation and testing."""

import math
from itertools import pairwise
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rra.settings.checks import is_whole

MOST_FOLDS = 1000
_DEFAULT_MAX_FOLDS, _VALIDATION_SHARE = 10, 0.3
_MIN_DECISIONS = 8


class Split(NamedTuple):
    """One fold's windows, as the rows of the prices at which each starts and the test ends.

    A window runs from the close of its own row to the close of the next window's row.
    """

    training: int
    validation: int
    test: int
    end: int


def _row_before(dates: pd.DatetimeIndex, day: pd.Timestamp) -> int:
    return int(dates.searchsorted(day)) - 1


def _offset(years: float | None, name: str) -> pd.DateOffset | None:
    if years is None:
        return None
    if not (isinstance(years, Real) and 1 / 12 <= years <= 200):
        raise ValueError(f"{name} must be from a month to 200 years, not {years!r}")
    return pd.DateOffset(months=round(12 * years))


def start_of_test(
    dates: pd.DatetimeIndex, given: Any, train_years: float | None, validation_years: float | None
) -> pd.Timestamp:
    """Returns the first date tested: the `given` one, or else the default of `backtest`."""
    spans = _offset(train_years, "train_years"), _offset(validation_years, "validation_years")
    start = dates[0] + spans[0] + spans[1] if spans[0] and spans[1] else dates[len(dates) // 2]
    if given is not None:
        start = pd.Timestamp(str(given)).tz_localize(None)
    if not dates[0] < start <= dates[-1]:
        raise ValueError(
            f"the test would start on {start:%Y-%m-%d}, but the prices run from "
            f"{dates[0]:%Y-%m-%d} to {dates[-1]:%Y-%m-%d}"
        )
    return start


def walk_forward_splits(
    dates: pd.DatetimeIndex,
    rebalance: int,
    count: int | None,
    start: pd.Timestamp,
    train_years: float | None,
    validation_years: float | None,
    test_years: float | None,
) -> list[Split]:
    """Returns the split of each fold, from the dates alone. `backtest` describes the options."""
    training, validation = (
        _offset(train_years, "train_years"),
        _offset(validation_years, "validation_years"),
    )
    testing, last = _offset(test_years, "test_years"), len(dates) - 1
    if count is not None and testing:
        raise ValueError("give folds or test_years, not both")
    if count is not None and not (is_whole(count, 1) and count <= MOST_FOLDS):
        raise ValueError(f"folds must be a whole number from 1 to {MOST_FOLDS:,}, not {count!r}")
    years = (dates[-1] - start).days / 365.25
    if testing and test_years:
        days = [
            start + testing * x for x in range(math.ceil(12 * years / round(12 * test_years)) + 2)
        ]
    else:
        count = count or min(max(round(years), 1), _DEFAULT_MAX_FOLDS)
        rows = np.linspace(dates.searchsorted(start), last + 1, int(count), endpoint=False)
        days = [start, *dates[rows[1:].astype(int)]]
    starts = {row: day for day in days[::-1] if (row := _row_before(dates, day)) < last}
    splits = []
    for test, end in pairwise([*sorted(starts), last]):
        if validation:
            day = starts[test] - validation
            validation_row = _row_before(dates, day)
        else:
            window = test - _row_before(dates, starts[test] - training) if training else test
            validation_row = test - round(_VALIDATION_SHARE * min(window, test))
            day = dates[validation_row + 1]
        first = max(_row_before(dates, day - training), 0) if training else 0
        if min(validation_row - first, test - validation_row) < _MIN_DECISIONS * rebalance:
            raise ValueError(
                f"there are too few dates before the test of {dates[test + 1]:%Y-%m-%d}: "
                f"{max(validation_row - first, 0)} to train on and "
                f"{test - max(validation_row, 0)} to validate on, "
                f"where each needs {_MIN_DECISIONS * rebalance}"
            )
        splits.append(Split(first, validation_row, test, end))
    return splits
