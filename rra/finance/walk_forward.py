"""The walk-forward protocol: train, validate and test each fold, then chain the test windows."""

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

from rra.agents.saving.loading import FOR_NETWORKS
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
from rra.finance.quantities import require_offered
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
    """Returns the names of the baselines, with groups expanded and equal weights first."""
    known, names = [*_GROUPS, EQUAL, *sum(_GROUPS.values(), ())], [EQUAL]
    for each in [given] if isinstance(given, str) else given:
        name = one_of(each, known, "baseline")
        names += _GROUPS.get(name, [name])
    return list(dict.fromkeys(names))


def _pop_terms(options: dict[str, Any], learner: str) -> TradingTerms:
    """Removes the trading terms from `options`, leaving the learner's. Refuses unknown names."""
    names, own = ([each.name for each in fields(x)] for x in (TradingTerms, SETTINGS[learner]))
    known = [*inspect.signature(backtest).parameters, *names, *own, *FOR_NETWORKS, "method"]
    for name in options.keys() - {*known, "gamma"}:
        close = difflib.get_close_matches(name, known, n=3, cutoff=0.45)
        advice = f"; did you mean {' or '.join(map(repr, close))}?" * bool(close)
        raise TypeError(f"neither backtest nor {learner} has an option {name!r}{advice}")
    return TradingTerms(**{name: options.pop(name) for name in names if name in options})


def _delisting_notes(delistings: pd.DataFrame) -> list[str]:
    texts = (
        f"{asset} after {date:%Y-%m-%d}, at {gain:+.0%}"
        + f" (its next price was {later / price - 1:+.0%})" * bool(later > 0)
        for asset, date, price, _, gain, later in delistings.to_numpy()
    )
    named = first_few(texts, len(delistings))
    note = f"Prices stopped, and any position was closed at the delisting_return: {named}."
    return [note] * bool(named)


def _run_jobs(
    jobs: Sequence[Job], where: Workers, progress: Callable[[int, int], Any] | None
) -> list[Any]:
    """Returns the jobs' results in order, or raises the first error."""
    in_this_process = not where.ray and 1 in (where.workers, len(jobs))
    outcomes = (
        ((i, x.work()) for i, x in enumerate(jobs))
        if in_this_process
        else where.run(jobs, reuse=True)
    )
    results = {}
    with closing(outcomes):
        for index, outcome in outcomes:
            if isinstance(outcome, BaseException):
                raise outcome
            results[index] = outcome
            if progress:
                progress(len(results), len(jobs))
    return [results[index] for index in range(len(jobs))]


