"""A run's folder. Each file in it is replaced in one step, so it is whole at any moment."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rra import storage
from rra.agents import Agent, Evaluation
from rra.agents.sampling.episodes import Episode, pack, unpack
from rra.agents.sampling.spaces import Array
from rra.agents.saving.loading import has_the_environment_of
from rra.experiments.runs.metrics import METRICS, TENSORBOARD
from rra.experiments.runs.plan import Plan
from rra.experiments.runs.tensorboard import EVENTS_SUFFIX, summary_writer
from rra.experiments.user_files.fingerprints import CODE
from rra.experiments.user_files.own_code import name_in, objective_of
from rra.pages import REPORT, is_page
from rra.storage import files
from rra.storage.folder import AGENT, Kind, encoded, read_record
from rra.storage.nesting import prefixed, under
from rra_envs.base import registry

RUN, RESULT = Kind("run", "run", "plan"), Kind("result", "result", "trial")
EPISODES = Kind("episodes", "episodes")
BEST, _REPLACEMENT = "best", "rra-replacement"
_MOST_KEPT_REWARDS = 250_000
_MOST_KEPT_NUMBERS = 1_000_000  # of the quantities that only another run's objective may read

Result = dict[str, Any]


def _path_of(name: str | None) -> str:
    """Returns the path of the user's code of that name, as far as a saved agent knows it."""
    return f"MODULE:{name if name and name.isidentifier() else 'NAME'}"


def _is_seldom_scored(name: str) -> bool:
    return name.startswith(("observation", "action"))


def _plan_of_agent(record: dict[str, Any]) -> Plan:
    """Returns the plan of a folder that `Agent.save` wrote."""
    source, objective = record["environment"], record["objective"]
    environment: dict[str, Any] = {
        "id": _path_of(source["id"]),
        "name": source["id"] or "your environment",
    }
    if registry.spec_of(str(source["id"])) and source["arguments"] is not None:
        limit = source["time_limit"] or -1
        environment = {"id": source["id"], **source["arguments"], "max_episode_steps": limit}
    own = [*record.get("unsaved_settings", ()), *["network"] * record.get("own_network", False)]
    training = record.get("state", record).get("training")
    return Plan(
        environment,
        objective["text"] if objective["readable"] else _path_of(objective["text"]),
        _path_of(record["subclass"]) if record.get("subclass") else record["learner"],
        record["method"],
        record["settings"] | {name: _path_of(None) for name in own},
        max(record["steps"], training["schedule"][1] if training else 0),
        record["seed"],
    )


