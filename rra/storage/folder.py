"""A folder of `agent.json` and the safetensors file that it names, by the digest of its contents.

Replacing `agent.json` is the one step that switches from an old save to a new one, so an
interruption at any moment leaves one of the two whole.
"""

import hashlib
import json
import os
import uuid
from collections.abc import Container
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

FORMAT = 1
RECORD = "agent.json"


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


def _tensors_name(contents: bytes) -> str:
    return f"tensors-{hashlib.sha256(contents).hexdigest()[:16]}.safetensors"


def _read_record(folder: Path) -> dict[str, Any]:
    if not (folder / RECORD).is_file():
        raise FileNotFoundError(f"{folder} holds no saved agent: it has no {RECORD}")
    try:
        record = json.loads((folder / RECORD).read_bytes())
        version = record["format"]
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{folder / RECORD} is damaged: {error!r}") from None
    if version != FORMAT:
        raise ValueError(
            f"{folder} has format {version!r}, and this rra reads format {FORMAT}: upgrade rra"
        )
    return record  # type: ignore[no-any-return]


def write(
    path: str | os.PathLike[str],
    record: dict[str, Any],
    tensors: dict[str, Tensor],
    replaceable: Container[str] | None,
) -> str:
    """Gives the new save's id. An old one must be among the `replaceable`, unless that is None."""
    folder, save = Path(path), uuid.uuid4().hex
    occupied = replaceable is not None and (folder / RECORD).exists()
    if occupied and _read_record(folder).get("save", "") not in (replaceable or ()):
        raise FileExistsError(
            f"{folder} holds another agent: choose another folder, or pass overwrite=True"
        )
    contents = safetensors.torch.save(
        {name: x.detach().cpu().contiguous().clone() for name, x in tensors.items()}
    )
    name = _tensors_name(contents)
    text = json.dumps({"format": FORMAT, "save": save, "tensors": name, **record})
    folder.mkdir(parents=True, exist_ok=True)
    replace_file(folder / name, contents)
    replace_file(folder / RECORD, text.encode())
    for stale in folder.glob(f"tensors-{'[0-9a-f]' * 16}.safetensors"):
        if stale.name != name:
            stale.unlink()
    return save


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    folder = Path(path)
    record = _read_record(folder)
    file = folder / Path(str(record.get("tensors"))).name
    contents = file.read_bytes()
    if _tensors_name(contents) != file.name:
        raise ValueError(f"{file} is damaged: its contents do not match its name")
    return record, safetensors.torch.load(contents)
