"""The manual's examples run, in their order on each page."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from rra.cli import COMMANDS, main
from rra.cli.parsing import parse
from rra.finance.prices import download
from tests.finance.tables import trending

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SHORTER = {"backtest": "--steps 300 --seeds 1 --folds 1 --workers 1", "sweep": "--workers 1"}


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def run(line):
    program, name, *rest = shlex.split(line, comments=True)
    if program == "make":
        subprocess.run(["make", "--dry-run", "-C", ROOT, name], check=True, capture_output=True)
    elif "--ray" in rest:  # tests/workers has the cluster
        assert parse(COMMANDS[name], name, rest).keywords["where"].ray
    else:
        main([name, *rest, *SHORTER.get(name, "").split()])


def made_up(tickers, *_):
    return trending().iloc[:, : len(tickers)].set_axis(tickers, axis=1)


@pytest.mark.parametrize("page", [x for x in PAGES if blocks(x)], ids=lambda x: x.name)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(download, "_download", made_up)
    trending().to_csv("prices.csv")
    made_up(["VIX"]).to_csv("vix.csv")
    namespace = {}
    try:
        for language, code in blocks(page):
            if file := re.match(r"# (\w+\.\w+)\n", code):
                Path(file[1]).write_text(code)
            elif language == "python":
                exec(code, namespace)
            elif language == "sh":
                for line in code.splitlines():
                    run(line)
            else:
                assert language == "text"
    finally:
        for module in ("lab", "cloning"):
            sys.modules.pop(module, None)


@pytest.mark.parametrize("page", PAGES, ids=lambda x: x.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings]
