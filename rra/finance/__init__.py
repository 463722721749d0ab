"""Portfolio management on real prices."""

from rra.finance.prices import DownloadError, download_prices, read_prices

__all__ = ["DownloadError", "download_prices", "read_prices"]
