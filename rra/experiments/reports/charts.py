"""The charts of a report on runs. Each is None where there is nothing to draw."""

from collections import defaultdict
from collections.abc import Sequence
from html import escape
from textwrap import wrap
from typing import Any

import numpy as np

from rra.alignment.diagnosis import rank_correlation
from rra.experiments.reports.findings import Group
from rra.experiments.reports.trade_offs import Axis, known_on, pareto_front
from rra.experiments.sweeps.summary import Estimate
from rra.pages import COLOURS, chart

_HEIGHT, _PLANE_HEIGHT, _LEGEND_ROW = 330, 420, 20  # pixels
_MOST_POINTS, _MOST_LEGEND_ROWS, _TITLE_WIDTH = 1500, 16, 48
_GREY = COLOURS[-1]

Trace = dict[str, Any]


def _colour(group: Group) -> str:
    from plotly.colors import qualitative

    colours = *COLOURS, *qualitative.Dark24
    return str(colours[group.place % len(colours)])


def _curve(group: Group, part: str, figure: str) -> tuple[Any, Any, Any]:
    """Returns the steps that every seed has reached, with the means and margins there."""
    found = defaultdict(list)
    for row in (row for each in group.seeds for row in each.rows if figure in row.get(part, ())):
        found[row["steps"]].append(row[part])
    steps = sorted(x for x, rows in found.items() if len(rows) == len(group.seeds))
    means, margins = np.reshape(
        [Estimate.of(x[figure] for x in found[n]) for n in steps], (-1, 2)
    ).T
    if len(group.seeds) == 1 and figure == "value" and part != "diagnostics":
        margins = np.array([found[n][0]["interval"][1] for n in steps], float) - means
    return np.array(steps), means, margins


def diagnostics(groups: Sequence[Group]) -> dict[str, str | None]:
    """Returns a chart of each diagnostic over training, by its name."""
    rows = (row for group in groups for each in group.seeds for row in each.rows)
    names = {name for row in rows for name in row.get("diagnostics", ())} - {"n_updates"}
    return {name: curves(groups, name, ["diagnostics"]) for name in sorted(names)}


def curves(
    groups: Sequence[Group], figure: str, parts: Sequence[str] = ("evaluation", "training")
) -> str | None:
    """Returns a chart of a figure against the steps, from these parts of the metrics' rows."""
    traces: list[Trace] = []
    for group in groups:
        colour, first = _colour(group), True
        shared = {"name": escape(group.name), "legendgroup": str(group.place), "mode": "lines"}
        for part, dash in zip(parts, ("solid", "dot"), strict=False):
            steps, means, margins = _curve(group, part, figure)
            if not len(steps):
                continue
            line = {"color": colour, "dash": dash, "width": 2 if first else 1}
            traces.append(shared | {"x": steps, "y": means, "line": line, "showlegend": first})
            if first and (known := np.isfinite(margins)).any():
                x, low, high = steps[known], (means - margins)[known], (means + margins)[known]
                band = {
                    "x": np.append(x, x[::-1]),
                    "y": np.append(low, high[::-1]),
                    "fill": "toself",
                }
                band |= {"fillcolor": colour, "opacity": 0.12, "line": {"width": 0}}
                traces.append(shared | band | {"hoverinfo": "skip", "showlegend": False})
            first = False
    if not traces:
        return None
    layout = {
        "legend": {"orientation": "h", "y": -0.22},
        "xaxis": {"title": {"text": "steps", "standoff": 4}},
    }
    return chart(traces, _HEIGHT + 10 * len(groups), **layout)