def _test_decisions(split: Split, decisions: range) -> range:
    """Returns the rows among `decisions` that fall in the split's test window."""
    first, end = (-((decisions.start - row) // decisions.step) for row in (split.test, split.end))
    return decisions[first:end]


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
    """Runs a walk-forward backtest: each test window is traded by agents trained before it.

    Args:
        prices: A column for each asset, by date, as from `read_prices`. NaN is a missing price.
        objective: What to maximise over episodes of one year. A reward is the return in excess of
            cash from one decision to the next. It may also read `turnover`, `cost` and `exposure`.
        returns: In place of `prices`: simple returns, each dated by the end of its period.
        unit: The unit of `returns`, "fraction" or "percent". By default it is inferred.
        features: Further series for the agents to see, each dated by when it became known.
        learner: PPO, A2C, TD3 or SAC.
        steps: The training steps for each fold and seed.
        seeds: The number of agents in each fold's ensemble.
        seed: The random seed of the whole backtest.
        folds: The number of equal test windows. By default one per year, up to 10.
        test_start: The first date tested. By default the middle one, or the first that the given
            `train_years` and `validation_years` allow.
        train_years: The length of each training window. By default, all before the validation.
        validation_years: The length of each validation window. By default, the last 30% of what
            comes before the test.
        test_years: The length of each test window, in place of `folds`.
        baselines: The strategies to compare with, besides equal weights: "classical", "learned",
            or single ones by name.
        allow: The data checks to skip, where they misfire: "bars", "returns" or "stale".
        allow_jumps: The assets whose halvings, doublings and larger moves are real, or True.
        workers: The number of processes, by default one per core. It does not change the result.
        ray: The address of a Ray cluster, or "auto", to run the folds and seeds there.
        gpus: The fraction of a GPU that a job with `device="cuda"` reserves on Ray.
        progress: Called after each job, with the number done and the total.
        options: The fields of `TradingTerms`, where `cash_rate` may be a dated series, and the
            learner's settings.
    """
    objective, names = as_objective(objective), _baselines(baselines)
    require_offered(objective, options.get("rank_by"))
    steps, seed = whole_number("steps", steps, 0), whole_number("seed", seed, 0)
    seeds, where = whole_number("seeds", seeds, 1), Workers(workers, ray, gpus)
    if seeds > MOST_SEEDS:
        raise ValueError(f"seeds may be {MOST_SEEDS} at most, not {seeds}")
    rates = None if isinstance(options.get("cash_rate", 0), Real) else options.pop("cash_rate")
    learner, allow = one_of(learner, _LEARNERS, "learner"), allowed(allow)
    terms, prices = _pop_terms(options, learner), prices_of(prices, returns, unit, allow)
    notes, dates = large_moves(prices, allow_jumps), pd.DatetimeIndex(prices.index)
    test_start = start_of_test(dates, test_start, train_years, validation_years)
    inputs = Inputs.of(prices, features, rates, terms, test_start, allow)
    market, notes = inputs.market(), notes + _delisting_notes(inputs.delistings)
    splits = walk_forward_splits(
        dates, market.rebalance, folds, test_start, train_years, validation_years, test_years
    )
    decisions = range(splits[0].test, market.dates - 1 - inputs.terms.lag, market.rebalance)
    tests = {split: rows for split in splits if (rows := _test_decisions(split, decisions))}
    if not tests:
        raise ValueError("the test is too short for any trade to earn a return")

    trainings = {AGENT: Training(learner, objective, options, steps)}
    # One agent is built now to refuse a wrong setting early: on the CPU, as the GPUs may be remote.
    replace(trainings[AGENT], settings=options | {"device": "cpu"}).agent(inputs, splits[0], 0)
    for name in (x for x in names if x in _LEARNED):
        trainings[name] = Training("PPO", dsum(0.99), {}, steps, _LEARNED[name])
    jobs: list[tuple[str, Split, Job]] = []
    for number, (split, rows) in enumerate(tests.items()):
        window = inputs.until(rows[-1]), split, rows
        member_seeds = np.random.SeedSequence([seed, number]).generate_state(seeds).tolist()
        for name in (x for x in names if x in OPTIMISED):
            jobs.append((name, split, Job(partial(optimised_orders, name, *window))))
        for name, training in trainings.items():
            work = partial(members.train, training, objective, *window)
            device = str(training.settings.get("device", "cpu"))
            jobs += [(name, split, Job(partial(work, x), device)) for x in member_seeds]

    orders = {name: np.zeros((len(decisions), market.assets)) for name in (AGENT, *names)}
    ensembles = {split: list[members.Member]() for split in tests}
    results = _run_jobs([job for *_, job in jobs], where, progress)
    for (name, split, _), result in zip(jobs, results, strict=True):
        found = result[1] / seeds if name in trainings else result
        orders[name][decisions.index(tests[split][0]) :][: len(found)] += found
        if name == AGENT:
            ensembles[split].append(result[0])
    orders[EQUAL] = equal_orders(inputs, decisions)
    if HOLD in orders:
        orders[HOLD] = held_orders(inputs, decisions)
    if not any(member.shrinkage_factor for each in ensembles.values() for member in each):
        notes.append("No agent beat equal weights on validation, so each fold held those.")
    records = {name: record_of(inputs, decisions, x) for name, x in orders.items()}
    return Backtest(inputs, records, ensembles, objective, steps, seed, notes)
