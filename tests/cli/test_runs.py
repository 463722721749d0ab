"""train, resume, eval and report, as they are typed."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from PIL import Image

import rra
from rra.cli import main
from rra.experiments.runs.metrics import read_metrics
from tests.agents.toys import same_weights

GRID = "rra/Grid-v0 --algo q-learning --objective min() --method suffix --steps 4e3 --episodes 2"
SMALL = "--n-envs 2 --n-steps 16 --n-epochs 4 --learning-rate 0.01 --net-arch 16"
OWN = """
import gymnasium, torch, rra

class Corridor(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(2)
    def __init__(self, prize=1.0):
        self.prize = prize
    def reset(self, *, seed=None, options=None):
        return 0, {}
    def step(self, action):
        return 0, 1 / self.prize * action, False, False, {}

class Hall(Corridor): ...

rms = rra.Aggregator(
    (0.0, 0.0), lambda r, s: (s[0] + 1, s[1] + r * r), lambda s: torch.sqrt(s[1] / s[0])
)

def body(inputs):
    return torch.nn.Linear(inputs, 4)
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(command):
        main(shlex.split(command))
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in command else printed

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("lab.py").write_text(OWN)
    yield run
    sys.modules.pop("lab", None)


def test_a_run_from_training_to_its_report(run):
    result = run(f"train {GRID} --scores max() --json")
    folder = Path(result["folder"])
    assert (folder, result["value"], result["scores"]) == (
        Path("runs/grid-qlearning-1"),
        -3,
        {"max()": 10},
    )
    assert rra.load(folder).evaluate(1).value == rra.load(folder / "best").evaluate(1).value == -3
    rows = read_metrics(folder)
    assert [row["steps"] for row in rows] == list(range(40, 4001, 40))
    assert [row["steps"] for row in rows if "evaluation" in row] == list(range(400, 4001, 400))
    assert json.loads((folder / "run.json").read_text())["settings"]["n_envs"] == 4

    found = run(f"eval {folder} --episodes 1 --best --scores mean() --gif films/a.gif --json")
    assert (found["interval"], found["returns"], found["lengths"]) == ([None, None], [1], [5])
    assert (found["scores"], Image.open("films/a.gif").n_frames) == ({"mean()": 0.2}, 6)
    assert "grid-qlearning-2" in run(f"train {GRID} --objective max()")
    page = Path(run("report runs --json")["report"]).read_text()
    assert re.search('<th>min..</th><td>1</td>.*?"own best">-3<', page)
    assert re.search('<th>max..</th><td>1</td>.*?"own best">10<', page)


def test_flags_are_the_learners_settings(run):
    run(f"train CartPole-v1 --objective max() --steps 64 --episodes 1 {SMALL} --no-anneal --out a")
    settings = {"n_envs": 2, "n_steps": 16, "n_epochs": 4, "learning_rate": 0.01, "net_arch": [16]}
    right = rra.PPO("CartPole-v1", "max()", anneal=False, **settings).learn(64)
    assert same_weights(rra.load("a"), right)


def test_a_file_gives_the_options_and_flags_go_over_it(run):
    Path("a.toml").write_text(
        'Env = "FrozenLake-v1"\nalgo = "qlearning"\nsteps = 8\nn-envs = 2\nseed = 1\n'
        "env_args = { map_name = '8x8' }\n[settings]\nlearning_rate = 0.5\n"
    )
    run("train a.toml --seed 2 --learning-rate 0.25 --env-args is_slippery=False --out a")
    agent = rra.load("a")
    assert (agent.seed, agent.settings.n_envs, agent.settings.learning_rate) == (2, 2, 0.25)
    assert agent.env_source.arguments == {"map_name": "8x8", "is_slippery": False}


def test_a_run_is_replaced_only_on_request_and_other_files_stay(run):
    run(f"train {GRID} --out a")
    Path("a/notes.txt").write_text("mine")
    with pytest.raises(SystemExit, match="--overwrite"):
        run(f"train {GRID} --out a --steps 8")
    with pytest.raises(SystemExit, match="mni"):
        run(f"train {GRID} --out a --overwrite --objective mni()")
    assert rra.load("a").steps == 4000
    run(f"train {GRID} --out a --steps 8 --overwrite")
    assert (rra.load("a").steps, len(read_metrics(Path("a")))) == (8, 2)
    assert (rra.load("a/best").steps <= 8, Path("a/notes.txt").read_text()) == (True, "mine")


def test_resuming_trains_on_past_the_end_and_for_tensorboard_too(run):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run(f"train {GRID} --out a --tensorboard")
    assert run("resume a --json")["steps"] == 4000
    assert run("resume a --steps 8000 --json")["steps"] == 8000
    with pytest.raises(SystemExit, match="8,000 steps already"):
        run("resume a --steps 100")
    scalars = EventAccumulator("a/tensorboard").Reload().Scalars("evaluation/value")
    rows = [row for row in read_metrics(Path("a")) if "evaluation" in row]
    assert [(x.step, x.value) for x in scalars] == [
        (row["steps"], row["evaluation"]["value"]) for row in rows
    ]
    assert len(rows) == 15


def test_a_folder_that_python_saved_is_a_run_too(run):
    agent = rra.QLearning("rra/Grid-v0", "min()").learn(400, lambda progress: progress.steps < 100)
    agent.save("a")
    assert run("eval a --episodes 1 --json")["steps"] == 100
    assert "report.html" in run("report a")
    run("resume a")
    assert same_weights(rra.load("a"), agent.learn(300))


def test_your_own_code_runs_only_when_you_name_it(run):
    own = "--objective lab:rms --network lab.py:body"
    options = f"{SMALL} --steps 600 --episodes 1 --env-args prize=0.5 max_episode_steps=5"
    assert run(f"train lab:Corridor {own} {options} --out a --json")["value"] == 2
    del sys.modules["lab"]
    for command in ("eval a", "resume a --steps 700"):
        with pytest.raises(SystemExit, match=f"give it again, as --env lab:Corridor {own}$"):
            run(command)
    run("report a")
    assert "lab" not in sys.modules
    assert '<td class="own">2</td><td class="">10</td>' in Path("a/report.html").read_text()
    run("train lab:Corridor --algo qlearning --steps 40 --env-args max_episode_steps=5 --out b")
    run("report b --scores lab:rms")
    assert '</td><td class="">1</td><td class="">5</td>' in Path("b/report.html").read_text()
    assert run(f"eval a --env lab:Hall {own} --json")["value"] == 2
    with pytest.raises(SystemExit, match="Hall is not the environment"):
        run(f"resume a --steps 700 --env lab:Hall {own}")
    with pytest.raises(SystemExit, match="another objective"):
        run(f"resume a --env lab:Corridor {own} --objective mean() --steps 700")
    assert run(f"resume a --env lab:Corridor {own} --steps 700 --json")["steps"] == 700


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("trian", "did you mean 'train'"),
        ("train", "ENV"),
        ("train Wind", "did you mean 'rra/Wind-v0'"),
        ("train CartPole-v1 --step 5", "did you mean '--steps'"),
        ("train CartPole-v1 --steps many", "--steps: could not convert"),
        ("train CartPole-v1 --gamma 0.9", "part of the objective"),
        ("train CartPole-v1 --algo pop", "did you mean 'PPO'"),
        ("train CartPole-v1 --algo td3", "use PPO"),
        ("train CartPole-v1 --tau 0.1", "unknown PPO setting 'tau'"),
        ("train CartPole-v1 --gae-lambda 2", "from 0 to 1"),
        ("train CartPole-v1 --env-args wind", "NAME=VALUE"),
        ("train CartPole-v1 --env-args wind=1", "unexpected keyword argument 'wind'"),
        ("train lab:Coridor", "did you mean 'Corridor'"),
        ("train lab:Corridor --objective lab:body", "body"),
        ("train lab:Corridor --env-args prize=0 --out a", r"division by zero \(lab.py, line 11\)"),
        ("train lab:Corridor --env-args name=x", "no argument may be called name"),
        ("train lab.py", "as in lab.py:Maze"),
        ("train nope.py:Maze", "no file nope.py"),
        ("train CartPole-v1 --device gpu", "cannot use the device 'gpu'"),
        ("train missing.toml", "missing.toml"),
        ("resume .", "holds no run"),
        ("report .", "holds no run"),
    ],
)
def test_a_mistake_gets_one_line(run, command, message):
    with pytest.raises(SystemExit, match=f"^rra: .*{message}.*$"):
        run(command)
    assert not Path("runs").exists()


