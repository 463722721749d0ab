from pathlib import Path


def demo(out: Path = Path("rra-demo.png"), steps: int = 500_000, seed: int = 0) -> None:
    """Train three portfolio managers on real prices, and test them on later years.

    Args:
        out: Where to write the picture.
        steps: Of training, for each agent.
        seed: For the agents.
    """
    from rich.console import Console
    from rich.progress import Progress
    from rich.table import Table

    from rra.finance import showcase
    from rra.finance.picture import draw

    if not out.parent.is_dir():
        raise ValueError(f"there is no folder {out.parent} to write the picture in")
    console = Console(highlight=False)
    prices = showcase.bundled_prices()
    console.print(
        f"Training on {prices.shape[1]} stocks, {prices.index[0].year} to "
        f"{showcase.LAST_TRAINING_YEAR}; "
        f"trades cost {showcase.COST_BPS:g} bp."
    )
    records = {}
    with Progress(console=console) as bars:
        for name, (objective, method) in showcase.AGENTS.items():
            bar = bars.add_task(name, total=steps)
            agent = showcase.untrained(prices, objective, method, seed)
            agent.learn(steps, lambda now, bar=bar: bars.update(bar, completed=now.steps))  # type: ignore[misc]
            records[name] = showcase.test(prices, agent.policy())
    records["equal weights"] = showcase.test(prices, showcase.equal_weights(prices.shape[1]))

    table = Table(
        "",
        title=f"Tested on {showcase.LAST_TRAINING_YEAR + 1} to {prices.index[-1].year}",
    )
    for title in records["equal weights"].summary():
        table.add_column(title, justify="right")
    for name, record in records.items():
        table.add_row(name, *record.summary().values())
    console.print(table)
    console.print(
        "One seed, on stocks chosen with hindsight: an illustration, not evidence of an edge."
    )
    draw(records, out)
    console.print(f"Wrote {out}", markup=False)
