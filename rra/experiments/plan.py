"""What to train, as plain data: from flags, a TOML file, or a run's folder."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

import gymnasium

from rra.agents import LEARNERS, Agent, QLearning, load
from rra.agents.evaluation import require_estimable
from rra.algebra import Aggregator, as_objective, parse
from rra.experiments import own_code
from rra.experiments.tables import keyed, listed, reading
from rra.settings.checks import advice, one_of, whole_number
from rra.settings.learners import SETTINGS

_NOT_SETTINGS = "network", "device", "compiled"


def objective_of(text: str) -> Aggregator:
    """By its text, or by the path of an aggregator or of a function that gives one."""
    if not own_code.is_path(text):
        return parse(text)
    found = own_code.imported(text)
    return as_objective(found() if callable(found) and not isinstance(found, Aggregator) else found)


def _spelt(text: Any) -> str:
    require_estimable(objective := objective_of(text))
    return text if own_code.is_path(text) else str(objective)


def _environment(given: Any) -> dict[str, Any]:
    environment = {"id": given} if isinstance(given, str) else given
    if not isinstance(environment, dict) or not isinstance(environment.get("id"), str):
        raise ValueError(
            f'an environment must be an id, or a table such as {{ id = "...", ... }}, not {given!r}'
        )
    return environment


def _limited(make: Callable[..., Any], max_episode_steps: int = -1, **arguments: Any) -> Any:
    env = make(**arguments)
    return gymnasium.wrappers.TimeLimit(env, max_episode_steps) if max_episode_steps > 0 else env


@dataclass(frozen=True)
class Plan:
    environment: dict[str, Any]
    """Its "id" or import path, any "name" to show, and its arguments."""
    objective: str = "dsum(0.99)"
    learner: str = "PPO"
    method: str = "auto"
    settings: dict[str, Any] = field(default_factory=dict)
    """These may include the path of a "network"."""
    steps: int = 100_000
    seed: int = 0
    episodes: int = 100
    """For the evaluation at the end."""
    scores: list[str] = field(default_factory=list)
    """Further objectives to score the agent on."""
    evaluations: int = 10
    """Short ones during training, for its curve and its best agent."""

    @classmethod
    def of(cls, **given: Any) -> Self:
        """From values as a user wrote them. Only `make_agent` finds all the mistakes."""
        plan = cls(**given)
        learner = one_of(plan.learner, LEARNERS, "learner")
        if isinstance(plan.settings, dict) and "gamma" in plan.settings:
            gamma = plan.settings["gamma"]
            raise ValueError(f'the discount is part of the objective: give "dsum({gamma})"')
        known = [each.name for each in fields(LEARNERS[learner].Settings)]
        known += _NOT_SETTINGS * (learner != "QLearning")
        counts = {"steps": 0, "seed": 0, "episodes": 1, "evaluations": 0}
        return cls(
            _environment(plan.environment),
            _spelt(plan.objective),
            learner,
            one_of(plan.method, ["auto", "suffix", "episode"], "method"),
            keyed(plan.settings, known, f"{learner} setting"),
            scores=[_spelt(text) for text in listed(plan.scores)],
            **{name: whole_number(name, getattr(plan, name), x) for name, x in counts.items()},
        )

    @property
    def key(self) -> str:
        """Names its folder in a sweep. How it is evaluated is no part of it."""
        identity = asdict(self)
        del identity["episodes"], identity["scores"], identity["evaluations"]
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
        return f"{self.learner}-seed{self.seed}-{digest[:12]}"

    @property
    def own(self) -> dict[str, str]:
        """The paths of the user's code that the agent needs, by the flag that gives each."""
        name, network = self.environment["id"], self.settings.get("network")
        paths = {"env": name} if ":" in name else {}
        paths |= {"objective": self.objective} if own_code.is_path(self.objective) else {}
        return paths | ({"network": network} if network else {})

    def given(self, env: str | None, objective: str | None, network: str | None) -> Self:
        """With the caller's code, since none that a folder names may be run."""
        given = {"env": env, "objective": objective, "network": network}
        if lacking := [f"--{flag} {x}" for flag, x in self.own.items() if not given[flag]]:
            raise ValueError(f"the run has code of your own: give it again, as {' '.join(lacking)}")
        return replace(
            self,
            environment=self.environment | {"id": env or self.environment["id"]},
            objective=objective or self.objective,
            settings=self.settings | ({"network": network} if network else {}),
            scores=[x for x in self.scores if not own_code.is_path(x)],
        )

    def make_environment(self, **more: Any) -> Any:
        name = self.environment["id"]
        arguments = {k: x for k, x in self.environment.items() if k not in ("id", "name")} | more
        if ":" in name:
            own_code.module_of(name)  # which may register an id
            if (
                own_code.name_in(name).isidentifier()
                and own_code.name_in(name) not in gymnasium.registry
            ):
                return _limited(own_code.imported(name), **arguments)
        name = own_code.name_in(name)
        try:
            return gymnasium.make(name, **arguments)
        except gymnasium.error.UnregisteredEnv:
            known = advice(name, gymnasium.registry)
            raise ValueError(f"unknown environment {name!r}; {known}") from None

    def _arguments(self, device: str | None) -> tuple[Any, Aggregator, dict[str, Any]]:
        name, options = self.environment["id"], {}
        if LEARNERS[self.learner] is not QLearning:
            network = self.settings.get("network")
            options["network"] = network and own_code.imported(network)
            options["device"] = device or self.settings.get("device", "cpu")
            options["compiled"] = self.settings.get("compiled")
        # By its id, an environment can be stepped in other processes.
        plain = name in gymnasium.registry and self.environment.keys() <= {"id", "name"}
        return name if plain else self.make_environment, objective_of(self.objective), options

    def make_agent(self, device: str | None = None) -> Agent[Any]:
        env, objective, options = self._arguments(device)
        settings = self.settings | options
        return LEARNERS[self.learner](
            env, objective, seed=self.seed, method=self.method, **settings
        )

    def load_agent(self, folder: Path, device: str | None = None) -> Agent[Any]:
        env, objective, options = self._arguments(device)
        return load(folder, env, objective, **options)


def read_plan(path: Path) -> Plan:
    """The keys are `rra train`'s options. Settings may stand among them, or under [settings]."""
    names = {each.name: each.name for each in fields(Plan)}
    names |= {"env": "environment", "algo": "learner", "env_args": "env_args"}
    settings = {x.name for each in SETTINGS.values() for x in fields(each)} | {*_NOT_SETTINGS}
    with reading(path) as table:
        if table.keys() & {"environments", "grid"}:
            raise ValueError("it is a sweep: run it with `rra sweep`")
        table = keyed(table, known := [*names, *sorted(settings), "gamma"])
        given = {names[x]: table.pop(x) for x in names if x in table}
        if "environment" not in given:
            raise ValueError("it gives no environment")
        given["environment"] = _environment(given["environment"]) | given.pop("env_args", {})
        given["settings"] = keyed(given.get("settings", {}), known) | table
        return Plan(**given)
