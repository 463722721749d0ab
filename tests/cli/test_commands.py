import io
import subprocess
import sys

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import rra
from rra.cli import main
from rra.finance.prices import download
from tests.finance.tables import small, trending


def test_help_imports_no_torch():
    code = "import atexit, sys, rra.cli; atexit.register(lambda: print('torch' in sys.modules))"
    code += "; rra.cli.main(['--help'])"
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "demo" in printed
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
