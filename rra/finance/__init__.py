"""Portfolio management on real prices."""

from rra.finance.prices import (
    DownloadError,
    download_prices,
    read_features,
    read_prices,
    read_returns,
)
from rra.finance.result import Backtest
from rra.finance.synthetic import synthetic_prices
from rra.finance.walk_forward import backtest

load = Backtest.load

__all__ = [
    "Backtest",
    "DownloadError",
    "backtest",
    "download_prices",
    "load",
    "read_features",
    "read_prices",
    "read_returns",
    "synthetic_prices",
]