def trade_off(groups: Sequence[Group], x: Axis, y: Axis) -> str | None:
    """Returns a chart of each group's means and intervals on two axes, with the Pareto front."""
    traces: list[Trace] = []
    names = [escape(group.name, quote=False) for group in groups]
    for index in known_on(x, y):
        point: Trace = {}
        for name, axis in {"x": x, "y": y}.items():
            margin = np.nan_to_num(axis.margins[[index]], posinf=0)  # one seed has no interval
            point[name] = axis.means[[index]]
            point[f"error_{name}"] = {"array": margin, "thickness": 1, "width": 0}
        # Groups that found the same policy hide each other, so each one's label names them all.
        same = np.flatnonzero((x.means == x.means[index]) & (y.means == y.means[index]))
        hover = "<br>".join(names[i] for i in same[:_MOST_LEGEND_ROWS])
        point |= {"name": names[index], "hovertext": hover, "hoverinfo": "text+x+y"}
        marker = {"color": _colour(groups[index]), "size": 8}
        traces.append(point | {"mode": "markers", "marker": marker})
    if not traces:
        return None
    if len(front := pareto_front(x, y)):
        rings = {"symbol": "circle-open", "size": 16, "color": _GREY}
        line = {"mode": "lines+markers", "line": {"color": _GREY, "dash": "dot", "width": 1}}
        about = {"name": "Pareto front", "marker": rings, "hoverinfo": "skip", "legendrank": 0}
        traces.insert(0, line | about | {"x": x.means[front], "y": y.means[front]})
    legend = _LEGEND_ROW * min(len(traces), _MOST_LEGEND_ROWS)
    return chart(
        traces,
        _PLANE_HEIGHT + legend,
        xaxis=_titled(x),
        yaxis=_titled(y),
        hovermode="closest",
        legend={"yref": "container", "y": 0, "yanchor": "bottom", "x": 0, "maxheight": legend + 10},
    )


def _titled(axis: Axis) -> dict[str, Any]:
    """Returns an axis's layout, whose title also says which direction is better."""
    lines = [escape(x, quote=False) for x in wrap(axis.title, _TITLE_WIDTH, max_lines=3)]
    lines += [f"({'higher' if axis.direction > 0 else 'lower'} is better)"] * abs(axis.direction)
    title = {"text": "<br>".join(lines), "font": {"size": 13}, "standoff": 8}
    return {"title": title, "automargin": True}


def distributions(groups: Sequence[Group]) -> str | None:
    """Returns a box plot for each group, of the objective on its last evaluation's episodes."""
    traces = []
    for group in groups:
        values = np.concatenate([x.values[: _MOST_POINTS // len(group.seeds)] for x in group.seeds])
        if len(values):
            box = {"type": "box", "x": values, "name": escape(group.name), "boxmean": True}
            points = {"boxpoints": "all", "pointpos": 0, "jitter": 0.8, "fillcolor": "#fff"}
            traces.append(box | points | {"marker": {"color": _colour(group), "size": 3}})
    yaxis = {"automargin": True, "autorange": "reversed", "showticklabels": len(traces) > 1}
    return chart(traces, _HEIGHT, showlegend=False, yaxis=yaxis) if traces else None


def alignment(group: Group) -> str | None:
    """Returns a scatter of value against total return, for training's and evaluation's episodes."""
    trained = [row["training"] for each in group.seeds for row in each.rows if "training" in row]
    pairs = {
        "training": [x for row in trained for x in zip(row["returns"], row["values"], strict=True)],
        "evaluation": [
            (episode.rewards.sum(), value)
            for each in group.seeds
            for episode, value in zip(each.episodes, each.values, strict=True)
        ],
    }
    points = {name: np.array(x, float).reshape(-1, 2) for name, x in pairs.items()}
    every = np.concatenate(list(points.values()))
    if len(every := every[np.isfinite(every).all(axis=1)]) < 2:
        return None
    traces: list[Trace] = []
    for (name, found), colour in zip(points.items(), (_GREY, COLOURS[0]), strict=True):
        totals, values = found[:: len(found) // _MOST_POINTS + 1].T
        marker = {"color": colour, "size": 4, "opacity": 0.6}
        traces.append({"x": totals, "y": values, "name": name, "mode": "markers", "marker": marker})
    for place, (totals, targets) in enumerate(filter(None, (x.calibration() for x in group.seeds))):
        stride = len(totals) // _MOST_POINTS + 1
        line = {"name": "calibrated", "mode": "lines", "line": {"color": COLOURS[2]}}
        traces.append(
            line | {"x": totals[::stride], "y": targets[::stride], "showlegend": not place}
        )
    correlation = rank_correlation(*every.T)
    title = "total return" + f" (rank correlation {correlation:.2f})" * bool(
        np.isfinite(correlation)
    )
    return chart(
        traces,
        _HEIGHT,
        xaxis={"title": {"text": title, "standoff": 4}},
        yaxis={"title": {"text": escape(group.plan.objective)}},
        legend={"orientation": "h", "y": 1.12},
    )
