"""The manual's examples run."""

import re
from pathlib import Path

import pytest

from rra.experiments.sweep import read_sweep

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [x for x in PAGES if blocks(x, "python")], ids=lambda x: x.name)
def test_python_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    exec("\n".join(blocks(page, "python")), namespace)
    assert "rra" in namespace


def test_the_sweep_example(tmp_path):
    (tmp_path / "sweep.toml").write_text(*blocks(ROOT / "docs/sweeps.md", "toml"))
    assert len(read_sweep(tmp_path / "sweep.toml").trials) == 60


@pytest.mark.parametrize("page", PAGES, ids=lambda x: x.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", page.read_text())
    assert [x for x in targets if not (page.parent / x).exists()] == []
