"""Saves and loads a backtest: in full as JSON and safetensors, and its tables again as CSV."""

import hashlib
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from rra import storage
from rra.agents.base.agent import Snapshot
from rra.algebra import Aggregator
from rra.finance.inputs import Inputs
from rra.finance.members import Member
from rra.finance.performance import Performance
from rra.finance.records import Record
from rra.finance.report import page_of
from rra.finance.splits import Split
from rra.pages import REPORT, is_page
from rra.storage import files
from rra.storage.folder import BACKTEST, read_record
from rra.storage.nesting import prefixed, under
from rra_envs.markets.terms import TradingTerms

_TABLES = "weights", "returns", "trades", "metrics", "folds"
_PARTS = "weights", "trades", "periods"


def _digest(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()


def earlier_files(folder: Path, overwrite: bool) -> list[Path]:
    """Returns the files of an earlier backtest in the folder, which a new one would replace.

    Raises `FileExistsError` if a file is in the way and `overwrite` is false, or if rra did not
    write it.
    """
    ours = BACKTEST.files(folder) + [folder / REPORT] * is_page("backtest", folder / REPORT)
    tables = [path for path in (folder / f"{x}.csv" for x in _TABLES) if path.exists()]
    if BACKTEST.is_in(folder):
        written = read_record(folder, BACKTEST).get("tables")  # format 1 kept no digests
        ours += [x for x in tables if not written or written[x.name] == _digest(x.read_bytes())]
    for path in filter(Path.exists, (folder / BACKTEST.record, folder / REPORT, *tables)):
        if not overwrite:
            raise FileExistsError(
                f"{folder} has a {path.name}: choose another folder, or overwrite"
            )
        if path not in ours:
            raise files.not_ours(path)
    return ours


def spreadsheet_safe(name: Any) -> str:
    """Quotes a name that a spreadsheet would otherwise run as a formula."""
    return re.sub(r"^(?=\s*[=+\-@])", "'", str(name))


def write(result: Performance, folder: Path, overwrite: bool) -> None:
    with files.staging(folder) as staged:
        earlier = earlier_files(folder, overwrite)
        _write(result, staged)
        files.commit(staged, earlier)


def _tables(result: Performance) -> dict[str, bytes]:
    """Returns the contents of the CSV files, by file name."""
    returns = pd.DataFrame({name: x.returns for name, x in result.records.items()})
    returns["cash"] = next(iter(result.records.values())).periods["cash"]
    tables = result.weights, returns, result.trades, result.comparison, result.folds
    texts = (table.rename(columns=spreadsheet_safe).to_csv() for table in tables)
    return {f"{name}.csv": text.encode() for name, text in zip(_TABLES, texts, strict=True)}


def _write(result: Performance, folder: Path) -> None:
    tables = _tables(result)
    frames = result.inputs.tables | {
        f"{name}/{part}": getattr(record, part)
        for name, record in result.records.items()
        for part in _PARTS
    }
    tensors = {}
    for name, frame in frames.items():
        tensors[f"{name}.values"] = torch.tensor(frame.to_numpy(), device="cpu")
        tensors[f"{name}.dates"] = torch.from_numpy(frame.index.to_numpy().astype(np.int64))
    folds = []
    for number, (split, members) in enumerate(result.ensembles.items()):
        described = [
            {"snapshot": x.snapshot.record, "gain": x.gain, "trust": x.shrinkage_factor}
            for x in members
        ]
        folds.append({"rows": split._asdict(), "members": described})
        for place, member in enumerate(members):
            tensors |= prefixed(f"fold{number}.member{place}", member.snapshot.tensors)
    record = {
        "versions": storage.versions("skfolio"),
        "hash": result.inputs.hash,
        "objective": storage.describe_objective(result.objective),
        "terms": asdict(result.inputs.terms),
        "year": result.inputs.periods_per_year,
        "steps": result.steps,
        "seed": result.seed,
        "notes": result.notes,
        "strategies": list(result.records),
        "columns": {name: list(map(str, frame.columns)) for name, frame in frames.items()},
        "folds": folds,
        "tables": {name: _digest(contents) for name, contents in tables.items()},
    }
    storage.write(folder, record, tensors, None, BACKTEST)
    for name, contents in tables.items():
        files.write_whole(folder / name, [contents])
    files.write_whole(folder / REPORT, [page_of(result)])


def read(folder: Path, objective: Aggregator | None) -> dict[str, Any]:
    """Returns the fields of the `Performance` that is saved in the folder."""
    record, tensors = storage.read(folder, BACKTEST)

    def frame(name: str) -> Any:
        if name not in record["columns"]:
            return None
        dates = pd.DatetimeIndex(tensors[f"{name}.dates"].numpy().astype("M8[s]"), name="Date")
        return pd.DataFrame(tensors[f"{name}.values"].numpy(), dates, record["columns"][name])

    def member(saved: dict[str, Any], prefix: str) -> Member:
        snapshot = Snapshot(saved["snapshot"], under(prefix, tensors))
        return Member(snapshot, saved["gain"], saved["trust"])

    try:
        tables = frame("prices"), frame("features"), frame("cash_rates")
        return {
            "inputs": Inputs(*tables, TradingTerms(**record["terms"]), record["year"]),
            "records": {
                name: Record(*(frame(f"{name}/{part}") for part in _PARTS))
                for name in record["strategies"]
            },
            "ensembles": {
                Split(**fold["rows"]): [
                    member(x, f"fold{number}.member{place}")
                    for place, x in enumerate(fold["members"])
                ]
                for number, fold in enumerate(record["folds"])
            },
            "objective": storage.restore_objective(record["objective"], objective),
            **{name: record[name] for name in ("steps", "seed", "notes")},
        }
    except (KeyError, TypeError) as error:
        raise ValueError(f"{folder} is damaged: {error!r}") from None
