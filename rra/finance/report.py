"""The HTML report of a backtest."""

from dataclasses import asdict
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

import pandas as pd

from rra.finance.metrics import drawdowns, formatted
from rra.finance.performance import Performance
from rra.finance.quantities import reads_info
from rra.pages import COLOURS, chart, facts, page

_MOST_BANDS, _MOST_POINTS = 20, 1500
_WINDOWS = {"training": "#c9d6ee", "validation": "#e69f00", "test": "#1450c8"}


def table_of(result: Performance) -> pd.DataFrame:
    """Returns the metrics of each strategy, formatted as text.

    The objective has a row of its own if it reads more than the reward.
    """
    table = result.comparison
    rows = {
        str(x).replace("_", " "): [formatted(str(x), y) for y in row] for x, row in table.iterrows()
    }
    if reads_info(result.objective):
        rows["objective"] = [formatted("objective", x) for x in result.scores]
    return pd.DataFrame(rows, table.columns).T


def _strategy_lines(result: Performance, values: Any) -> list[dict[str, Any]]:
    return [
        {
            "x": record.returns.index,
            "y": values(record.returns.to_numpy()),
            "name": escape(name),
            "line": {"color": colour, "width": 1.2 if place else 2.2},
            "zorder": -place,
        }
        for place, ((name, record), colour) in enumerate(
            zip(result.records.items(), COLOURS, strict=False)
        )
    ]


def _weight_bands(weights: pd.DataFrame) -> list[dict[str, Any]]:
    """Returns traces that stack longs upwards and shorts downwards. The smallest share a band."""
    from plotly.colors import qualitative

    weights = weights.iloc[:: -(-len(weights) // _MOST_POINTS)]
    ranked, bands = weights.abs().mean().sort_values(ascending=False, kind="stable").index, []
    for side, held in (("long", weights.clip(lower=0)), ("short", weights.clip(upper=0))):
        named = [(escape(str(x)), held[x]) for x in ranked[:_MOST_BANDS]]
        if len(others := ranked[_MOST_BANDS:]):
            named.append((f"{len(others)} others", held[others].sum(axis=1)))
        colours = [*qualitative.Safe[:10], *qualitative.Pastel[:10], "#c4c8cf"]
        bands += [
            {
                "x": values.index,
                "y": values.to_numpy("f4"),
                "name": name,
                "stackgroup": side,
                "legendgroup": name,
                "showlegend": side == "long",
                "line": {"width": 0, "color": colour},
                "fillcolor": colour,
            }
            for (name, values), colour in zip(named, colours, strict=False)
            if side == "long" or values.any()
        ]
    return bands


def _window_bars(folds: pd.DataFrame) -> list[dict[str, Any]]:
    return [
        {
            "type": "bar",
            "orientation": "h",
            "name": name,
            "y": folds.index,
            "base": folds[name],
            "x": (folds[end] - folds[name]).dt.total_seconds() * 1000,
            "marker": {"color": colour},
            "hoverinfo": "skip",
        }
        for (name, colour), end in zip(_WINDOWS.items(), ("validation", "test", "end"), strict=True)
    ]


def _chart(traces: list[dict[str, Any]], height: int, hover: str, **yaxis: Any) -> str:
    axes = {"xaxis": {"type": "date"}, "yaxis": yaxis}
    return chart(traces, height, hovermode=hover, barmode="overlay", **axes)


def page_of(result: Performance) -> bytes:
    members, dates = next(iter(result.ensembles.values())), result.returns.index
    learner, terms = members[0].snapshot.record["learner"], result.inputs.terms
    settings = asdict(terms) | {"min_exposure": terms.least_exposure}
    settings["periods_per_year"] = result.periods_per_year
    if result.inputs.cash_rates is not None:
        settings["cash_rate"] = "a series"
    if result.inputs.features is not None:
        settings["features"] = ", ".join(map(str, result.inputs.features.columns))
    settings |= {"steps": result.steps, "seed": result.seed, "data, SHA-256": result.inputs.hash}
    wealth = _strategy_lines(result, lambda returns: (1 + returns).cumprod())
    body = Template(files(__package__).joinpath("report.html").read_text("utf-8")).substitute(
        summary=escape(
            f"{learner} on {result.weights.shape[1]} assets, in {len(result.folds)} folds of "
            f"{len(members)} seeds. Out of sample and after costs, from {dates[0]:%Y-%m-%d} to "
            f"{dates[-1]:%Y-%m-%d}."
        ),
        verdict=escape(str(result.edge)),
        notes="".join(f"<p>{escape(note)}</p>" for note in result.notes),
        metrics=table_of(result).to_html(border=0),
        wealth=_chart(
            wealth, 440, "x unified", type="log", tickformat=".3~g", minorloglabels="complete"
        ),
        drawdown=_chart(
            _strategy_lines(result, lambda x: -drawdowns(x)), 320, "x unified", tickformat=".0%"
        ),
        weights=_chart(
            _weight_bands(result.weights), 440, "closest", tickformat=".0%", hoverformat=".1%"
        ),
        windows=_chart(
            _window_bars(result.folds), 300, "closest", autorange="reversed", type="category"
        ),
        folds=result.folds.reset_index().to_html(
            border=0, index=False, float_format="{:.3f}".format
        ),
        settings=facts(settings),
    )
    return page("backtest", f"Backtest of {result.objective}", body)
