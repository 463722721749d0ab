import subprocess
import sys

import matplotlib.image
import numpy as np
import pytest

from rra.cli import main
from rra.finance import showcase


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
    main(["demo", "--steps", "8192", "--out", str(tmp_path / "demo.png")])
    printed = capsys.readouterr().out
    assert all(name in printed for name in [*showcase.AGENTS, "equal weights", "Sharpe"])
    assert matplotlib.image.imread(tmp_path / "demo.png").std() > 0.1


def test_the_demos_equal_weights_earn_the_mean_return_of_the_test_years(monkeypatch):
    monkeypatch.setattr(showcase, "COST_BPS", 0)
    prices = showcase.bundled_prices()
    record = showcase.test(prices, showcase.equal_weights(20))
    right = prices.pct_change().mean(axis=1)["2016":]
    assert record.returns.index.equals(right.index)
    np.testing.assert_allclose(record.returns, right, atol=1e-12)
    assert (
        showcase.untrained(prices, "sharpe()", "auto", 0).world.arguments["prices"]
        == prices[:"2015"].to_numpy().tolist()
    )
