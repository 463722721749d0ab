"""rra replaces only files that it wrote, and only once the replacement is whole."""

import errno
import json
import os
import sys
from pathlib import Path

import pytest

import rra
from rra.agents import probing
from rra.experiments.runs.metrics import read_metrics
from rra.experiments.user_files.fingerprints import fingerprint
from rra.pages import is_page
from rra.storage import files
from tests.cli.test_runs import GRID, run  # noqa: F401
from tests.finance.tables import trending

# ruff: noqa: F811

BACKTEST = "backtest prices.csv --steps 0 --seeds 1 --folds 1 --workers 1 --baselines equal-weights"
SWEEP = "environments = 'rra/Grid-v0'\nlearners = 'QLearning'\nsteps = 40\nepisodes = 1\n"
SWEEP += "objectives = 'min()'\n"


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def plant(*names):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("{}")
    return {Path(name): b"{}" for name in names}


def test_a_run_spares_other_tools_files(run):
    names = "tensorboard/events.out.tfevents.1", ".draft.partial", "report.html", "best/model.zip"
    theirs = plant(*(f"a/{x}" for x in (*names, ".lock", "model.safetensors")))
    run(f"train {GRID} --out a --steps 40")
    assert len(list(Path("a/tensorboard").iterdir())) == 1
    for _ in range(2):
        run(f"train {GRID} --out a --steps 80 --overwrite --tensorboard")
    assert run("report a --json")["report"] == run("report a --json")["report"] == "a/report-2.html"
    assert contents("a").items() >= theirs.items()
    assert len(list(Path("a/tensorboard").iterdir())) == 2
    assert not list(Path("a").glob("*rra*"))


@pytest.mark.parametrize(
    "name", ["run.json", "result.json", "metrics.jsonl", "best/agent.json", "best"]
)
def test_anothers_file_of_a_runs_name_is_refused(run, name):
    theirs = plant(f"a/{name}")
    with pytest.raises(SystemExit, match=f"a/{name} is not as rra wrote it"):
        run(f"train {GRID} --out a --overwrite")
    assert contents("a") == theirs


def test_a_page_or_film_replaces_only_its_like(run):
    theirs = plant("out/a.html", "out/a.gif")
    run(f"train {GRID} --out a --steps 40")
    for command in ("report a --out out/{}.html", "eval a --episodes 1 --gif out/{}.gif"):
        with pytest.raises(SystemExit, match="will not replace"):
            run(command.format("a"))
        run(command.format("b")), run(command.format("b"))
    assert (contents("out").items() >= theirs.items(), len(contents("out"))) == (True, 4)
    page = Path("out/b.html")
    page.write_text(page.read_text().replace('<meta name="generator" content="rra runs">\n', ""))
    assert (is_page("runs", page), is_page("backtest", page)) == (True, False)  # as in format 1


def test_a_run_that_fails_leaves_the_one_that_it_was_to_overwrite(run):
    run(f"train {GRID} --out a")
    before = contents("a")
    with pytest.raises(SystemExit, match="division by zero"):
        run("train lab:Corridor --env-args prize=0 max_episode_steps=5 --out a --overwrite")
    assert contents("a") == before
    assert not Path("a/rra-replacement").exists()


@pytest.mark.parametrize("moves", range(0, 9, 2))
def test_a_kill_between_two_runs_leaves_one_whole(run, moves, monkeypatch):
    replace, left = Path.replace, iter(range(moves))

    def killed(path, target):
        if ".rra-ready" in path.parts and next(left, None) is None:
            raise SystemError("killed")
        return replace(path, target)

    run(f"train {GRID} --out a --steps 40")
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="killed"):
        patch.setattr(Path, "replace", killed)
        run(f"train {GRID} --out a --steps 80 --overwrite")
    assert (run("resume a --json")["steps"], rra.load("a").steps) == (80, 80)
    assert (read_metrics(Path("a"))[-1]["steps"], len(contents("a"))) == (80, 9)


def test_a_backtests_folder(run, monkeypatch):
    trending().to_csv("prices.csv")
    with files.claimed(Path("runs/backtest")), pytest.raises(SystemExit, match="another process"):
        run(BACKTEST)
    run(BACKTEST)
    before, sync = contents("runs"), os.fsync
    json.loads(before[Path("runs/backtest/backtest.json")], parse_constant=pytest.fail)
    for successes in (0, 3, 7):
        left = iter(range(successes))

        def full(file, left=left):
            if next(left, None) is None:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            sync(file)

        with (
            monkeypatch.context() as patch,
            pytest.raises(SystemExit, match=r"space.*runs/backtest"),
        ):
            patch.setattr(os, "fsync", full)
            run(f"{BACKTEST} --overwrite --cost-bps 50")
        assert contents("runs") == before
    run(f"{BACKTEST} --overwrite --cost-bps 50")
    assert (rra.finance.load("runs/backtest").inputs.terms.cost_bps, len(contents("runs"))) == (
        50,
        8,
    )
    run(f"train {GRID} --out runs/backtest/cart --steps 40")
    assert run("report runs/backtest --json")["report"].endswith("report-2.html")
    plant("runs/backtest/weights.csv")
    with pytest.raises(SystemExit, match=r"weights\.csv is not as rra wrote it"):
        run(f"{BACKTEST} --overwrite")


