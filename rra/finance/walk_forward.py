"""The protocol: for each fold train, validate and test, and then trade all the tests in a row."""

import difflib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rra.algebra import Aggregator, as_objective
from rra.algebra.builtins import dsum
from rra.finance import members
from rra.finance.baselines import EQUAL, HOLD, OPTIMISED, equal_orders, optimised_orders
from rra.finance.folds import Fold, folds_of
from rra.finance.inputs import Allowance, Inputs, Table, dated, large_moves
from rra.finance.members import Training
from rra.finance.records import record_of
from rra.finance.result import AGENT, Backtest
from rra.settings.checks import is_whole
from rra_envs.shaping import SHAPES
from rra_envs.terms import Terms

MOST_SEEDS = 100
_LEARNERS = "PPO", "A2C", "TD3", "SAC"
_LEARNED = {"plain returns": None, **{shape: shape for shape in SHAPES}}
_GROUPS = {"classical": (HOLD, *OPTIMISED), "learned": tuple(_LEARNED)}


class Job(NamedTuple):
    strategy: str
    fold: Fold
    work: Callable[[], Any]


def _one_of(given: str, known: Iterable[str], what: str) -> str:
    by_lower = {name.lower(): name for name in known}
    if (name := by_lower.get(str(given).lower().replace("_", " ").replace("-", " "))) is None:
        raise ValueError(f"{what} must be one of {list(by_lower.values())}, not {given!r}")
    return name


def _baselines(given: str | Iterable[str]) -> list[str]:
    known, names = [*_GROUPS, EQUAL, *sum(_GROUPS.values(), ())], [EQUAL]
    for each in [given] if isinstance(given, str) else given:
        name = _one_of(each, known, "a baseline")
        names += _GROUPS.get(name, [name])
    return list(dict.fromkeys(names))


def _take_terms(options: dict[str, Any]) -> Terms:
    names = [each.name for each in fields(Terms)]
    for name in options.keys() - names:
        for close in difflib.get_close_matches(name, names, n=1, cutoff=0.7):
            raise TypeError(f"backtest has no option {name!r}; did you mean {close!r}?")
    return Terms(**{name: options.pop(name) for name in names if name in options})


def _run(
    jobs: Sequence[Job], workers: int | None, progress: Callable[[int, int], Any] | None
) -> Iterator[tuple[Job, Any]]:
    """With their results. Unlike multiprocessing, joblib asks no `__main__` guard."""
    from joblib import Parallel, cpu_count, delayed

    count = min(int(workers or cpu_count()), len(jobs))
    pool = Parallel(count, return_as="generator", batch_size=1, max_nbytes=None)
    for done, result in enumerate(pool(delayed(job.work)() for job in jobs)):
        if progress:
            progress(done + 1, len(jobs))
        yield jobs[done], result


def _decisions(fold: Fold, every: range) -> range:
    """Those of all the decisions that fall in its test."""
    first, end = (-((every.start - row) // every.step) for row in (fold.test, fold.end))
    return every[first:end]


def backtest(
    prices: Table,
    objective: Aggregator | str = "sharpe()",
    *,
    features: Table | None = None,
    learner: str = "PPO",
    steps: int = 200_000,
    seeds: int = 5,
    seed: int = 0,
    folds: int | None = None,
    test_start: Any = None,
    train_years: float | None = None,
    validation_years: float | None = None,
    test_years: float | None = None,
    baselines: str | Iterable[str] = "classical",
    allow_jumps: Allowance = False,
    workers: int | None = None,
    progress: Callable[[int, int], Any] | None = None,
    **options: Any,
) -> Backtest:
    """Trains agents on the objective, and trades each test window with those from before it.

    Args:
        prices: A column for each asset, by date, as from `read_prices`. NaN is no price.
        objective: Of the return over cash from one decision to the next, in episodes of a year.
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
        allow_jumps: The assets whose halvings, doublings and larger moves are real, or True.
        workers: Processes. By default one for each core; the result is the same.
        progress: Called with the jobs done and their number.
        options: The fields of `Terms`, where `cash_rate` may be a series; and the learner's own.
    """
    objective, names = as_objective(objective), _baselines(baselines)
    for name, value, least in (("steps", steps, 0), ("seeds", seeds, 1), ("seed", seed, 0)):
        if not is_whole(value, least):
            raise ValueError(f"{name} must be a whole number, {least} or more, not {value!r}")
    if seeds > MOST_SEEDS or not (workers is None or is_whole(workers, 1)):
        raise ValueError(f"seeds may be {MOST_SEEDS} at most, and workers must be 1 or more")
    rates = None if isinstance(options.get("cash_rate", 0), Real) else options.pop("cash_rate")
    inputs = Inputs.of(dated(prices, "prices"), features, rates, _take_terms(options))
    market, dates = inputs.market(), pd.DatetimeIndex(inputs.prices.index)
    notes = large_moves(inputs.prices, allow_jumps)
    every = folds_of(
        dates, market.rebalance, folds, test_start, train_years, validation_years, test_years
    )
    decisions = range(every[0].test, market.dates - 1 - inputs.terms.lag, market.rebalance)
    if not (tests := {fold: found for fold in every if (found := _decisions(fold, decisions))}):
        raise ValueError("the test is too short for any trade to earn a return")

    trainings = {
        AGENT: Training(_one_of(learner, _LEARNERS, "learner"), objective, options, int(steps))
    }
    trainings[AGENT].agent(inputs, every[0], 0)  # which refuses a wrong setting before any training
    for name in (x for x in names if x in _LEARNED):
        trainings[name] = Training("PPO", dsum(0.99), {}, int(steps), _LEARNED[name])
    jobs = []
    for number, (fold, rows) in enumerate(tests.items()):
        window = inputs.until(rows[-1]), fold, rows
        streams = np.random.SeedSequence([int(seed), number]).generate_state(int(seeds)).tolist()
        for name in (x for x in names if x in OPTIMISED):
            jobs.append(Job(name, fold, partial(optimised_orders, name, *window)))
        for name, training in trainings.items():
            work = partial(members.train, training, objective, *window)
            jobs += [Job(name, fold, partial(work, stream)) for stream in streams]

    orders = {name: np.zeros((len(decisions), market.assets)) for name in (AGENT, *names)}
    ensembles = {fold: list[members.Member]() for fold in tests}
    for (name, fold, _), result in _run(jobs, workers, progress):
        found = result[1] / seeds if name in trainings else result
        orders[name][decisions.index(tests[fold][0]) :][: len(found)] += found
        if name == AGENT:
            ensembles[fold].append(result[0])
    orders[EQUAL] = equal_orders(inputs, decisions)
    if HOLD in orders:
        orders[HOLD] = orders[EQUAL][:1]
    records = {name: record_of(inputs, decisions, x) for name, x in orders.items()}
    return Backtest(inputs, records, ensembles, objective, int(steps), int(seed), notes)
