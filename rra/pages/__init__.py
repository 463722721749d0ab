"""What the reports share: one HTML page, with its charts, that needs no network."""

from html import escape
from importlib.resources import files
from string import Template
from typing import Any

REPORT = "report.html"
COLOURS = "#1450c8", "#1b1f27", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#8a8f98"


def chart(traces: list[dict[str, Any]], height: int, **layout: Any) -> str:
    """Plotly reads its texts as HTML: escape those that come from a user."""
    from plotly.graph_objects import Figure

    usual = {
        "template": "plotly_white",
        "height": height,
        "margin": {"l": 55, "r": 10, "t": 28, "b": 30},
        "legend": {"orientation": "h", "traceorder": "normal"},
    }
    buttons = [["toImage", "zoom2d", "pan2d", "resetScale2d"]]  # and none that uploads the chart
    options = {"displaylogo": False, "responsive": True, "modeBarButtons": buttons}
    figure = Figure(traces, usual | layout)
    return str(figure.to_html(options, full_html=False, include_plotlyjs=False))


def facts(rows: dict[str, Any]) -> str:
    """A table of names and values, without those that are None."""
    cells = (
        f"<tr><th>{escape(name)}</th><td>{escape(str(x))}</td></tr>"
        for name, x in rows.items()
        if x is not None
    )
    return f'<div class="table facts"><table><tbody>{"".join(cells)}</tbody></table></div>'


def page(title: str, body: str) -> bytes:
    """The title is text, and the body HTML."""
    from plotly.offline import get_plotlyjs

    frame = Template(files(__name__).joinpath("page.html").read_text("utf-8"))
    return frame.substitute(title=escape(title), body=body, plotly=get_plotlyjs()).encode()