@pytest.mark.skipif(sys.platform != "linux", reason="needs a folder that root cannot write to")
@pytest.mark.parametrize("command", ["backtest absent.csv", f"train {GRID}", "sweep s.toml"])
def test_a_folder_that_cannot_be_written_is_refused_at_the_start(run, command):
    Path("s.toml").write_text(SWEEP)
    with pytest.raises(SystemExit, match=r"Errno.*'/sys/kernel'"):
        run(f"{command} --out /sys/kernel")


def test_a_sweep_counts_what_it_skips_and_refuses_an_edited_environment(run, capsys):
    def edit(old, new):
        Path("lab.py").write_text(Path("lab.py").read_text().replace(old, new))

    env = "{ id = 'lab:Hall', max_episode_steps = 3 }"
    Path("s.toml").write_text(SWEEP.replace("'rra/Grid-v0'", env))
    theirs = plant("out/report.html")
    table = run("sweep s.toml --workers 1 --out out")
    edit("torch.nn.Linear(inputs, 4)", "torch.nn.Linear(inputs, 5)  # not the environment's")
    rra.cli.main(["sweep", "s.toml", "--out", "out"])
    again = capsys.readouterr()
    assert (again.out, "Skipped 1 of 1 trials" in again.err) == (table, True)
    edit("1 / self.prize", "2 / self.prize")
    with pytest.raises(SystemExit, match="1 of 1 trials failed"):
        run("sweep s.toml --out out")
    assert "lab:Hall have changed" in capsys.readouterr().err
    assert contents("out").items() >= theirs.items()


@pytest.mark.parametrize(
    "file",
    ["plant/world.py", "plant/rules.py", "constants.py", "data.csv", "entry.py", "plant/own.csv"],
)
def test_a_fingerprint_follows_imports_and_files(run, file):
    Path("plant").mkdir()
    for name, text in {
        "plant/world.py": "from .rules import *\nSIZE = 1\ndef make(data):\n    return SIZE",
        "plant/rules.py": "def pay():\n    import constants\n    return 1",
        "constants.py": "RATE, ENTRY, FILE = 1, 'entry:Env', 'plant/own.csv'",
        "entry.py": "SIZE = 1",
        "plant/own.csv": "1",
        "data.csv": "1",
    }.items():
        Path(name).write_text(text)
    environment = {"id": "plant.world:make", "data": ["data.csv"]}
    try:
        before = fingerprint(environment)
        Path(file).write_text(Path(file).read_text().replace("1", "2"))
        assert fingerprint(environment) != before
    finally:
        for name in ("plant", "plant.world", "plant.rules"):
            del sys.modules[name]


def test_a_continuing_task_is_refused_at_once_or_scored_on_windows(run, monkeypatch):
    monkeypatch.setattr(probing, "LONGEST_EPISODE", 3000)
    monkeypatch.setattr(probing, "_LONGEST_LIMIT", 1000)
    with pytest.raises(SystemExit, match=r"no episode .* has ended.*--time-limit N"):
        run("train lab:Corridor --steps 1e4")
    assert not Path("runs").exists()
    assert run("train lab:Corridor --steps 64 --time-limit 30 --out a --json")["length"] == 30
    assert run("eval a --env lab:Corridor --episodes 2 --json")["lengths"] == [30, 30]


def test_a_normalised_environment_scores_alike_in_training_evaluating_and_resuming(run):
    Path("lab.py").write_text(
        "import gymnasium as g\n"
        "def make(): return g.wrappers.NormalizeObservation(g.make('Pendulum-v1', 20))"
    )
    result = run("train lab:make --steps 2048 --episodes 5 --out a --json")
    assert run("eval a --env lab:make --episodes 5 --json")["return"] == result["return"]
    result = run("resume a --env lab:make --steps 4096 --json")
    assert run("eval a --env lab:make --episodes 5 --json")["return"] == result["return"]
    counts = [x for path, x in rra.load("a").env_source.wrapper_state().items() if "count" in path]
    assert counts[0] > 4096 / 8