def test_a_report_counts_a_seed_once_looks_deep_and_sees_later_training(run):
    for out in ("all/a", "all/deeper/b"):
        run(f"train {GRID} --out {out} --steps 0")
    rra.load("all/a").learn(4000).save("all/a")
    run("report all")
    page = Path("all/report.html").read_text()
    assert sorted(re.findall('<td>(.)</td><td class="own.*?">(.*?)<', page)) == [
        ("1", "-10"),
        ("1", "-3"),
    ]


def test_a_sweep_does_not_pass_off_a_result_of_other_code_or_another_budget(run, capsys):
    def write(objective):
        Path("lab.py").write_text(f"import rra\nmine = rra.parse('{objective}')")
        sys.modules.pop("lab", None)

    Path("s.toml").write_text(
        "environments = 'rra/Grid-v0'\nlearners = 'QLearning'\nsteps = 40\nepisodes = 1\n"
        "objectives = ['lab:mine', 'min()']"
    )
    write("max()")
    run("sweep s.toml --workers 1")
    (plain,) = (x.parent for x in Path("runs/s").glob("*/run.json") if "min()" in x.read_text())
    run(f"resume {plain} --steps 80")
    write("dsum(0.5)")
    with pytest.raises(SystemExit, match="2 of 2 trials failed"):
        run("sweep s.toml --workers 1")
    errors = capsys.readouterr().err
    assert all(x in errors for x in ("is another objective", "has taken 80 steps already"))


