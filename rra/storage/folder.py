"""A folder of a record, such as `agent.json`, and the safetensors file that it names by its digest.

Replacing the record is the one step that switches from an old save to a new one, so an
interruption at any moment leaves one of the two whole.
"""

import hashlib
import json
import math
import os
import uuid
from collections.abc import Container
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
from torch import Tensor

from rra.storage.files import locked, not_ours, settle, write_whole
from rra.storage.tensor_files import chunks_of

FORMAT = 3
"""Format 1 spelt infinity as JSON does not allow. Before 3, an agent had no single `state`."""
_FLOAT = "$float"


class Kind(NamedTuple):
    """Of what is saved. Each has files of its own, so that two may share a folder."""

    noun: str
    prefix: str
    key: str = "tensors"
    """With "format", it tells the record from another tool's file of the same name."""

    @property
    def record(self) -> str:
        return f"{self.noun}.json"

    def tensors(self, digest: Any) -> str:
        return f"{self.prefix}-{digest.hexdigest()[:16]}.safetensors"

    def tensor_files(self, folder: Path) -> list[Path]:
        return list(folder.glob(f"{self.prefix}-{'[0-9a-f]' * 16}.safetensors"))

    def is_in(self, folder: Path) -> bool:
        """Whether the folder has such a record that rra wrote."""
        try:
            return json.loads((folder / self.record).read_bytes()).keys() >= {"format", self.key}  # type: ignore[no-any-return]
        except (OSError, ValueError, AttributeError):
            return False

    def files(self, folder: Path) -> list[Path]:
        return [*self.tensor_files(folder), folder / self.record] if self.is_in(folder) else []

    def require_ours(self, folder: Path) -> None:
        if (folder / self.record).exists() and not self.is_in(folder):
            raise not_ours(folder / self.record)


AGENT, BACKTEST = Kind("agent", "tensors"), Kind("backtest", "backtest")


def versions(*others: str) -> dict[str, str]:
    """Of the packages that decide a result."""
    return {name: version(name) for name in ("rra", "torch", "numpy", *others)}


def _spelt(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _spelt(x) for name, x in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_spelt, value))
    return {_FLOAT: str(value)} if isinstance(value, float) and not math.isfinite(value) else value


def encoded(record: dict[str, Any], indent: int | None = None) -> bytes:
    """Valid JSON, with the format. Infinity is {"$float": "inf"}, and NaN likewise."""
    return json.dumps(_spelt({"format": FORMAT} | record), indent=indent, allow_nan=False).encode()


def read_record(folder: Path, kind: Kind) -> dict[str, Any]:
    def decoded(table: dict[str, Any]) -> Any:
        return float(table[_FLOAT]) if table.keys() == {_FLOAT} else table

    if not (folder / kind.record).is_file():
        raise FileNotFoundError(f"{folder} holds no saved {kind.noun}: it has no {kind.record}")
    try:
        record = json.loads((folder / kind.record).read_bytes(), object_hook=decoded)
        version = record["format"]
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{folder / kind.record} is damaged: {error!r}") from None
    if version not in range(1, FORMAT + 1):
        raise ValueError(
            f"{folder} has format {version!r}, and this rra reads up to {FORMAT}: upgrade rra"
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
    folder, save, chunks, digest = (
        Path(path),
        uuid.uuid4().hex,
        chunks_of(tensors),
        hashlib.sha256(),
    )
    for chunk in chunks:
        digest.update(chunk)
    name = kind.tensors(digest)
    text = encoded({"save": save, "tensors": name, **record})
    with locked(folder):
        kind.require_ours(folder)
        occupied = replaceable is not None and (folder / kind.record).exists()
        if occupied and read_record(folder, kind).get("save", "") not in (replaceable or ()):
            raise FileExistsError(
                f"{folder} holds another {kind.noun}: choose another folder, or pass overwrite=True"
            )
        write_whole(folder / name, chunks)
        write_whole(folder / kind.record, [text])
        for stale in (x for x in kind.tensor_files(folder) if x.name != name):
            stale.unlink()
    return save


def read(
    path: str | os.PathLike[str], kind: Kind = AGENT
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    settle(folder := Path(path))
    record = read_record(folder, kind)
    file = folder / Path(str(record.get("tensors"))).name
    try:
        with file.open("rb") as contents:
            if kind.tensors(hashlib.file_digest(contents, "sha256")) != file.name:
                raise ValueError(f"{file} is damaged: its contents do not match its name")
        # Cloned, so that nothing keeps the file mapped.
        return record, {name: x.clone() for name, x in safetensors.torch.load_file(file).items()}
    except (FileNotFoundError, RuntimeError):  # torch's, if the file goes while it is being mapped
        if read_record(folder, kind).get("save") == record.get("save"):
            raise
        return read(folder, kind)  # a training has saved again meanwhile
