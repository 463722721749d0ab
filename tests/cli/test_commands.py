import io
import subprocess
import sys
import tomllib
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import rra
from rra.cli import COMMANDS, main
from rra.cli.parsing import parse
from rra.cli.sweep_backtests import SweepBacktest
from rra.finance.prices import download
from rra.workers import Workers
from tests.finance.tables import small, trending


@pytest.mark.parametrize(("words", "shown"), [([], "demo"), (["backtest"], "200000")])
def test_help_imports_no_torch_or_pandas(words, shown):
    loaded = "'torch' in sys.modules or 'pandas' in sys.modules"
    code = f"import atexit, sys, rra.cli; atexit.register(lambda: print({loaded}))"
    code += f"; rra.cli.main({[*words, '--help']})"
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert shown in printed
    assert printed.split()[-1] == "False"


@pytest.mark.parametrize(
    ("source", "word"), [("numba", "def kernel(words)"), ("triton", "tl.associative_scan")]
)
def test_explain(capsys, source, word):
    main(["explain", "dmax(0.9) + mean()", "--source", source])
    printed = capsys.readouterr().out
    for part in (
        "count: init 0, at least 1",
        "dmax = maximum(r, 0.9*dmax')",
        "auto picks episode: its value",
        word,
    ):
        assert part in printed


def test_a_mistake_gets_one_line():
    with pytest.raises(SystemExit, match=r"^rra: .*did you mean 'sharpe'\?$"):
        main(["explain", "sharp()"])


def test_demo(tmp_path, capsys):
    main(["demo", "--steps", "1000", "--out", str(tmp_path)])
    printed = capsys.readouterr().out
    assert all(x in printed for x in ["agent", "equal weights", "maximum Sharpe", "95% interval"])
    assert len(rra.finance.load(tmp_path).folds) == 3


def test_a_backtest_of_files_and_then_the_next_weights(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    prices = trending()
    prices[:800][["A", "B"]].to_csv("one.csv", sep=";", decimal=",", date_format="%d.%m.%Y")
    prices[:800][["C", "D"]].to_excel("two.xlsx")
    prices[790:].to_csv("fresh.csv")
    (spread := prices["A"] - prices["B"]).rename("spread").to_csv("spread.csv")
    command = "backtest one.csv two.xlsx --features spread.csv --steps 8000 --seeds 1 --folds 1"
    command += " --workers 1 --baselines --cost-bps 20 --max-weight 0.5"
    main(command.split())
    options = {"steps": 8000, "n_envs": 128, "folds": 1, "cost_bps": 20, "max_weight": 0.5}
    right = small(prices[:800], features=spread.rename("spread"), **options)
    assert capsys.readouterr().out.startswith(repr(right))
    with pytest.raises(SystemExit, match=r"has a backtest\.json"):
        main(command.split())
    main(["weights", "runs/backtest", "fresh.csv", "--features", "spread.csv"])
    printed = pd.read_csv(io.StringIO(capsys.readouterr().out), index_col="asset")
    assert list(printed) == ["weight decided on 2023-06-13"]
    assert_allclose(printed.iloc[:, 0], right.next_weights(prices, spread.rename("spread")), 1e-4)


def test_a_backtest_of_tickers_downloads_once(tmp_path, monkeypatch):
    replies = [trending()]
    monkeypatch.setattr(download, "_download", lambda *_: replies.pop())
    command = "backtest --tickers a b c d --steps 0 --seeds 1 --baselines --workers 1 --overwrite"
    for _ in range(2):
        main([*command.split(), "--out", str(tmp_path)])
        assert_allclose(rra.finance.load(tmp_path).inputs.prices, trending(), 0)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("backtest --cost-bp=5", "unknown option --cost-bp; did you mean '--cost-bps'?"),
        ("backtest --alg td3", "unknown option --alg; did you mean '--algo'?"),
        ("explain max() min()", "unexpected argument 'min()'; see --help"),
        ("sweep", "missing FILE.toml; see --help"),
        ("backtest --seeds", "--seeds needs a value; see --help"),
        ("backtest --unit procent", "--unit cannot be 'procent'; did you mean 'percent'?"),
        ("backtest --folds 2.5", "--folds: could not convert its value to INT; see --help"),
        ("backtest --lag 101", "lag must be a whole number from 0 to 100, not 101; see --help"),
    ],
)
def test_each_of_tyros_parse_errors_becomes_one_line(command, message, capsys):
    with pytest.raises(SystemExit) as stop:
        main(command.split())
    assert stop.value.code == f"rra: {message}"
    assert capsys.readouterr().err == ""


TABLE = """
files = "prices.csv"
features = ["vix.csv"]
cash-rates = "rates.csv"
algo = "A2C"
steps = 1e3
test_start = 2022
folds = "None"
end = 2023-01-31
short = true
cost_bps = 20
allow = "stale"
baselines = []
workers = 3
device = "cuda"
"""


def test_a_sweeps_table_describes_the_same_backtest_as_the_flags(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("prices", "vix", "rates"):
        Path(f"{name}.csv").write_text(name)
    flags = "prices.csv --features vix.csv --cash-rates rates.csv --algo A2C --steps 1e3 --short"
    flags += " --test-start 2022 --end 2023-01-31 --cost-bps 20 --allow stale --baselines"
    found = SweepBacktest.of(tomllib.loads(TABLE), Path("out"), Workers(ray="auto"), "cpu")
    assert found.spec == parse(COMMANDS["backtest"], "backtest", flags.split()).keywords["spec"]
    assert found.where == Workers(3, "auto")
    assert found.folder == Path("out/backtest-760dfc5b1323")  # finished sweeps are found by it


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("cost_bp = 5", "unknown option cost_bp; did you mean 'cost_bps'"),
        ("gamma = 0.9", "part of the objective"),
        ("seeds = [0, 1]", "seeds takes a single value"),
        ("folds = 2.5", "folds must be a whole number, not 2.5"),
        ("short = 1", "short must be true or false"),
        ("lag = true", "lag must be a whole number, not True"),
        ("allow = ['jumps']", "allow must be 'bars' or"),
        ("lag = 101", "from 0 to 100"),
        ("objective = 'sharp()'", "did you mean 'sharpe'"),
        ("files = 'absent.csv'", "absent.csv"),
    ],
)
def test_a_mistake_in_a_sweeps_backtest_is_named_before_anything_runs(line, message, tmp_path):
    (tmp_path / "sweep.toml").write_text(f"[[backtest]]\n{line}")
    with pytest.raises(SystemExit, match=message):
        main(["sweep", str(tmp_path / "sweep.toml"), "--out", str(tmp_path / "out")])
    assert not (tmp_path / "out").exists()
