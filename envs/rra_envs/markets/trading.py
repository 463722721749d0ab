"""The base of the environments on a table of prices: each step's order is filled by a `Market`."""

from abc import abstractmethod

import numpy as np

from rra_envs.base.simulation import Array, Outcome, Simulation, State
from rra_envs.markets import ledger
from rra_envs.markets.market import Market


class Trading(Simulation):
    """A step runs from one decision to the next. Its reward is the excess return, after costs.

    `info` has the ordered `weights` and, as fractions of wealth, the step's `turnover` and `cost`
    and the gross `exposure` just after its trade. An episode starts in cash, at a random date from
    row `first` on, and terminates only if all wealth is lost.
    """

    time_limit: int

    def __init__(
        self, market: Market, episode_length: int | None, first: int, render_mode: str | None
    ) -> None:
        super().__init__(render_mode)
        if episode_length is not None and episode_length < 1:
            raise ValueError(f"episode_length must be 1 or more, not {episode_length}")
        if market.dates <= first + market.rebalance:
            raise ValueError(
                f"prices must have at least {first + market.rebalance + 1} dates, not "
                f"{market.dates}"
            )
        self.market, self._first = market, first
        most = (market.dates - 1 - first) // market.rebalance
        self.time_limit = int(min(episode_length or most, most))
        self.delay, self._due_after = divmod(market.terms.lag, market.rebalance)
        """The whole steps, and the further periods, that pass before an order is filled."""

    @abstractmethod
    def orders(self, state: State, actions: Array) -> Array:
        """Returns the target weights [env, asset] that the actions ask for."""

    def state_at(self, dates: Array, steps: int) -> State:
        """Returns the state of episodes that start in cash on these rows and last `steps`."""
        last = np.minimum(dates + steps * self.market.rebalance, self.market.dates - 1)
        return self.market.cash_portfolios(dates, self.delay + 2) | {"last_date": last}

    def initial_state(self, count: int, random: np.random.Generator) -> State:
        latest = self.market.dates - self.time_limit * self.market.rebalance
        return self.state_at(random.integers(self._first, latest, size=count), self.time_limit)

    def transition(self, state: State, actions: Array, random: np.random.Generator) -> Outcome:
        weights, periods = self.orders(state, actions), self.market.rebalance
        state["orders"] = np.concatenate([weights[:, None], state["orders"][:, :-1]], axis=1)
        totals, _ = self.market.hold(state, periods, self._due_after)
        state["date"] = np.minimum(state["date"] + periods, state["last_date"])
        info = {
            "weights": weights,
            "turnover": totals[ledger.TURNOVER],
            "cost": totals[ledger.COST] + totals[ledger.BORROWING],
            "exposure": totals[ledger.EXPOSURE],
        }
        return (
            totals[ledger.GROWTH] - totals[ledger.CASH_GROWTH],
            totals[ledger.GROWTH] == 0,
            state["date"] == state["last_date"],
            info,
        )
