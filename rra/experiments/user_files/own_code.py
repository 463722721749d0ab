"""A user's environment, objective, learner or network, by a path such as `lab/envs.py:Maze`."""

import importlib.util
import re
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from rra.settings.checks import advice

if TYPE_CHECKING:
    from rra.algebra import Aggregator

_PATH = re.compile(r"(?P<module>[\w.]+|[^()]+\.py):(?P<name>[\w./-]+)")


@dataclass(frozen=True)
class OwnCode:
    """The paths of your own code. Give them again, since code that a folder names is never run."""

    env: str | None = None
    """Your environment, as MODULE:NAME."""
    objective: str | None = None
    """Your aggregator, as MODULE:NAME."""
    network: str | None = None
    """Your network, as MODULE:NAME."""
    learner: str | None = None
    """Your subclass of a learner, as MODULE:NAME."""
    optimizer: str | None = None
    """Your optimiser, as MODULE:NAME."""
    scores: tuple[str, ...] = ()
    """More objectives to score the agent on."""

    @property
    def objectives(self) -> list[str]:
        return [*filter(None, [self.objective]), *self.scores]


def is_path(text: Any) -> bool:
    return isinstance(text, str) and bool(_PATH.fullmatch(text))


def name_in(path: str) -> str:
    return path.rpartition(":")[2]


def module_of(path: str) -> ModuleType:
    """Imports a path's module. It looks in the working directory too, as `python -m` does."""
    name, folder = path.rpartition(":")[0], Path()
    if name.endswith(".py"):
        if not Path(name).exists() and not importlib.util.find_spec(Path(name).stem):
            raise FileNotFoundError(f"there is no file {name}")
        name, folder = Path(name).stem, Path(name).parent
    if str(folder.resolve()) not in sys.path:
        sys.path.insert(0, str(folder.resolve()))
    importlib.invalidate_caches()
    module, file = importlib.import_module(name), folder / f"{name}.py"
    if file.exists() and not file.samefile(getattr(module, "__file__", None) or folder):
        raise ValueError(f"rename {file}: a module called {name} is in use already")
    return module


def imported(path: str) -> Any:
    module, name = module_of(path), name_in(path)
    if not hasattr(module, name):
        public = (x for x in vars(module) if not x.startswith("_"))
        raise ValueError(f"{module.__name__} has no {name!r}; {advice(name, public)}")
    return getattr(module, name)


def objective_of(text: str) -> "Aggregator":
    """Returns the objective of a text, or of the path of an aggregator or a function for one."""
    from rra.algebra import Aggregator, as_objective, parse

    if not is_path(text):
        return parse(text)
    found = imported(text)
    return as_objective(found() if callable(found) and not isinstance(found, Aggregator) else found)


def library_folders() -> list[str]:
    """Returns the folders of the standard library and of the installed packages."""
    return [sysconfig.get_path(name) for name in ("purelib", "platlib", "stdlib")]


def source_of(path: str) -> Path | None:
    """Returns the file or package that another machine needs, or None if it is installed."""
    top = sys.modules[module_of(path).__name__.partition(".")[0]]
    source = Path(next(iter(getattr(top, "__path__", [top.__file__]))))
    return None if any(map(source.is_relative_to, library_folders())) else source
