"""A digest of the user's code behind a run, to tell when its results are out of date."""

import ast
import hashlib
import importlib.util
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from rra.experiments.user_files import own_code

CODE = "code"
_DEFINITIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef


def _defined_by(statement: ast.stmt) -> set[str]:
    """Returns the names that a statement defines, or none if it may have any other effect."""
    if isinstance(statement, _DEFINITIONS):
        return set() if statement.decorator_list else {statement.name}
    targets = statement.targets if isinstance(statement, ast.Assign) else []
    plain = [x.id for x in targets if isinstance(x, ast.Name)]
    return set(plain) if len(plain) == len(targets) else set()


def _is_inert(statement: ast.stmt) -> bool:
    """Returns whether a statement is a docstring, or the part of a script that an import skips."""
    if isinstance(statement, ast.If):
        return ast.unparse(statement.test) == "__name__ == '__main__'" and not statement.orelse
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _needed(statements: list[ast.stmt], name: str | None) -> list[ast.stmt]:
    """Returns the statements without the definitions that `name` does not use."""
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
        elif isinstance(node, ast.Constant) and re.fullmatch(r"\w[\w.]*:\w+", str(node.value)):
            yield str(node.value).partition(":")[0]  # a registration's entry point


def _own_file(name: str) -> Path | None:
    """Returns a module's file, without importing it, or None if it is installed or rra's."""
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


def _sources(module: ModuleType, name: str) -> dict[Path, list[ast.stmt]]:
    """Returns the statements behind the name, and those of the user's modules that it imports."""
    found: dict[Path, list[ast.stmt]] = {}
    pending: list[tuple[str, str | None]] = [(module.__name__, name)]
    while pending:
        dotted, wanted = pending.pop(0)
        if (file := _own_file(dotted)) and file not in found:
            statements = _needed(ast.parse(file.read_bytes()).body, wanted)
            package = dotted if file.name == "__init__.py" else dotted.rpartition(".")[0]
            pending += [(x, None) for x in _imported(statements, package)]
            found[file] = [x for x in statements if not isinstance(x, ast.Import)]
    return found


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _texts(part)


def fingerprint(environment: dict[str, Any], others: Iterable[str] = ()) -> dict[str, str]:
    """Returns digests of the `CODE` behind an environment and `others` paths, and of named files.

    Those are the files that the code or an argument names. Comments and layout do not count.
    """
    digests, sources = {}, dict[Path, list[ast.stmt]]()
    for path in (x for x in (environment["id"], *others) if ":" in x):
        for source, statements in _sources(
            own_code.module_of(path), own_code.name_in(path)
        ).items():
            sources.setdefault(source, []).extend(statements)
    if sources:
        code = "\n".join(ast.unparse(x) for each in sources.values() for x in each)
        digests[CODE] = hashlib.sha256(code.encode()).hexdigest()[:16]
    arguments = {k: x for k, x in environment.items() if k not in ("id", "name")}
    named = [(text, Path()) for text in _texts(arguments)]
    for source, statements in sources.items():
        nodes = (x for each in statements for x in ast.walk(each) if isinstance(x, ast.Constant))
        named += [
            (text, y) for x in nodes for text in _texts(x.value) for y in (Path(), source.parent)
        ]
    for text, folder in named:
        if os.path.isfile(folder / text):  # noqa: PTH113, which takes any text
            with (folder / text).open("rb") as file:
                digests[f"file {text}"] = hashlib.file_digest(file, "sha256").hexdigest()[:16]
    return digests
