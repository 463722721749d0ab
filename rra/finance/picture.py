"""Wealth curves and weights, as one image."""

from pathlib import Path

from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from rra.finance.showcase import Record


def draw(records: dict[str, Record], path: Path) -> None:
    figure = Figure(figsize=(11, 9), layout="constrained")
    wealth, *panels = figure.subplots(
        1 + len(records), sharex=True, height_ratios=[3] + [1] * len(records)
    )
    wealth.set_title("Wealth from 1, out of sample and after costs", loc="left")
    wealth.grid(alpha=0.3)
    for (name, record), panel in zip(records.items(), panels, strict=True):
        wealth.plot((1 + record.returns).cumprod(), label=name, linewidth=1.2)
        weights = record.weights.resample("W").mean()
        colours = colormaps["tab20"](range(weights.shape[1]))
        bands = panel.stackplot(weights.index, weights.T, colors=colours, linewidth=0)
        panel.set_title(f"Weights: {name} (white is cash)", loc="left", fontsize="medium")
        panel.set(ylim=(0, 1), xlim=(weights.index[0], weights.index[-1]))
        panel.yaxis.set_major_formatter(PercentFormatter(1))
    wealth.legend(frameon=False)
    figure.legend(bands[::-1], weights.columns[::-1], loc="outside right lower", frameon=False)
    figure.savefig(path, dpi=110)
