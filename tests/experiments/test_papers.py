"""The sweep files in benchmarks/ start, so that none rots."""

import json
import runpy
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest

import rra
from rra.cli import main
from rra.experiments.runs.options import Options
from rra.experiments.runs.run import Run
from rra.experiments.runs.training import train
from rra.experiments.sweeps.sweep import read_sweep
from rra.finance.prices import download
from rra.storage.files import claimed

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
PORTFOLIO = BENCHMARKS / "papers/rra-portfolio.toml"
FILES = sorted(set(BENCHMARKS.glob("*/*.toml")) - {PORTFOLIO})


def covering(trials):
    """Few, but with each environment, learner, objective and method, and with calibration."""
    seen = set()
    for trial in sorted(trials, key=lambda x: "calibrate" not in x.settings):
        traits = {trial.environment["id"], trial.learner, trial.objective, trial.method}
        if not traits <= seen:
            seen |= traits
            yield trial


@pytest.mark.parametrize("path", FILES, ids=lambda x: x.stem)
def test_a_sweep_starts(path, tmp_path):
    trials = read_sweep(path, seeds=1).trials
    if path.parent.name == "papers":
        reduced = read_sweep(path, reduced=True, seeds=1).trials
        assert sum(x.steps for x in reduced) <= sum(x.steps for x in trials)
    for trial in covering(trials):
        settings = trial.settings
        if trial.learner in ("DQN", "TD3", "SAC"):  # so that there are updates
            settings = settings | {"learning_starts": 280, "calibration_updates": 2}
            settings |= {"gradient_steps": 1, "buffer_size": 1000, "compiled": False}
        plan = replace(trial, steps=300, episodes=1, evaluations=0, settings=settings)
        run = Run(tmp_path / plan.key, plan)
        with claimed(run.folder), run.agent() as agent:
            result = train(run, agent, Options())
        assert agent.steps >= 300
        assert np.isfinite([result["value"], *result["scores"].values()]).all()


def test_the_portfolio_study_starts_and_is_not_repeated(tmp_path, monkeypatch, capsys):
    def made_up(tickers, *_):
        dates = pd.bdate_range("2005-06-01", "2012-12-31", name="Date")
        moves = np.random.default_rng(0).normal(0, 0.01, (len(dates), len(tickers)))
        return pd.DataFrame(100 * np.exp(moves.cumsum(axis=0)), dates, tickers)

    def sweep():
        options = f"--steps 300 --seeds 1 --workers 1 --json --out {tmp_path}"
        main(["sweep", str(PORTFOLIO), *options.split()])
        return json.loads(capsys.readouterr().out)["backtests"][0]

    monkeypatch.setattr(download, "_download", made_up)
    found = sweep()
    assert {"agent", "differential Sharpe"} <= found["metrics"].keys()
    assert rra.finance.load(found["folder"]).returns.index.year.unique().tolist() == [2012]
    monkeypatch.setattr(rra.finance, "backtest", None)
    assert sweep() == found


def test_figure_4_has_the_theorems_terminal_values():
    for trial in read_sweep(BENCHMARKS / "papers/alignment-figure-4.toml", seeds=1).trials:
        if (name := trial.environment["id"]).startswith("rra/") and "terminal" in trial.objective:
            right = rra.terminal_value(gymnasium.make(name), 0.99).value
            assert rra.parse(trial.objective).init[0] == pytest.approx(right, rel=1e-5)


@pytest.mark.parametrize("path", sorted(BENCHMARKS.glob("learning/*.py")), ids=lambda x: x.stem)
def test_a_script_finds_what_it_imports(path, monkeypatch):
    monkeypatch.syspath_prepend(path.parent)  # as Python does for a script
    assert runpy.run_path(str(path))["__doc__"]
