import pytest
import torch

import rra
from rra import agg


@pytest.mark.parametrize(
    ("text", "objective"),
    [
        ("dsum(0.99) - 0.5*variance()", agg.dsum(0.99) - 0.5 * agg.variance()),
        ("dsum(0.5, terminal=-64)", agg.dsum(0.5, terminal=-64)),
        ("max() - (min() - mean())", agg.max() - (agg.min() - agg.mean())),
        ("(-max())**2 / -3", (-agg.max()) ** 2 / -3),
        ("-max()**2", -(agg.max() ** 2)),
        ("(-2)**count()", (-2) ** agg.count()),
        ("pooled(mean() - variance())", agg.pooled(agg.mean() - agg.variance())),
        (
            "stack(abs(min()), maximum(max(), 0))",
            agg.stack(abs(agg.min()), agg.maximum(agg.max(), 0)),
        ),
        (
            "mean().map_rewards(lambda r: where((0 < r) & (r < 5), log1p(r), -1))",
            agg.mean().map_rewards(lambda r: torch.where((r > 0) & (r < 5), torch.log1p(r), -1.0)),
        ),
        ("(1 + max()).map_value(lambda x: sqrt(x))", (1 + agg.max()).map_value(torch.sqrt)),
    ],
)
def test_text_and_python_agree(text, objective):
    assert rra.parse(text) == objective
    assert str(objective) == text


def test_spacing_and_keywords_do_not_matter():
    assert rra.parse("  dsum( gamma = .9 )\n + (1/4)*max()") == agg.dsum(0.9) + 0.25 * agg.max()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sharp()", "unknown name 'sharp'; did you mean 'sharpe'"),
        ("MAX()", "did you mean 'max'"),
        ("max", "needs its brackets"),
        ("dsum()", "dsum\\(gamma, terminal\\): missing a required argument"),
        ("dsum(max())", "gamma must be"),
        ("max() ^ 2", "with \\*\\*"),
        ("max(", "never closed"),
        ("", "cannot read"),
        ("3", "it is a number"),
        ("max() / 0", "divided by the number 0"),
        ("9**9**9**9 * max()", "too large"),
        ("stack(max(), min()) + 1", "2 values"),
        ("-" * 5000 + "max()", "nests more than 100"),
        ("(" * 300 + "max()" + ")" * 300, "nested"),
        ("max()+" * 2000 + "1", "10000 characters"),
        ("top_k(1000000000)", "from 1 to 256"),
    ],
    ids=lambda x: x[:20],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(ValueError, match=message):
        rra.parse(text)


@pytest.mark.parametrize(
    "text",
    [
        "open({path!r}, 'w')",
        "__import__('pathlib').Path({path!r}).touch()",
        "max().map_value(lambda x: open({path!r}, 'w'))",
        "max().map_value(lambda x: x.__class__)",
        "max().fold",
        "[max() for _ in open({path!r}, 'w')]",
    ],
)
def test_text_is_never_run(text, tmp_path):
    with pytest.raises(ValueError, match="cannot read"):
        rra.parse(text.format(path=str(tmp_path / "made")))
    assert not list(tmp_path.iterdir())
