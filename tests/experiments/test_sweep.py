import json
import multiprocessing

import pytest

import rra
from rra.cli import main
from rra.experiments.runs.options import Options
from rra.experiments.sweeps import sweep
from rra.experiments.sweeps.runner import run_sweep
from rra.workers import Workers
from tests.waiting import wait_for

SWEEP = """
environments = "rra/Grid-v0"
objectives = ["dsum(0.9)", "min()"]
learners = "qlearning"
methods = "suffix"
steps = 4000
seeds = 2
episodes = 1
"""


def read_sweep(path, *arguments, **overrides):
    return sweep.read_sweep(path, *arguments, **overrides).trials


def write(folder, text, encoding="utf-8"):
    (folder / "sweep.toml").write_text(text, encoding)
    return folder / "sweep.toml"


def test_a_sweep_runs_skips_what_is_finished_and_scores_again(tmp_path, capsys):
    def run(text):
        main(
            ["sweep", str(write(tmp_path, text)), "--out", str(tmp_path / "out"), "--workers", "2"]
        )
        return capsys.readouterr().out

    def stamps(name):
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob(f"out/*/{name}")}

    table = run(SWEEP)
    assert "| dsum(0.9) | 2 | -0.688 ± 0 | 2 ± 0 |\n| min() | 2 | -3 ± 0 | 1 ± 0 |" in table
    results, agents = stamps("result.json"), stamps("agent.json")
    assert (run(SWEEP), stamps("result.json"), len(results)) == (table, results, 4)
    assert "| 1 ± 0 | 10 ± 0 |" in run(SWEEP + 'scores = "max()"')
    assert stamps("agent.json") == agents
    path = next(iter(results))
    assert rra.load(path.parent).evaluate(1).value == json.loads(path.read_text())["value"]


def test_a_failed_trial_does_not_end_the_others(tmp_path, capsys):
    text = (
        SWEEP.replace('"min()"', '"top_k(90)"').replace("suffix", "auto").replace("seeds = 2", "")
    )
    with pytest.raises(SystemExit, match="1 of 2 trials failed"):
        main(["sweep", str(write(tmp_path, text)), "--out", str(tmp_path), "--workers", "1"])
    printed = capsys.readouterr()
    assert "-0.688" in printed.out
    assert "top_k(90)" in printed.err


def test_grids_add_to_the_top_level(tmp_path):
    text = (
        SWEEP
        + "[[grid]]\nseeds = [7]\n"
        + "[[grid]]\nsettings = [{ n_envs = 1 }, { n_envs = 2 }]\nsteps = 1e3"
    )
    trials = read_sweep(write(tmp_path, text))
    assert [(x.seed, x.steps, x.settings) for x in trials if x.objective == "min()"] == [
        (7, 4000, {}),
        *((seed, 1000, {"n_envs": n}) for n in (1, 2) for seed in (0, 1)),
    ]


def test_grids_that_differ_in_their_scores_share_a_training(tmp_path):
    trials = read_sweep(
        write(tmp_path, SWEEP + "[[grid]]\nscores='max()'\n[[grid]]\nscores='std()'")
    )
    assert [x.scores for x in trials] == [["max()", "std()"]] * 4


def test_a_reduced_budget_goes_over_the_grids_and_base_settings_under_them(tmp_path):
    text = (
        SWEEP
        + """
        base_settings = { n_envs = 3, learning_rate = 0.5 }
        reduced = { steps = 10, seeds = 1, objectives = "max()" }
        [[grid]]
        steps = 9000
        settings = { n_envs = 1 }
        [[grid]]
        reduced = { steps = 20 }
    """
    )
    path, base = write(tmp_path, text), {"n_envs": 3, "learning_rate": 0.5}
    assert [x.steps for x in read_sweep(path)] == [9000] * 4 + [4000] * 4
    assert [(x.steps, x.settings) for x in read_sweep(path, True)] == [
        (10, base | {"n_envs": 1}),
        (20, base),
    ]
    assert {x.steps for x in read_sweep(path, True, steps=7)} == {7}
    with pytest.raises(ValueError, match="no reduced budget"):
        read_sweep(write(tmp_path, SWEEP), True)


def test_leaving_a_sweep_saves_its_trials_and_ends_its_workers(tmp_path):
    text = SWEEP.replace("4000", "[0, 1e7]").replace("= 2", "= 1") + "evaluations = 10_000"
    trials = read_sweep(write(tmp_path, text))[1::-1]
    others = set(multiprocessing.active_children())
    running = run_sweep(trials, tmp_path, Workers(2), Options())
    next(running)
    wait_for((tmp_path / trials[0].key / "best").exists)
    running.close()
    assert set(multiprocessing.active_children()) <= others
    assert rra.load(tmp_path / trials[0].key).steps_left > 0


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_as_windows_saves_it(tmp_path, encoding):
    named = SWEEP.replace('"rra/Grid-v0"', '{ id = "rra/Grid-v0", name = "Größe" }')
    right = read_sweep(write(tmp_path, named))
    text = named.replace("steps", "Steps").replace("\n", "\r\n")
    assert read_sweep(write(tmp_path, text, encoding)) == right


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("objectives", "objective", "did you mean 'objectives'"),
        ("min()", "mni()", "did you mean 'min'"),
        ("qlearning", "ppo2", "did you mean 'PPO'"),
        ("qlearning", "td3", "Box action space"),
        ("Grid", "Gird", "did you mean 'rra/Grid-v0'"),
        ("steps = 4000", "", "gives no steps"),
        ("4000", '"many"', "steps must be a whole number"),
        ("seeds = 2", "seeds = 1_000_000_000_000", "100,000 trials"),
        ("seeds = 2", "settings = { n_env = 2 }", "did you mean 'n_envs'"),
        ("seeds = 2", "scores = 'sharpe()*max()'", "can only be added"),
        ("rra/Grid", "no_such_module:Grid", "ModuleNotFoundError"),
        ("seeds = 2", "seeds = ", "line 7"),
    ],
)
def test_mistakes_are_named_before_anything_runs(tmp_path, old, new, message):
    with pytest.raises(ValueError, match=f"sweep.toml: .*{message}"):
        read_sweep(write(tmp_path, SWEEP.replace(old, new)))
