"""The objectives and recursions straight from their definitions, using nothing of rra's."""

import json
import math
from pathlib import Path

import numpy as np


def cases(name):
    return json.loads((Path(__file__).parent / "cases" / f"{name}.json").read_text())


def _discounted(rewards, gamma):
    return rewards * gamma ** np.arange(len(rewards))


def _ratio(top, bottom):
    return 0.0 if bottom < 1e-12 else top / bottom


def _drawdown(rewards):
    wealth = np.cumprod(np.append(1, np.maximum(1 + rewards, 0)))
    return np.max(1 - wealth / np.maximum.accumulate(wealth))


DEFINITIONS = {
    "dsum(0.9)": lambda r: _discounted(r, 0.9).sum(),
    "total()": np.sum,
    "count()": len,
    "dmax(0.8)": lambda r: _discounted(r, 0.8).max(),
    "dmin(0.7)": lambda r: _discounted(r, 0.7).min(),
    "max()": np.max,
    "min()": np.min,
    "range()": np.ptp,
    "mean()": np.mean,
    "variance()": np.var,
    "std()": np.std,
    "top_k(3)": lambda r: np.sort(r)[-3] if len(r) >= 3 else -math.inf,
    "bottom_k(2)": lambda r: np.sort(r)[1] if len(r) >= 2 else math.inf,
    "worst_mean(3)": lambda r: np.sort(r)[:3].mean(),
    "logsumexp(0.5)": lambda r: np.log(np.exp(0.5 * r).sum()) / 0.5,
    "logsumexp(-2)": lambda r: np.log(np.exp(-2 * r).sum()) / -2,
    "sharpe()": lambda r: _ratio(r.mean(), r.std()),
    "sortino()": lambda r: _ratio(r.mean(), np.sqrt(np.mean(np.minimum(r, 0) ** 2))),
    "growth()": lambda r: np.prod(1 + r) - 1,
    "max_drawdown()": _drawdown,
}


def random_composition(random, depth=2, leave_out=("top_k(3)", "bottom_k(2)")):
    """An objective's text, and its definition. The built-ins left out can be infinite."""
    if depth == 0:
        text = str(random.choice([name for name in DEFINITIONS if name not in leave_out]))
        if random.random() < 0.2:
            return f"{text}.map_rewards(lambda r: tanh(r))", lambda r: DEFINITIONS[text](np.tanh(r))
        return text, DEFINITIONS[text]
    a, f = random_composition(random, depth - 1, leave_out)
    b, g = random_composition(random, random.integers(depth), leave_out)
    c = round(random.uniform(-2, 2), 2)
    options = [
        (f"({a} + {b})", lambda r: f(r) + g(r)),
        (f"({a} - {c}*{b})", lambda r: f(r) - c * g(r)),
        (f"({a} * {b})", lambda r: f(r) * g(r)),
        (f"({a} / (1 + {b}**2))", lambda r: f(r) / (1 + g(r) ** 2)),
        (f"maximum(-{a}, {b})", lambda r: max(-f(r), g(r))),
        (
            f"({c} + {a}).map_value(lambda x: sigmoid(x))",
            lambda r: (1 + np.tanh((c + f(r)) / 2)) / 2,
        ),
    ]
    return options[random.integers(len(options))]


def reach_avoid(goal, safe):
    return np.minimum(goal, np.minimum.accumulate(safe)).max()


EXPRESSIONS = {
    "cost": lambda q: q["cost"],
    "reward[1]": lambda q: q["reward"][..., 1],
    "abs(speed) - 2*cost": lambda q: np.abs(q["speed"]) - 2 * q["cost"],
    "speed > 0.1": lambda q: (q["speed"] > 0.1).astype(float),
    "(cost > 0 and not speed > 0) / 2": lambda q: ((q["cost"] > 0) & (q["speed"] <= 0)) / 2,
    "max(reward[0], 'odd key'[2])": lambda q: np.maximum(q["reward"][..., 0], q["odd key"][..., 2]),
}


def quantities(*shape, seed=0):
    """What the EXPRESSIONS read."""
    random = np.random.default_rng(seed)
    axes = {"cost": (), "speed": (), "reward": (2,), "odd key": (3,)}
    return {key: 0.3 * random.normal(size=(*shape, *axis)) for key, axis in axes.items()}


def random_of_quantities(random, **options):
    """The text of an objective over several quantities, and its definition on a mapping."""
    (a, f), (b, g) = (random_composition(random, 1, **options) for _ in range(2))
    x, y, z = map(str, random.choice(list(EXPRESSIONS), 3))

    def definition(given):
        xs, ys, zs = (EXPRESSIONS[each](given) for each in (x, y, z))
        return f(xs) - g(ys) + reach_avoid(zs, xs)

    return f"({a}).of({x}) - ({b}).of({y!r}) + reach_avoid({z}, {x})", definition


def batch(rows, lanes, seed=0, ends=0.1):
    """Rewards, terminated and truncated."""
    random = np.random.default_rng(seed)
    shape = rows, lanes
    return 0.3 * random.normal(size=shape), *(random.random(shape) < ends / 2 for _ in range(2))


def on_episodes(definition, rewards, ended, part):
    """The definition on each step's "suffix" or "prefix" within its episode."""
    result = np.empty(rewards.shape)
    for lane in range(rewards.shape[1]):
        edges = [0, *(np.flatnonzero(ended[:-1, lane]) + 1), len(rewards)]
        for begin, end in zip(edges, edges[1:]):  # noqa: B905, RUF007
            for row in range(begin, end):
                rows = slice(row, end) if part == "suffix" else slice(begin, row + 1)
                result[row, lane] = definition(rewards[rows, lane])
    return result


def recursion(update, init, rewards, terminated, truncated, next_values, lam=1.0, n_step=None):
    """`stat` by the documented recursion, for an `update` on arrays of [K, B]."""
    if n_step is not None:
        arrays = rewards, terminated, truncated, next_values
        windows = [[x[row : row + n_step] for x in arrays] for row in range(len(rewards))]
        return np.stack([recursion(update, init, *window, lam)[0] for window in windows])
    stat = np.empty(next_values.shape)
    for row in reversed(range(len(rewards))):
        tail = guess = next_values[row].astype(float)
        if row < len(rewards) - 1 and lam > 0:
            mixed = stat[row + 1] if lam == 1 else (1 - lam) * guess + lam * stat[row + 1]
            tail = np.where(truncated[row, :, None], guess, mixed)
        tail = np.where(terminated[row, :, None], init, tail)
        stat[row] = np.stack(update(rewards[row].astype(float), tail.T), axis=-1)
    return stat
