"""A run's folder. Each file in it is replaced in one step, so it is whole at any moment."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from filelock import FileLock, Timeout

from rra import storage
from rra.agents import Agent
from rra.agents.collector import Episode, pack, unpack
from rra.agents.spaces import Array
from rra.experiments.metrics import METRICS, TENSORBOARD, board_writer, figures_of
from rra.experiments.own_code import name_in, objective_of
from rra.experiments.plan import Plan
from rra.pages import REPORT
from rra.storage.folder import AGENT, Kind, read_record, replace_file
from rra.storage.nesting import put_together, take_apart

RUN, RESULT = Kind("run", "run", format=1), Kind("result", "result", format=1)
EPISODES = Kind("episodes", "episodes", format=1)
BEST, LOCK = "best", ".lock"
_MOST_KEPT_REWARDS = 250_000

Result = dict[str, Any]


def _path_of(name: str | None) -> str:
    """As far as a saved agent knows it."""
    return f"MODULE:{name if name and name.isidentifier() else 'NAME'}"


def _plan_of_agent(record: dict[str, Any]) -> Plan:
    """For a folder that `Agent.save` wrote."""
    world, objective = record["environment"], record["objective"]
    environment: dict[str, Any] = {
        "id": _path_of(world["id"]),
        "name": world["id"] or "your environment",
    }
    if world["id"] in gymnasium.registry and world["arguments"] is not None:
        limit = world["time_limit"] or -1
        environment = {"id": world["id"], **world["arguments"], "max_episode_steps": limit}
    return Plan(
        environment,
        objective["text"] if objective["readable"] else _path_of(objective["text"]),
        record["learner"],
        record["method"],
        record["settings"] | ({"network": _path_of(None)} if record.get("own_network") else {}),
        max(record["steps"], record["training"]["schedule"][1] if "training" in record else 0),
        record["seed"],
    )


@dataclass(frozen=True)
class Run:
    folder: Path
    plan: Plan

    @staticmethod
    def is_in(folder: Path) -> bool:
        return (folder / RUN.record).exists() or (folder / AGENT.record).exists()

    @classmethod
    def open(cls, folder: Path) -> "Run":
        """Its plan may name code: pass that through `Plan.given` before making anything of it."""
        if not cls.is_in(folder):
            within = next(folder.glob(f"*/{RUN.record}"), None)
            advice = f"; did you mean {within.parent}?" if within else f": it has no {RUN.record}"
            raise FileNotFoundError(f"{folder} holds no run{advice}")
        try:
            for kind, key in ((RUN, "plan"), (RESULT, "trial")):
                if (folder / kind.record).exists():
                    return cls(folder, Plan(**read_record(folder, kind)[key]))
            return cls(folder, _plan_of_agent(read_record(folder, AGENT)))
        except (KeyError, TypeError) as error:
            raise ValueError(f"{folder} is damaged: {error!r}") from None

    @classmethod
    def all_in(cls, folder: Path) -> list["Run"]:
        """The folder itself, or else those at any depth in it, the latest to change last."""
        if cls.is_in(folder):
            return [cls.open(folder)]
        within = (x for x in folder.iterdir() if x.is_dir() and not x.is_symlink())
        return [run for x in sorted(within, key=os.path.getmtime) for run in cls.all_in(x)]

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keeps out other trainings, and so can clear away what a killed one was writing."""
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.folder / LOCK).acquire(blocking=False)
        except Timeout:
            raise ValueError(f"another process is training in {self.folder}") from None
        with lock:
            for folder in (self.folder, self.folder / BEST):
                for partial in folder.glob(".*.partial"):
                    partial.unlink()
            yield

    def make_room(self, overwrite: bool) -> None:
        """Removes an earlier run's files, and no others."""
        names = [x.record for x in (RESULT, EPISODES, AGENT)] + [METRICS, REPORT]
        names += [f"{BEST}/{AGENT.record}", TENSORBOARD, RUN.record]
        for path in filter(Path.exists, map(self.folder.joinpath, names)):
            if not overwrite:
                raise FileExistsError(
                    f"{self.folder} has a {path.name}: give another --out, go on with `rra "
                    "resume`, or --overwrite"
                )
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    def begin(self, agent: Agent[Any], tensorboard: bool) -> None:
        if tensorboard and board_writer():
            (self.folder / TENSORBOARD).mkdir(exist_ok=True)
        now = storage.versions("gymnasium", "numba")
        first = self.record(RUN).get("versions", now)
        versions = {"versions": first} | ({} if first == now else {"latest_versions": now})
        self._write(RUN, plan=asdict(self.plan), settings=asdict(agent.settings), **versions)
        if not (self.folder / AGENT.record).exists():
            agent.save(self.folder)

    def _write(self, kind: Kind, **record: Any) -> Result:
        record = {"format": kind.format, **record}
        replace_file(self.folder / kind.record, json.dumps(record, indent=1).encode())
        return record

    def record(self, kind: Kind) -> dict[str, Any]:
        """Empty if the folder has none."""
        return read_record(self.folder, kind) if (self.folder / kind.record).exists() else {}

    def agent(self, device: str | None = None) -> Agent[Any]:
        """The latest, or a new one."""
        if (self.folder / AGENT.record).exists():
            return self.plan.load_agent(self.folder, device)
        return self.plan.make_agent(device)

    def require_its_environment(self, agent: Agent[Any]) -> None:
        """Evaluating on another is fine, but training on it would not be the same run."""
        record, begun = self.record(AGENT), self.record(RUN).get("plan", asdict(self.plan))
        old, new = (name_in(x["id"]) for x in (begun["environment"], self.plan.environment))
        if old != new or (record and not agent.has_the_world_of(record)):
            raise ValueError(f"{new} is not the environment, {old}, as the run was trained on it")

    def keep_if_best(self, agent: Agent[Any], value: float) -> None:
        best = Run(self.folder / BEST, self.plan).record(AGENT)
        if not np.isnan(value) and value >= best.get("value", -np.inf):
            record, tensors = agent.snapshot()
            storage.write(self.folder / BEST, record | {"value": value}, tensors, None)

    def finish(self, agent: Agent[Any], seconds: float) -> Result:
        evaluation = agent.evaluate(self.plan.episodes)
        count = max(int(evaluation.lengths.cumsum().searchsorted(_MOST_KEPT_REWARDS)), 1)
        kept = pack(evaluation.episodes[:count]) | {"values": evaluation.values[:count]}
        storage.write(self.folder, *take_apart(kept, "episodes"), None, EPISODES)
        scores = {x: evaluation.score(objective_of(x)).value for x in self.plan.scores}
        result = figures_of(evaluation) | {"scores": scores, "seconds": seconds}
        result["save"] = self.record(AGENT)["save"]
        return self._write(RESULT, trial=asdict(self.plan), method=agent.method.name, **result)

    def result(self) -> Result | None:
        """If its latest agent has been trained and evaluated as the plan says."""
        try:
            result, save = self.record(RESULT), self.record(AGENT).get("save")
            found, asked = (
                (x.key, x.episodes, x.scores) for x in (Plan(**result["trial"]), self.plan)
            )
        except (ValueError, KeyError, TypeError):
            return None
        return result if found == asked and result.get("save", save) == save else None

    def episodes(self) -> tuple[list[Episode], Array] | None:
        """The first of those that its result is from, with their values."""
        if not self.result() or not self.record(EPISODES):
            return None
        kept = put_together(*storage.read(self.folder, EPISODES), "episodes")
        return unpack(kept), kept["values"]
