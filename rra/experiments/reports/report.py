"""The HTML report on runs. Those that differ only in their seed are taken together."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from html import escape
from itertools import chain, combinations, count
from pathlib import Path
from textwrap import shorten

from rra.experiments.reports import charts
from rra.experiments.reports.findings import Findings, Group
from rra.experiments.reports.trade_offs import axes_of, known_on
from rra.experiments.runs.plan import Plan
from rra.experiments.runs.run import RUN, Run
from rra.experiments.sweeps.summary import labels_of, over_seeds, shared_and_varied
from rra.experiments.user_files.own_code import OwnCode
from rra.pages import REPORT, facts, is_page, page
from rra.storage.files import replace_file

_MOST_SCATTERS = 24
_LONGEST_SETTING = 300  # letters: a schedule may have a thousand values


def _scores(groups: Sequence[Group]) -> str:
    texts = [x for group in groups for x in (group.plan.objective, *group.plan.scores)]
    objectives = list(dict.fromkeys([*texts, *groups[0].seeds[0].trusted, "total()"]))
    table = [[group.score(text) for text in objectives] for group in groups]
    best = [max((x.mean for x in column if x), default=None) for column in zip(*table, strict=True)]
    lines = ["".join(f"<th>{escape(x)}</th>" for x in ("", "seeds", *objectives))]
    for group, row in zip(groups, table, strict=True):
        cells = f"<th>{escape(group.name)}</th><td>{len(group.seeds)}</td>"
        for text, score, top in zip(objectives, row, best, strict=True):
            marks = ["own"] * (text == group.plan.objective)
            marks += ["best"] * (score is not None and score.mean == top and len(groups) > 1)
            cells += f'<td class="{" ".join(marks)}">{score or ""}</td>'
        lines.append(cells)
    head, *body = (f"<tr>{line}</tr>" for line in lines)
    rows = f"<thead>{head}</thead><tbody>{''.join(body)}</tbody>"
    blank = "<p>For a blank, give your code to <code>rra report</code>, as with --scores.</p>"
    return f'<div class="table"><table>{rows}</table></div>{blank * any(None in x for x in table)}'


def _side_by_side(figures: dict[str, str | None]) -> str:
    shown = (f"<div><h3>{escape(title)}</h3>{x}</div>" for title, x in figures.items() if x)
    return f'<div class="charts">{"".join(shown)}</div>'


def _section(name: str, groups: Sequence[Group]) -> str:
    objectives = defaultdict(list)
    for group in groups:
        objectives[group.plan.objective].append(group)
    figures: dict[str, str | None] = {}
    for text, alike in objectives.items():
        figures[f"{text} during training"] = charts.curves(alike, "value")
        figures[f"{text} on each episode of the last evaluation"] = charts.distributions(alike)
    figures["The plain return during training"] = charts.curves(groups, "return")
    figures["The length of an episode"] = charts.curves(groups, "length")
    scatters = {group.name: charts.alignment(group) for group in groups[:_MOST_SCATTERS]}
    return f"""{_trade_offs(name, groups)}
<h2>{escape(name)}: every agent on every objective</h2>
<p>Each agent's own objective is shaded, and a column's best is bold. A ± is half of a 95% interval
over the seeds.</p>{_scores(groups)}
<h2>{escape(name)}: learning</h2>
<p>A solid line is the deterministic policy in evaluations, and a dotted one the exploring policy in
training. A band is a 95% interval over the seeds, or for one seed over its episodes.</p>
{_side_by_side(figures)}
<h2>{escape(name)}: alignment</h2>
<p>Each point is an episode. Where the points do not rise from left to right, the objective ranks
episodes otherwise than their totals do.</p>{_side_by_side(scatters)}
{_diagnostics(name, groups)}"""


def _trade_offs(name: str, groups: Sequence[Group]) -> str:
    """Returns the section with a chart for each pair of axes, or nothing if there is no pair."""
    if not (pairs := list(combinations(axes_of(groups), 2))):
        return ""
    figures = {f"{y.title} against {x.title}": charts.trade_off(groups, x, y) for y, x in pairs}
    blank = "<p>A group is left out where its runs have not kept a finite value for an axis.</p>"
    has_blank = any(len(known_on(*pair)) < len(groups) for pair in pairs)
    return f"""<h2>{escape(name)}: trade-off</h2>
<p>Each point is a group's mean, and its bars are 95% intervals over the seeds. A ring marks the
Pareto front: no other mean is as good on both axes, and better on one. Point at a dot to see
every group that lies there.</p>
{blank * has_blank}{_side_by_side(figures)}"""


def _diagnostics(name: str, groups: Sequence[Group]) -> str:
    if not (figures := charts.diagnostics(groups)):
        return ""
    return f"""<h2>{escape(name)}: diagnostics</h2>
<p>Each point is a mean over a round of updates, and over the seeds.</p>{_side_by_side(figures)}"""


def _told_apart(plans: Sequence[Plan]) -> Iterator[Plan]:
    """Yields the plans, each repeat with its number: a seed that was run twice is not two seeds."""
    counts = Counter[str]()
    for plan in plans:
        counts[plan.key] += 1
        repeat = {"repeat": counts[plan.key]} if counts[plan.key] > 1 else {}
        yield replace(plan, settings=plan.settings | repeat)


def write_report(runs: Sequence[Run], title: str, path: Path, own: OwnCode) -> None:
    findings = [Findings.of(run, own) for run in runs]
    grouped = over_seeds(zip(_told_apart([run.plan for run in runs]), findings, strict=True))
    environments = defaultdict(list)
    for plan, seeds in grouped:
        environments[labels_of(plan)["environment"]].append((plan, seeds))
    body = f"<p>{len(runs):,} run{'s' * (len(runs) > 1)}.</p>"
    for each in (x for x in findings if not x.result):
        state = "it is scored as it was last saved" if each.episodes else "it could not be played"
        body += f"<p>{escape(each.run.folder.name)} has no result yet, and {state}.</p>"
    for name, members in environments.items():
        _, varied = shared_and_varied([labels_of(plan) for plan, _ in members])
        groups = [
            Group.of(plan, seeds, varied, place) for place, (plan, seeds) in enumerate(members)
        ]
        body += _section(name, groups)
    shared, _ = shared_and_varied([labels_of(plan) for plan, _ in grouped])
    record = runs[0].record(RUN)
    about = shared | (
        record.get("settings", {}) | {"seed": runs[0].plan.seed} if len(runs) == 1 else {}
    )
    about |= {f"{name} version": x for name, x in record.get("versions", {}).items()}
    about = {k: x if x is None else shorten(str(x), _LONGEST_SETTING) for k, x in about.items()}
    contents = page("runs", title, f"{body}<h2>Settings</h2>{facts(about)}")
    replace_file(path, contents, partial(is_page, "runs"))


def report_path(folder: Path) -> Path:
    """Returns report.html or, if that is not a report on runs, report-2.html, and so on."""
    paths = chain([folder / REPORT], (folder / f"report-{number}.html" for number in count(2)))
    return next(x for x in paths if not x.exists() or is_page("runs", x))
