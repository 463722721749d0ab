"""A digest of the user's code behind an environment, to tell when its results are out of date."""

import ast
import hashlib
import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from rra.experiments import own_code

_DEFINITIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef


def _defined_by(statement: ast.stmt) -> set[str]:
    """The names that it only gives a value to. Empty if it may do more."""
    if isinstance(statement, _DEFINITIONS):
        return set() if statement.decorator_list else {statement.name}
    targets = statement.targets if isinstance(statement, ast.Assign) else []
    plain = [x.id for x in targets if isinstance(x, ast.Name)]
    return set(plain) if len(plain) == len(targets) else set()


def _is_inert(statement: ast.stmt) -> bool:
    """A docstring, or the part of a script that importing it skips."""
    if isinstance(statement, ast.If):
        return ast.unparse(statement.test) == "__name__ == '__main__'" and not statement.orelse
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _needed(statements: list[ast.stmt], name: str | None) -> list[ast.stmt]:
    """Without the definitions that `name` does not use, such as an objective in the same file."""
    statements = [x for x in statements if not _is_inert(x)]
    if name is None or not any(name in _defined_by(x) for x in statements):
        return statements
    names, kept = {name}, list[ast.stmt]()
    while len(kept) < len(
        now := [x for x in statements if not _defined_by(x) or _defined_by(x) & names]
    ):
        kept = now
        names |= {x.id for each in kept for x in ast.walk(each) if isinstance(x, ast.Name)}
    return kept


def _imported(statements: Iterable[ast.stmt], package: str | None) -> Iterator[str]:
    for node in (x for each in statements for x in ast.walk(each)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


def _own_file(name: str) -> Path | None:
    """Of a module that is neither installed nor rra's. It need not have been imported yet."""
    top, *rest = name.split(".")
    if top in ("rra", "rra_envs", "rra_kernels", "__main__"):
        return None
    module = sys.modules.get(top)
    origin = getattr(module, "__file__", None)
    spec = getattr(module, "__spec__", None) if module else importlib.util.find_spec(top)
    folders = list(spec.submodule_search_locations or []) if spec else []
    files = [Path(x, *rest, "__init__.py") for x in folders]
    files += [Path(x, *rest).with_suffix(".py") for x in folders if rest]
    files += [Path(origin or (spec and spec.origin) or "")] * (not rest)
    file = next((x for x in files if x.suffix == ".py" and x.is_file()), None)
    return None if not file or any(map(file.is_relative_to, own_code.library_folders())) else file


def _sources(module: ModuleType, name: str) -> list[str]:
    """The code without its comments and layout, and that of the user's modules that it imports."""
    found: dict[Path, str] = {}
    pending: list[tuple[str, str | None]] = [(module.__name__, name)]
    while pending:
        dotted, wanted = pending.pop(0)
        if (file := _own_file(dotted)) and file not in found:
            statements = _needed(ast.parse(file.read_bytes()).body, wanted)
            package = dotted if file.name == "__init__.py" else dotted.rpartition(".")[0]
            pending += [(x, None) for x in _imported(statements, package)]
            code = (x for x in statements if not isinstance(x, ast.Import))
            found[file] = "\n".join(map(ast.unparse, code))
    return list(found.values())


def fingerprint(environment: dict[str, Any]) -> str | None:
    """Of a plan's environment: its code, and any files that its arguments name. None if neither."""
    path, digests = environment["id"], []
    if ":" in path:
        sources = _sources(own_code.module_of(path), own_code.name_in(path))
        digests += [hashlib.sha256(x.encode()).digest() for x in sources]
    for name, value in sorted(environment.items()):
        if name not in ("id", "name") and isinstance(value, str) and os.path.isfile(value):  # noqa: PTH113
            with Path(value).open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").digest())
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16] if digests else None
