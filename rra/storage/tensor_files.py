"""Writes the safetensors format as buffers, since its library would copy a whole replay buffer."""

import json
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

_KINDS = {"bfloat": "BF", "float": "F", "int": "I", "uint": "U", "bool": "BOOL", "complex": "C"}


def _type_name(dtype: torch.dtype) -> str:
    name = str(dtype).removeprefix("torch.")
    kind = name.rstrip("0123456789")
    return _KINDS[kind] + name.removeprefix(kind)


def chunks_of(tensors: Mapping[str, Tensor]) -> list[Any]:
    """Returns the file's contents: its header, and then views of the CPU tensors' memory."""
    header, views, start = {}, [], 0
    for name, x in sorted(tensors.items(), key=lambda pair: -pair[1].itemsize):  # so all align
        offsets = start, start + x.nbytes
        header[name] = {"dtype": _type_name(x.dtype), "shape": x.shape, "data_offsets": offsets}
        views += [x.contiguous().as_strided([x.numel()], [1]).view(torch.uint8).numpy().data]
        start += x.nbytes
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return [len(text).to_bytes(8, "little"), text, *views]
