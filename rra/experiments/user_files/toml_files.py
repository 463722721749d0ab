"""Reads the TOML files that users write."""

import tomllib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from rra.settings.checks import one_of

MOST_BYTES = 10_000_000
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]

Table = dict[str, Any]


@contextmanager
def reading(path: Path) -> Iterator[Table]:
    """Yields the file's table. Any error within the block gets the file's name."""
    if path.stat().st_size > MOST_BYTES:
        raise ValueError(f"{path} has more than {MOST_BYTES:,} bytes")
    try:
        # A few letters cannot tell one code page from another.
        text = from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS, threshold=1).best()
        if text is None:
            raise ValueError("it is not UTF-8 text")
        yield tomllib.loads(str(text))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path}: {error}") from error
    except Exception as error:  # an environment may raise anything at its arguments
        raise ValueError(f"{path}: {type(error).__name__}: {error}") from error


def keyed(table: Any, known: Collection[str], what: str = "key") -> Table:
    """Returns the table with each key as it is spelt among the `known`, and refuses any other."""
    if not isinstance(table, dict):
        raise ValueError(f"expected a table of {what}s, not {table!r}")
    names = [one_of(name, known, what) for name in table]
    for name in (x for x in names if names.count(x) > 1):
        raise ValueError(f"{name} is given twice")
    return dict(zip(names, table.values(), strict=True))


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
