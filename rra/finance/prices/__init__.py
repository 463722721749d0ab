"""Reads prices from files in common layouts, or downloads them from Yahoo Finance."""

from rra.finance.prices.download import DownloadError, download_prices
from rra.finance.prices.reading import read_features, read_prices, read_returns

__all__ = ["DownloadError", "download_prices", "read_features", "read_prices", "read_returns"]
