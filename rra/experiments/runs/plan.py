"""What to train, as plain data: from flags, a TOML file, or a run's folder."""

import hashlib
import json
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

from rra.agents import LEARNERS, Agent, load
from rra.agents.acting.evaluation import require_estimable
from rra.agents.base.deep import DeepAgent
from rra.agents.probing import require_episodes, require_quantities
from rra.agents.saving.loading import FOR_NETWORKS
from rra.algebra import Aggregator
from rra.experiments.user_files import environments, own_code
from rra.experiments.user_files.fingerprints import fingerprint
from rra.experiments.user_files.own_code import OwnCode, objective_of
from rra.experiments.user_files.toml_files import keyed, listed, reading
from rra.settings.checks import one_of, whole_number
from rra.targets.methods import METHODS
from rra_envs.base import registry


def _spelt(text: Any) -> str:
    require_estimable(objective := objective_of(text))
    return text if own_code.is_path(text) else str(objective)


def environment_of(given: Any, arguments: Any = None) -> dict[str, Any]:
    """Returns an environment's id and arguments as one table. A date among them becomes text."""
    environment, arguments = {"id": given} if isinstance(given, str) else given, arguments or {}
    if not isinstance(environment, dict) or not isinstance(environment.get("id"), str):
        raise ValueError(
            f'an environment must be an id, or a table such as {{ id = "...", ... }}, not {given!r}'
        )
    if not isinstance(arguments, dict):
        raise ValueError(f"env_args must be a table, as in {{ size = 3 }}, not {arguments!r}")
    for name in arguments.keys() & {"id", "name"}:
        raise ValueError(f"no argument may be called {name}: pass it in a function of your own")
    return dict(json.loads(json.dumps(environment | arguments, default=str)))


def learner_class(name: Any) -> type[Agent[Any]]:
    """Returns the learner of that name, or imports a user's by its path."""
    if not own_code.is_path(name):
        return LEARNERS[one_of(name, LEARNERS, "learner")]
    learner = own_code.imported(name)
    if not (isinstance(learner, type) and issubclass(learner, Agent)):
        raise ValueError(f"{name} must be a subclass of a learner, such as rra.PPO")
    return learner


def _setting_names(learner: type[Agent[Any]]) -> list[str]:
    return [*learner.Settings.fields(), *FOR_NETWORKS * issubclass(learner, DeepAgent)]


def settings_of(learner: str, given: Any) -> dict[str, Any]:
    """Returns the table of settings, with each name spelt as the learner spells it."""
    if isinstance(given, dict) and "gamma" in given:
        raise ValueError(f'the discount is part of the objective: give "dsum({given["gamma"]})"')
    return keyed(given, _setting_names(learner_class(learner)), f"{learner} setting")


