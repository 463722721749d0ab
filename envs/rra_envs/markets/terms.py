"""The costs and constraints under which a portfolio trades."""

import math
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

_RANGES = {
    "cost_bps": (0, 9_999),
    "lag": (0, 100),
    "rebalance": (1, 1000),
    "max_weight": (1e-6, 10),
    "max_leverage": (0.01, 10),
    "min_exposure": (0, 10),
    "volatility_target": (1e-4, 2),
    "cash_rate": (-0.5, 0.99),
    "borrow_bps": (0, 100_000),
    "delisting_return": (-1, 10),
    "periods_per_year": (1, math.inf),
}
_WHOLE = "lag", "rebalance"


@dataclass(frozen=True)
class TradingTerms:
    """Weights and rates are fractions: 0.05 is 5%. A period is one row of prices."""

    cost_bps: float = 5.0
    """The transaction cost, in basis points of the amount bought or sold."""
    lag: int = 1
    """The periods from the last close that a decision sees to the close at which it trades."""
    rebalance: int | None = None
    """The periods between decisions. By default those in a week, and at least 1."""
    max_weight: float | None = None
    """The largest weight in one asset, long or short, at a trade."""
    short: bool = False
    """Allow short positions."""
    max_leverage: float = 1.0
    """The largest gross exposure: long plus short positions, as a fraction of wealth."""
    min_exposure: float | None = None
    """The smallest gross exposure. By default 0.5, or 0 under a volatility target."""
    volatility_target: float | None = None
    """The annualised volatility to scale the exposure to, measured over the last quarter."""
    cash_rate: float = 0.0
    """The annual interest rate, earned on cash and paid on loans."""
    borrow_bps: float = 50.0
    """The annual fee on short positions, in basis points."""
    periods_per_year: float | None = None
    """If given, all periods count as equally long. By default it is inferred from the dates."""
    delisting_return: float = 0.0
    """The return, from its last price, of a position that is closed because its prices stopped."""

    def __post_init__(self) -> None:
        if self.short not in (True, False):
            raise ValueError(f"short must be True or False, not {self.short!r}")
        object.__setattr__(self, "short", bool(self.short))
        for field in (x for x in fields(self) if x.name in _RANGES):
            value, (low, high) = getattr(self, field.name), _RANGES[field.name]
            if value is None and field.default is None:
                continue
            kind: Any
            kind, wanted = (int, "a whole number") if field.name in _WHOLE else (float, "a number")
            if not (isinstance(value, Real) and low <= float(value) <= high) or (
                kind(value) != value
            ):
                raise ValueError(
                    f"{field.name} must be {wanted} from {low:g} to {high:,g}, not {value!r}"
                )
            object.__setattr__(self, field.name, kind(value))  # so that JSON can hold it
        if self.least_exposure > self.max_leverage:
            raise ValueError(
                f"min_exposure, {self.min_exposure}, is above max_leverage, {self.max_leverage}"
            )

    @property
    def least_exposure(self) -> float:
        """The value of `min_exposure`, with its default resolved."""
        if self.min_exposure is not None:
            return self.min_exposure
        return 0.0 if self.volatility_target else 0.5 * min(self.max_leverage, 1)