def test_an_environment_gets_its_own_time_limit_and_a_date_as_text(run):
    Path("lab.py").write_text(
        "import gymnasium\ndef make(start, max_episode_steps=5):\n"
        "    assert start == '2020-01-01'\n"
        "    return gymnasium.make('rra/Grid-v0', max_episode_steps=max_episode_steps)"
    )
    options = "--algo qlearning --steps 0 --env-args start=2020-01-01 max_episode_steps=50"
    assert run(f"train lab:make {options} --json")["length"] == 50


def test_names_in_a_report_stay_text(run):
    Path("a.toml").write_text("environment = { id = 'rra/Grid-v0', name = '<img src=x>' }")
    run("train a.toml --algo qlearning --steps 400 --out '<b>'")
    run("report '<b>'")
    page = Path("<b>/report.html").read_text()
    assert "<img src=x>" not in page
    assert all(x in page for x in ("<h2>&lt;img src=x&gt;: learning", "<h1>&lt;b&gt;</h1>"))


SAVED = Path(__file__).parents[1] / "experiments" / "format-1"


@pytest.mark.parametrize("name", ["QLearning", "DQN", "A2C", "PPO", "TD3", "SAC"])
def test_a_run_of_format_1_opens_and_goes_on(run, name):
    shutil.copytree(SAVED / name, name)
    right = json.loads((SAVED / "values.json").read_text())[name]
    assert run(f"eval {name} --best --json")["value"] == pytest.approx(right["best"], rel=1e-3)
    assert run(f"eval {name} --json")["value"] == pytest.approx(right["latest"], rel=1e-3)
    assert rra.load(name).steps_left == 24
    run(f"resume {name}")
    assert rra.load(name).steps == 64
    assert len(read_metrics(Path(name))) == right["rows"]


def test_a_sweep_of_format_1_opens(run):
    shutil.copytree(SAVED / "sweep", "sweep")
    results = {path: path.read_bytes() for path in Path("sweep").glob("*/*.json")}
    assert "| 1 | -3 | 1 |" in run("sweep sweep/sweep.toml --out sweep")
    assert {path: path.read_bytes() for path in Path("sweep").glob("*/*.json")} == results
    run("report sweep")
    assert '<td class="own">-3</td>' in Path("sweep/report.html").read_text()
