"""The axes, the Pareto front and the charts of a report on several objectives."""

import base64
import json
import re
from pathlib import Path

import numpy as np
import pytest

import rra
from rra import agg
from rra.cli import main
from rra.experiments.reports.decomposition import Decomposition
from rra.experiments.reports.trade_offs import Axis, pareto_front

A, B = "total().of(reward[0])", "total().of(reward[1])"
SPEED = "max().of(abs(speed))"


def observed(_):
    return np.array([1.0, 2.0, 6.0])


def directions(objectives):
    found = Decomposition([rra.parse(x) if isinstance(x, str) else x for x in objectives])
    return [(str(x), found.direction(x, observed)) for x in found.terms]


@pytest.mark.parametrize(
    ("template", "right"),
    [
        (f"total() - W*{SPEED}", {"total()": 1, SPEED: -1}),
        (f"(total() - W*{SPEED})/2 + 1", {"total()": 1, SPEED: -1}),
        (f"total() + (W - 4)*{SPEED}", {"total()": 1, SPEED: 0}),
        ("growth() - W*max_drawdown()", {"growth()": 1, "max_drawdown()": -1}),
        ("sharpe() - W*mean().of(turnover)", {"sharpe()": 1, "mean().of(turnover)": -1}),
        ("(mean() - W*std()).of(x)", {"mean().of(x)": 1, "std().of(x)": -1}),
        ("mean()/std() - W*range()", {"mean() / std()": 1, "range()": -1}),
        ("total().of(reward[0] + W*reward[1])", {A: 1, B: 1}),
        ("dsum(0.9).of(reward - W*x**2)", {"dsum(0.9)": 1, "dsum(0.9).of(x*x)": -1}),
        (f"total().of(a - b) - W*{SPEED}", {"total().of(a - b)": 1, SPEED: -1}),
        ("max().of(a - W*b)", {"max().of(a - 3 * b)": 1, "max().of(a - 5 * b)": 1}),
        (f"{A} - 100*maximum(0, {B} - W)", {A: 1, B: -1}),
        (f"{A} - 100*maximum(0, {B} - 10*W)", {A: 1, B: -1}),  # which no agent has reached
        (f"minimum({A}, floor({B}/W))", {A: 1, B: 1}),
        (f"{A}**W * {B}", {A: 1, B: 1}),
        (f"{A} - abs({B} - W)", {A: 1, B: 0}),
        ("mean().of('a/b' - W*c)", {"mean().of(\"'a/b'\")": 1, "mean().of(c)": -1}),
        ("W*total()", {"total()": 1}),
    ],
)
def test_the_terms_and_their_directions(template, right):
    assert directions(template.replace("W", x) for x in "35") == list(right.items())


def test_a_users_own_aggregator_falls_back_on_its_statistics():
    def capped(cap):
        return rra.Aggregator(
            (0.0, 0.0),
            lambda x, s: (s[0] + x[0], s[1] + x[1] ** 2),
            lambda s: s[0] / (cap + s[1]),
            inputs=("reward", "force"),
            names=("gain", "effort"),
        )

    found = directions(capped(x) - x * agg.max().of("heat") for x in (1, 2))
    assert dict(found) == {"gain of reward": 1, "effort of force": -1, "max().of(heat)": -1}


def test_a_score_that_is_a_term_has_its_direction():
    found = Decomposition([rra.parse(f"total() - {x}*max_drawdown()") for x in (0, 1)])
    right = {"max_drawdown()": -1, "-2*max_drawdown()": 1, "total()": 1, "count()": 1}
    assert {x: found.direction(rra.parse(x), observed) for x in right} == right


def test_the_pareto_front_is_that_of_the_definition():
    xs, ys = np.random.default_rng(0).integers(30, size=(2, 60)).astype(float)
    ys += xs
    xs[:3] = np.nan
    points = list(enumerate(zip(xs, ys, strict=True)))[3:]
    right = {
        i
        for i, (x, y) in points
        if not any(a <= x and b >= y and (a, b) != (x, y) for _, (a, b) in points)
    }
    x, y = Axis("x", -1, xs, xs), Axis("y", 1, ys, ys)
    assert set(pareto_front(x, y)) == right
    assert len(right) > 3
    assert pareto_front(x._replace(direction=0), y) == []


def page():
    return Path("out/report.html").read_text().partition("</head>\n<body>")[2]


def planes():
    """The traces and the layout of each trade-off chart."""
    section = page().partition(": trade-off</h2>")[2]
    section, decoder = section.partition("<h2>")[0], json.JSONDecoder(object_hook=numbers)
    for match in re.finditer(r'Plotly.newPlot\(\s*"[^"]*",\s*', section):
        traces, end = decoder.raw_decode(section, match.end())
        yield traces, decoder.raw_decode(section, section.index("{", end))[0]


def numbers(given):
    if "bdata" in given:
        return np.frombuffer(base64.b64decode(given["bdata"]), given["dtype"]).tolist()
    return given


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    """Sweeps one choice among four vector rewards."""
    monkeypatch.chdir(tmp_path)
    rewards = [[1, -1], [2, -3], [3, -7], [0, -5]]
    table = [[[[1.0, 0, x, True]] for x in rewards]]
    env = f'{{ id = "rra/Tabular-v0", name = "<i>", P = {json.dumps(table)} }}'
    budget = "steps = 500\nepisodes = 2\nevaluations = 0\n"
    Path("train.toml").write_text(f'env = {env}\nalgo = "QLearning"\n{budget}')

    def run(objectives, more):
        Path("s.toml").write_text(
            f"environments = {env}\nobjectives = {json.dumps(objectives)}\n"
            f'learners = "QLearning"\n{budget}{more}'
        )
        main(["sweep", "s.toml", "--out", "out", "--workers", "1"])
        return list(planes())

    return run


def test_a_sweep_draws_its_front_and_missing_quantities_leave_a_blank(sweep, monkeypatch):
    objectives = [f"{A} + {x}*{B}" for x in (1, 0.4, 0.1)]
    (((front, *groups), layout),) = sweep(objectives, "seeds = 2")
    assert (front["name"], front["x"], front["y"]) == ("Pareto front", [-7, -3, -1], [3, 2, 1])
    assert [(x["x"], x["error_x"]["array"]) for x in groups] == [([x], [0]) for x in (-1, -3, -7)]
    assert layout["xaxis"]["title"]["text"] == f"{B}<br>(higher is better)"
    assert "left out" not in page()

    monkeypatch.setattr("rra.experiments.runs.run._MOST_KEPT_NUMBERS", 0)
    main(["train", "train.toml", "--objective", A, "--out", "out/lacking"])
    main(["report", "out"])
    ((traces, _),) = planes()
    assert len(traces) == 1 + len(objectives)
    assert "A group is left out" in page()


def test_scores_are_the_axes_in_six_pairs_at_most_and_stay_text(sweep):
    scores = [A, f"-{B}", "total().of(reward[0] < 2)", "max().of(reward[1])", "min().of(reward[1])"]
    found = sweep([f"{A} + {x}*{B}" for x in (1, 0.1)], f"scores = {json.dumps(scores)}")
    titles = [[x[f"{name}axis"]["title"]["text"] for name in "yx"] for _, x in found]
    assert len(titles) == 6
    assert titles[0] == [f"{A}<br>(higher is better)", f"-{B}<br>(lower is better)"]
    assert titles[1][1].startswith("total().of(reward[0] &lt; 2)")
    assert "<i>" not in page()
