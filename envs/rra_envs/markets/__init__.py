"""Portfolio environments, and the accounting that backtests share with them."""