@dataclass(frozen=True)
class Plan:
    """Everything that decides a run: what is trained on what, and how it is evaluated."""

    environment: dict[str, Any]
    """The environment's "id" or import path, any "name" to show, and its arguments."""
    objective: str = "dsum(0.99)"
    learner: str = "PPO"
    """The name of one of rra's learners, or the path of a subclass."""
    method: str = "auto"
    settings: dict[str, Any] = field(default_factory=dict)
    """The learner's settings, which may include the path of a "network" or an "optimizer"."""
    steps: int = 100_000
    seed: int = 0
    episodes: int = 100
    """The number of episodes in the evaluation at the end."""
    scores: list[str] = field(default_factory=list)
    """Further objectives to score the agent on."""
    evaluations: int = 10
    """The number of short evaluations during training, for the curve and the best agent."""

    @classmethod
    def of(cls, **given: Any) -> Self:
        """Returns the plan of values as a user wrote them. `make_agent` checks the rest."""
        plan = cls(**given)
        learner = plan.learner
        learner = learner if own_code.is_path(learner) else one_of(learner, LEARNERS, "learner")
        counts = {"steps": 0, "seed": 0, "episodes": 1, "evaluations": 0}
        return cls(
            environment_of(plan.environment),
            _spelt(plan.objective),
            learner,
            one_of(plan.method, ["auto", *METHODS], "method"),
            settings_of(learner, plan.settings),
            scores=[_spelt(text) for text in listed(plan.scores)],
            **{name: whole_number(name, getattr(plan, name), x) for name, x in counts.items()},
        )

    @property
    def key(self) -> str:
        """The name of the run's folder in a sweep. It does not depend on how it is evaluated."""
        identity = asdict(self)
        del identity["episodes"], identity["scores"], identity["evaluations"]
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
        return f"{own_code.name_in(self.learner)}-seed{self.seed}-{digest[:12]}"

    @property
    def own(self) -> dict[str, str]:
        """The paths of the user's code that the agent needs, by the flag that gives each."""
        name, network = self.environment["id"], self.settings.get("network")
        paths = {"env": name} if ":" in name else {}
        named = {"objective": self.objective, "learner": self.learner}
        named |= {"optimizer": self.settings.get("optimizer", "")}
        paths |= {flag: x for flag, x in named.items() if own_code.is_path(x)}
        return paths | ({"network": network} if network else {})

    @property
    def training_code(self) -> list[str]:
        """The paths of the user's learner and optimiser. No saved agent shows an edit to those."""
        return [x for flag, x in self.own.items() if flag in ("learner", "optimizer")]

    @property
    def scored_quantities(self) -> list[str]:
        """The names that its further `scores` read, apart from the reward."""
        return [x for text in self.scores for x in objective_of(text).inputs if x != "reward"]

    def fingerprint(self) -> dict[str, str]:
        """Returns digests of the user's code and files behind the environment and the training."""
        return fingerprint(self.environment, self.training_code)

    def given(self, own: OwnCode) -> Self:
        """Returns the plan with the caller's code, since none that a folder names may be run."""
        if lacking := [f"--{flag} {x}" for flag, x in self.own.items() if not getattr(own, flag)]:
            raise ValueError(f"the run has code of your own: give it again, as {' '.join(lacking)}")
        settings = {"network": own.network, "optimizer": own.optimizer}
        return replace(
            self,
            environment=self.environment | {"id": own.env or self.environment["id"]},
            objective=own.objective or self.objective,
            learner=own.learner or self.learner,
            settings=self.settings | {name: x for name, x in settings.items() if x},
            scores=[*map(_spelt, own.scores)]
            or [x for x in self.scores if not own_code.is_path(x)],
        )

    def make_environment(self, **more: Any) -> Any:
        arguments = {k: x for k, x in self.environment.items() if k not in ("id", "name")}
        return environments.make(self.environment["id"], **arguments | more)

    def _arguments(self, device: str | None) -> tuple[Any, Aggregator, dict[str, Any]]:
        name, options = self.environment["id"], {}
        if issubclass(learner_class(self.learner), DeepAgent):
            network = self.settings.get("network")
            options["network"] = network and own_code.imported(network)
            options["device"] = device or self.settings.get("device", "cpu")
            options["compiled"] = self.settings.get("compiled")
        if "optimizer" in self.own:
            options["optimizer"] = own_code.imported(self.own["optimizer"])
        # By its id, an environment can be stepped in other processes.
        plain = registry.spec_of(name) and self.environment.keys() <= {"id", "name"}
        return name if plain else self.make_environment, objective_of(self.objective), options

    def make_agent(self, device: str | None = None) -> Agent[Any]:
        env, objective, options = self._arguments(device)
        settings = self.settings | options
        learner = learner_class(self.learner)
        with ExitStack() as on_error:
            agent = learner(env, objective, seed=self.seed, method=self.method, **settings)
            require_episodes(on_error.enter_context(agent).env_source)
            require_quantities(agent.env_source, [*objective.inputs, *self.scored_quantities])
            on_error.pop_all()
        return agent

    def load_agent(self, folder: Path, device: str | None = None) -> Agent[Any]:
        env, objective, options = self._arguments(device)
        return load(folder, env, objective, learner=learner_class(self.learner), **options)


def read_plan(path: Path) -> Plan:
    """Reads a TOML file of a plan's fields or flags, with settings among them or in [settings]."""
    names = {each.name: each.name for each in fields(Plan)}
    names |= {"env": "environment", "algo": "learner", "env_args": "env_args"}
    with reading(path) as table:
        if table.keys() & {"environments", "grid"}:
            raise ValueError("it is a sweep: run it with `rra sweep`")
        own = [x for key, x in table.items() if key.lower() in ("algo", "learner")]
        learners = [*LEARNERS.values(), *map(learner_class, filter(own_code.is_path, own))]
        settings = {name for each in learners for name in _setting_names(each)}
        table = keyed(table, known := [*names, *sorted(settings), "gamma"])
        count, given = len(table), {names[x]: table.pop(x) for x in names if x in table}
        if len(given) + len(table) < count:
            raise ValueError("it gives both env and environment, or both algo and learner")
        if "environment" not in given:
            raise ValueError("it gives no environment")
        given["environment"] = environment_of(given["environment"], given.pop("env_args", None))
        given["settings"] = keyed(given.get("settings", {}), known) | table
        return Plan(**given)
