"""The protocol: for each fold train, validate and test, and then trade all the tests in a row."""

import difflib
import inspect
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import closing
from dataclasses import fields, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from rra.agents.loading import FOR_NETWORKS
from rra.algebra import Aggregator, as_objective
from rra.algebra.builtins import dsum
from rra.finance import members
from rra.finance.baselines import (
    EQUAL,
    HOLD,
    OPTIMISED,
    equal_orders,
    held_orders,
    optimised_orders,
)
from rra.finance.checks import Allowance, first_few, large_moves
from rra.finance.inputs import Inputs, Table, prices_of
from rra.finance.members import Training
from rra.finance.performance import AGENT
from rra.finance.prices.structure import allowed
from rra.finance.records import record_of
from rra.finance.result import Backtest
from rra.finance.splits import Split, start_of_test, walk_forward_splits
from rra.settings import backtest_defaults as defaults
from rra.settings.checks import one_of, whole_number
from rra.settings.learners import SETTINGS
from rra.workers import Job, Workers
from rra_envs.markets.shaping import SHAPES
from rra_envs.markets.terms import TradingTerms

MOST_SEEDS = 100
_LEARNERS = "PPO", "A2C", "TD3", "SAC"
_LEARNED = {"plain returns": None, **{shape: shape for shape in SHAPES}}
_GROUPS = {"classical": (HOLD, *OPTIMISED), "learned": tuple(_LEARNED)}


def _baselines(given: str | Iterable[str]) -> list[str]:
    known, names = [*_GROUPS, EQUAL, *sum(_GROUPS.values(), ())], [EQUAL]
    for each in [given] if isinstance(given, str) else given:
        name = one_of(each, known, "baseline")
        names += _GROUPS.get(name, [name])
    return list(dict.fromkeys(names))


def _take_terms(options: dict[str, Any], learner: str) -> TradingTerms:
    """Leaves the learner's own options. One that neither knows is refused."""
    names, own = ([each.name for each in fields(x)] for x in (TradingTerms, SETTINGS[learner]))
    known = [*inspect.signature(backtest).parameters, *names, *own, *FOR_NETWORKS, "method"]
    for name in options.keys() - {*known, "gamma"}:
        close = difflib.get_close_matches(name, known, n=3, cutoff=0.45)
        advice = f"; did you mean {' or '.join(map(repr, close))}?" * bool(close)
        raise TypeError(f"neither backtest nor {learner} has an option {name!r}{advice}")
    return TradingTerms(**{name: options.pop(name) for name in names if name in options})


def _on_delistings(delistings: pd.DataFrame) -> list[str]:
    texts = (
        f"{asset} after {date:%Y-%m-%d}, at {gain:+.0%}"
        + f" (its next price was {later / price - 1:+.0%})" * bool(later > 0)
        for asset, date, price, _, gain, later in delistings.to_numpy()
    )
    named = first_few(texts, len(delistings))
    note = f"Prices stopped, and any position was closed at the delisting_return: {named}."
    return [note] * bool(named)


def _run(
    jobs: Sequence[Job], where: Workers, progress: Callable[[int, int], Any] | None
) -> list[Any]:
    """Their results, in order."""
    here = not where.ray and 1 in (where.workers, len(jobs))
    outcomes = ((i, x.work()) for i, x in enumerate(jobs)) if here else where.run(jobs, reuse=True)
    results = {}
    with closing(outcomes):
        for index, outcome in outcomes:
            if isinstance(outcome, BaseException):
                raise outcome
            results[index] = outcome
            if progress:
                progress(len(results), len(jobs))
    return [results[index] for index in range(len(jobs))]


