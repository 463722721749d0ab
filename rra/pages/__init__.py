"""What the reports share: a self-contained HTML page, its charts and its tables."""

import re
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

REPORT = "report.html"
COLOURS = "#1450c8", "#1b1f27", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#8a8f98"
_UNMARKED = re.compile(  # reports of format 1 have no generator tag
    r'initial-scale=1">\n<link rel="icon" href="data:,">\n<title>(Backtest of )?.*</title>\n'
    r"<style>\n  body { font: 15px/1.5 system-ui, sans-serif; color: #1b1f27;"
)


def chart(traces: list[dict[str, Any]], height: int, **layout: Any) -> str:
    """Returns a Plotly chart as HTML. Plotly renders its texts as HTML, so escape a user's."""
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
    """Returns an HTML table of names and values, leaving out the values that are None."""
    cells = (
        f"<tr><th>{escape(name)}</th><td>{escape(str(x))}</td></tr>"
        for name, x in rows.items()
        if x is not None
    )
    return f'<div class="table facts"><table><tbody>{"".join(cells)}</tbody></table></div>'


def page(kind: str, title: str, body: str) -> bytes:
    """Returns a whole page. `kind` is "runs" or "backtest", `title` is text and `body` is HTML."""
    from plotly.offline import get_plotlyjs

    frame = Template(files(__name__).joinpath("page.html").read_text("utf-8"))
    parts = {"kind": kind, "title": escape(title), "body": body, "plotly": get_plotlyjs()}
    return frame.substitute(parts).encode()


def is_page(kind: str, path: Path) -> bool:
    """Returns whether the file is a report of that kind that rra wrote."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(4096).decode(errors="replace")
    if unmarked := _UNMARKED.search(head):
        return bool(unmarked[1]) == (kind == "backtest")
    return f'<meta name="generator" content="rra {kind}">' in head
