"""A folder of a record, such as `agent.json`, and the safetensors file that it names by its digest.

Replacing the record is the one step that switches from an old save to a new one, so an
interruption at any moment leaves one of the two whole.
"""

import hashlib
import json
import os
import uuid
from collections.abc import Container
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
from torch import Tensor


class Kind(NamedTuple):
    """Of what is saved. Each has files of its own, so that two may share a folder."""

    noun: str
    prefix: str
    format: int

    @property
    def record(self) -> str:
        return f"{self.noun}.json"

    def tensors(self, contents: bytes) -> str:
        return f"{self.prefix}-{hashlib.sha256(contents).hexdigest()[:16]}.safetensors"


AGENT = Kind("agent", "tensors", format=1)
BACKTEST = Kind("backtest", "backtest", format=1)


def versions(*others: str) -> dict[str, str]:
    """Of the packages that decide a result."""
    return {name: version(name) for name in ("rra", "torch", "numpy", *others)}


def replace_file(path: Path, contents: bytes) -> None:
    """Writes a file so that it is whole or as it was."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read_record(folder: Path, kind: Kind) -> dict[str, Any]:
    if not (folder / kind.record).is_file():
        raise FileNotFoundError(f"{folder} holds no saved {kind.noun}: it has no {kind.record}")
    try:
        record = json.loads((folder / kind.record).read_bytes())
        version = record["format"]
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{folder / kind.record} is damaged: {error!r}") from None
    if version != kind.format:
        raise ValueError(
            f"{folder} has format {version!r}, and this rra reads format {kind.format}: upgrade rra"
        )
    return record  # type: ignore[no-any-return]


def write(
    path: str | os.PathLike[str],
    record: dict[str, Any],
    tensors: dict[str, Tensor],
    replaceable: Container[str] | None,
    kind: Kind = AGENT,
) -> str:
    """Gives the new save's id. An old one must be among the `replaceable`, unless that is None."""
    folder, save = Path(path), uuid.uuid4().hex
    occupied = replaceable is not None and (folder / kind.record).exists()
    if occupied and read_record(folder, kind).get("save", "") not in (replaceable or ()):
        raise FileExistsError(
            f"{folder} holds another {kind.noun}: choose another folder, or pass overwrite=True"
        )
    contents = safetensors.torch.save({name: x.contiguous() for name, x in tensors.items()})
    name = kind.tensors(contents)
    text = json.dumps({"format": kind.format, "save": save, "tensors": name, **record})
    folder.mkdir(parents=True, exist_ok=True)
    replace_file(folder / name, contents)
    replace_file(folder / kind.record, text.encode())
    for stale in folder.glob(f"{kind.prefix}-{'[0-9a-f]' * 16}.safetensors"):
        if stale.name != name:
            stale.unlink()
    return save


def read(
    path: str | os.PathLike[str], kind: Kind = AGENT
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    folder = Path(path)
    record = read_record(folder, kind)
    file = folder / Path(str(record.get("tensors"))).name
    try:
        contents = file.read_bytes()
    except FileNotFoundError:
        if read_record(folder, kind)["tensors"] == record["tensors"]:
            raise
        return read(folder, kind)  # a training has saved again meanwhile
    if kind.tensors(contents) != file.name:
        raise ValueError(f"{file} is damaged: its contents do not match its name")
    return record, safetensors.torch.load(contents)