@dataclass(frozen=True)
class Run:
    """A plan, and the folder that holds its training."""

    folder: Path
    plan: Plan

    @staticmethod
    def is_in(folder: Path) -> bool:
        files.settle(folder)
        return (folder / RUN.record).exists() or (folder / AGENT.record).exists()

    @classmethod
    def open(cls, folder: Path) -> "Run":
        """Returns the run in a folder.

        Its plan may name code: pass that through `Plan.given` before making anything of it.
        """
        if not cls.is_in(folder):
            within = next(folder.glob(f"*/{RUN.record}"), None)
            advice = f"; did you mean {within.parent}?" if within else f": it has no {RUN.record}"
            raise FileNotFoundError(f"{folder} holds no run{advice}")
        try:
            for kind in (RUN, RESULT):
                if kind.is_in(folder) or (kind == RUN and (folder / RUN.record).exists()):
                    plan = Plan(**(record := read_record(folder, kind))[kind.key])
                    if record["format"] == 1 and plan.environment["id"] == "rra/Portfolio-v0":
                        plan.environment.setdefault("lag", 0)  # which was then its default
                    return cls(folder, plan)
            return cls(folder, _plan_of_agent(read_record(folder, AGENT)))
        except (KeyError, TypeError) as error:
            raise ValueError(f"{folder} is damaged: {error!r}") from None

    @classmethod
    def all_in(cls, folder: Path) -> list["Run"]:
        """Returns the folder's run, or else the runs at any depth in it, in order of change."""
        if cls.is_in(folder):
            return [cls.open(folder)]
        within = (x for x in folder.iterdir() if x.is_dir() and not x.is_symlink())
        return [run for x in sorted(within, key=os.path.getmtime) for run in cls.all_in(x)]

    def own_files(self) -> list[Path]:
        """Returns the files in the run's folder that rra wrote for it."""
        folder = self.folder
        found = [x for kind in (RUN, RESULT, EPISODES, AGENT) for x in kind.files(folder)]
        found += [*AGENT.files(folder / BEST), *(folder / TENSORBOARD).glob(f"*{EVENTS_SUFFIX}")]
        return found + list(folder.glob(METRICS)) * RUN.is_in(folder)

    def _require_no_others(self) -> None:
        """Refuses a folder where another's file has a name that a run needs."""
        for kind in (RUN, RESULT, EPISODES, AGENT):
            kind.require_ours(self.folder)
        AGENT.require_ours(self.folder / BEST)
        if (self.folder / BEST).is_file():
            raise files.not_ours(self.folder / BEST)
        if (self.folder / METRICS).exists() and not RUN.is_in(self.folder):
            raise files.not_ours(self.folder / METRICS)

    def replacement(self) -> "Run | None":
        """Returns the run that `--overwrite` has begun in its place, if it has saved a step."""
        run = Run(self.folder / _REPLACEMENT, self.plan)
        return Run.open(run.folder) if run.record(AGENT).get("steps") else None

    def _remove(self) -> None:
        for path in sorted(self.own_files(), key=lambda x: x.name != AGENT.record):
            path.unlink()
        for folder in (self.folder / BEST, self.folder / TENSORBOARD, self.folder):
            with suppress(OSError):  # it is not there, or holds someone's files
                folder.rmdir()

    @contextmanager
    def afresh(self, overwrite: bool) -> Iterator["Run"]:
        """Yields a run to train from the start. An earlier one stays whole until that finishes."""
        self._require_no_others()
        if not (earlier := self.own_files()):
            yield self
            return
        if not overwrite:
            name = next((x for x in earlier if x.suffix == ".json"), earlier[0]).name
            raise FileExistsError(
                f"{self.folder} has a {name}: give another --out, go on with `rra "
                "resume`, or --overwrite"
            )
        (run := Run(self.folder / _REPLACEMENT, self.plan))._remove()
        try:
            yield run
        except BaseException:
            if not self.replacement():
                run._remove()
            raise
        self.give_way_to(run)

    def give_way_to(self, replacement: "Run") -> None:
        with files.staging(self.folder) as staged:
            self._require_no_others()
            for path in replacement.own_files():
                files.link(path, staged / path.relative_to(replacement.folder))
            report = [self.folder / REPORT] * is_page("runs", self.folder / REPORT)
            files.commit(staged, self.own_files() + report)
        replacement._remove()

    def begin(self, agent: Agent[Any], tensorboard: bool) -> bool:
        """Writes `run.json`. Returns whether to log for TensorBoard: if asked, now or earlier."""
        if not RUN.is_in(self.folder):
            self._require_no_others()
        old, now = self.record(RUN), storage.versions("gymnasium", "numba")
        tensorboard |= bool(old and old.get("tensorboard", (self.folder / TENSORBOARD).is_dir()))
        if tensorboard:
            summary_writer()
        first = old.get("versions", now)
        about = {"versions": first} | ({} if first == now else {"latest_versions": now})
        digests = {CODE: "edited"} if self.code_has_changed() else old.get("fingerprint")
        digests = digests or self.plan.fingerprint()
        about |= {"tensorboard": tensorboard, "fingerprint": digests}
        self._write(RUN, plan=asdict(self.plan), settings=agent.description()["settings"], **about)
        if not (self.folder / AGENT.record).exists():
            agent.save(self.folder)
        return tensorboard

    def code_has_changed(self) -> bool:
        """Returns whether the user's code or files differ from those that the run trained with."""
        known = self.record(RUN).get("fingerprint")
        return bool(known and not known.items() <= self.plan.fingerprint().items())

    def forget_files_written(self) -> None:
        """Drops from the fingerprint each file that changed during training, such as a log."""
        known = (record := self.record(RUN))["fingerprint"]
        now = self.plan.fingerprint() if known.keys() - {CODE} else {}
        if (kept := {k: x for k, x in known.items() if k == CODE or now.get(k) == x}) != known:
            self._write(RUN, **record | {"fingerprint": kept})

    def _write(self, kind: Kind, /, **record: Any) -> Result:
        with files.locked(self.folder):
            files.write_whole(self.folder / kind.record, [encoded(record, indent=1)])
        return self.record(kind)

    def record(self, kind: Kind) -> dict[str, Any]:
        """Returns the folder's record of that kind, or an empty one if it has none."""
        return read_record(self.folder, kind) if (self.folder / kind.record).exists() else {}

    def agent(self, device: str | None = None) -> Agent[Any]:
        """Returns the agent of the latest checkpoint, or an untrained one if there is none."""
        if (self.folder / AGENT.record).exists():
            return self.plan.load_agent(self.folder, device)
        return self.plan.make_agent(device)

    def require_its_environment(self, agent: Agent[Any]) -> None:
        """Refuses to go on training on another environment than the run began with."""
        record, begun = self.record(AGENT), self.record(RUN).get("plan", asdict(self.plan))
        old, new = (name_in(x["id"]) for x in (begun["environment"], self.plan.environment))
        if old != new or (record and not has_the_environment_of(agent, record)):
            raise ValueError(f"{new} is not the environment, {old}, as the run was trained on it")

    def keep_if_best(self, agent: Agent[Any], value: float) -> None:
        best = Run(self.folder / BEST, self.plan).record(AGENT)
        if not np.isnan(value) and value >= best.get("value", -np.inf):
            record, tensors = agent.snapshot()
            storage.write(self.folder / BEST, record | {"value": value}, tensors, None)

    def finish(self, agent: Agent[Any], evaluation: Evaluation, seconds: float) -> Result:
        """Saves the last evaluation's first episodes and its result, and returns the result."""
        count = max(int(evaluation.lengths.cumsum().searchsorted(_MOST_KEPT_REWARDS)), 1)
        episodes, needed = (
            evaluation.episodes[:count],
            [*agent.objective.inputs, *self.plan.scored_quantities],
        )
        others = (x for x in episodes[0].quantities if all(x in y.quantities for y in episodes))
        room = _MOST_KEPT_NUMBERS // evaluation.lengths[:count].sum()
        names = list(dict.fromkeys([*needed, *sorted(others, key=_is_seldom_scored)[:room]]))
        kept = pack(episodes, names) | {"values": evaluation.values[:count]}
        storage.write(self.folder, {}, prefixed("episodes", kept), None, EPISODES)
        scores = {x: evaluation.score(objective_of(x)).value for x in self.plan.scores}
        result = evaluation.figures() | {"scores": scores, "seconds": seconds}
        result["save"] = self.record(AGENT)["save"]
        return self._write(RESULT, trial=asdict(self.plan), method=agent.method.name, **result)

    def result(self) -> Result | None:
        """Returns the result, if the latest agent was trained and evaluated as the plan says."""
        try:
            result, save = self.record(RESULT), self.record(AGENT).get("save")
            found, asked = (
                (x.key, x.episodes, x.scores) for x in (Plan(**result["trial"]), self.plan)
            )
        except (ValueError, KeyError, TypeError):
            return None
        return result if found == asked and result.get("save", save) == save else None

    def episodes(self) -> tuple[list[Episode], Array] | None:
        """Returns the episodes kept from the last evaluation, with their values [N]."""
        if not self.result() or not self.record(EPISODES):
            return None
        tensors = under("episodes", storage.read(self.folder, EPISODES)[1])
        kept = {name: x.numpy() for name, x in tensors.items()}
        return unpack(kept), kept["values"]