def _decisions(split: Split, every: range) -> range:
    """Those of all the decisions that fall in its test."""
    first, end = (-((every.start - row) // every.step) for row in (split.test, split.end))
    return every[first:end]


def backtest(
    prices: Table | None = None,
    objective: Aggregator | str = defaults.OBJECTIVE,
    *,
    returns: Table | None = None,
    unit: str | None = None,
    features: Table | None = None,
    learner: str = defaults.LEARNER,
    steps: int = defaults.STEPS,
    seeds: int = defaults.SEEDS,
    seed: int = defaults.SEED,
    folds: int | None = None,
    test_start: Any = None,
    train_years: float | None = None,
    validation_years: float | None = None,
    test_years: float | None = None,
    baselines: str | Iterable[str] = defaults.BASELINES,
    allow: str | Collection[str] = (),
    allow_jumps: Allowance = False,
    workers: int | None = None,
    ray: str | None = None,
    gpus: float = Workers.gpus,
    progress: Callable[[int, int], Any] | None = None,
    **options: Any,
) -> Backtest:
    """Trains agents on the objective, and trades each test window with those from before it.

    Args:
        prices: A column for each asset, by date, as from `read_prices`. NaN is no price.
        objective: Of the return over cash from one decision to the next, in episodes of a year.
        returns: In place of `prices`: simple returns, each dated by the end of its period.
        unit: Of the returns: "fraction" or "percent". By default their sizes tell.
        features: Further series for the agents to see, each dated by when it became known.
        learner: PPO, A2C, TD3 or SAC.
        steps: Of training, for each fold and seed.
        seeds: How many agents a fold averages.
        seed: Decides all that is random.
        folds: How many equal test windows. By default one a year, up to 10.
        test_start: The first date tested. By default the middle one, or the first that the given
            `train_years` and `validation_years` allow.
        train_years: By default, all before the validation.
        validation_years: By default, the last 30% of what comes before the test.
        test_years: Of each fold, in place of `folds`.
        baselines: Beside equal weights: "classical", "learned", or their members by name.
        allow: "bars", "returns" or "stale", where the tables only look like those.
        allow_jumps: The assets whose halvings, doublings and larger moves are real, or True.
        workers: Processes. By default one for each core; the result is the same.
        ray: The address of a Ray cluster, or "auto", to run the folds and seeds there.
        gpus: What a training with `device="cuda"` reserves there.
        progress: Called with the jobs done and their number.
        options: The fields of `TradingTerms`, where `cash_rate` may be a dated series, and the
            learner's settings.
    """
    objective, names = as_objective(objective), _baselines(baselines)
    steps, seed = whole_number("steps", steps, 0), whole_number("seed", seed, 0)
    seeds, where = whole_number("seeds", seeds, 1), Workers(workers, ray, gpus)
    if seeds > MOST_SEEDS:
        raise ValueError(f"seeds may be {MOST_SEEDS} at most, not {seeds}")
    rates = None if isinstance(options.get("cash_rate", 0), Real) else options.pop("cash_rate")
    learner, allow = one_of(learner, _LEARNERS, "learner"), allowed(allow)
    terms, prices = _take_terms(options, learner), prices_of(prices, returns, unit, allow)
    notes, dates = large_moves(prices, allow_jumps), pd.DatetimeIndex(prices.index)
    test_start = start_of_test(dates, test_start, train_years, validation_years)
    inputs = Inputs.of(prices, features, rates, terms, test_start, allow)
    market, notes = inputs.market(), notes + _on_delistings(inputs.delistings)
    every = walk_forward_splits(
        dates, market.rebalance, folds, test_start, train_years, validation_years, test_years
    )
    decisions = range(every[0].test, market.dates - 1 - inputs.terms.lag, market.rebalance)
    if not (tests := {split: found for split in every if (found := _decisions(split, decisions))}):
        raise ValueError("the test is too short for any trade to earn a return")

    trainings = {AGENT: Training(learner, objective, options, steps)}
    # This refuses a wrong setting before any training. The GPUs may be on other machines.
    replace(trainings[AGENT], settings=options | {"device": "cpu"}).agent(inputs, every[0], 0)
    for name in (x for x in names if x in _LEARNED):
        trainings[name] = Training("PPO", dsum(0.99), {}, steps, _LEARNED[name])
    jobs: list[tuple[str, Split, Job]] = []
    for number, (split, rows) in enumerate(tests.items()):
        window = inputs.until(rows[-1]), split, rows
        streams = np.random.SeedSequence([seed, number]).generate_state(seeds).tolist()
        for name in (x for x in names if x in OPTIMISED):
            jobs.append((name, split, Job(partial(optimised_orders, name, *window))))
        for name, training in trainings.items():
            work = partial(members.train, training, objective, *window)
            device = str(training.settings.get("device", "cpu"))
            jobs += [(name, split, Job(partial(work, stream), device)) for stream in streams]

    orders = {name: np.zeros((len(decisions), market.assets)) for name in (AGENT, *names)}
    ensembles = {split: list[members.Member]() for split in tests}
    results = _run([job for *_, job in jobs], where, progress)
    for (name, split, _), result in zip(jobs, results, strict=True):
        found = result[1] / seeds if name in trainings else result
        orders[name][decisions.index(tests[split][0]) :][: len(found)] += found
        if name == AGENT:
            ensembles[split].append(result[0])
    orders[EQUAL] = equal_orders(inputs, decisions)
    if HOLD in orders:
        orders[HOLD] = held_orders(inputs, decisions)
    if not any(member.trust for each in ensembles.values() for member in each):
        notes.append("No agent beat equal weights on validation, so each fold held those.")
    records = {name: record_of(inputs, decisions, x) for name, x in orders.items()}
    return Backtest(inputs, records, ensembles, objective, steps, seed, notes)
