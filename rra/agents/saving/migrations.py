"""Converts an agent of format 1 or 2 to today's description and `state_dict`."""

import copy
import math
import re
from typing import Any

from torch import Tensor

from rra.agents.base.agent import Agent
from rra.settings.learners import SETTINGS
from rra.storage.nesting import Nest, under

_OPTIMIZER_ATTRIBUTES = {
    "actor-critic": ["optimizer"],
    "critic": ["critic_optimizer", "optimizer"],
    "actor": ["actor_optimizer"],
    "temperature": ["temperature_optimizer"],
}


def migrate_description(record: dict[str, Any]) -> dict[str, Any]:
    """Returns the record with what its format did not hold."""
    source = record["environment"]
    (part,) = source["action_parts"]
    added = {
        "subclass": None if record["learner"] in SETTINGS else record["learner"],
        "unsaved_settings": [],
        "masked": False,
        "limit_is_inferred": False,
        # In format 1, an unbounded action was neither moved nor scaled.
        "action_scale": [
            ((high + low) / 2, (high - low) / 2) if math.isfinite(high - low) else (0, 1)
            for low, high in zip(part["low"], part["high"], strict=True)
        ],
    }
    record = added | record
    if source["id"] == "rra/Portfolio-v0" and source["arguments"]:
        arguments = source["arguments"]
        arguments = arguments | {"delisting_return": arguments.get("delisting_return", 0.0)}
        record["environment"] = source | {"arguments": arguments}
    if "layers" in record and "state" not in record:
        record["layers"] = _with_target_critic(record["layers"])
        record["layers"].pop("temperature", None)
    return record


def migrate_state(record: dict[str, Any], tensors: dict[str, Tensor], agent: Agent[Any]) -> Nest:
    """Returns the `state_dict` for `agent`, which was built from the record's description."""
    training = _nested(record.get("training", {}), under("training", tensors))
    method = {"memory": _nested({}, under("tracker", tensors))} | training.get("method", {})
    wrappers = enumerate(record.get("wrappers", []))
    state = {
        "steps": record["steps"],
        "random": record["random"],
        "n_updates": training.get("updates", 0),
        "offline_steps": training.get("idle_steps", 0.0),
        "log_std_cut": training.get("narrowing"),
        "method": method,
        "wrappers": [x | {"value": tensors[f"wrappers.{index}"]} for index, x in wrappers],
        "diagnostics": {},
        "networks": _with_target_critic(under("networks", tensors)),
        "normalizer": under("normalizer", tensors),
        "calibrator": _nested({}, under("calibrator", tensors)),
        "attributes": _optimizers(record, tensors, agent) | _table(tensors),
    }
    if "followed_at" in training:
        state["attributes"]["target_updated_at"] = training["followed_at"]
    if training:
        collector, replay = training["collector"], training.get("replay")
        if collector:
            _rename(collector, batch="envs", lanes="env_indices")
            _rename(collector["envs"], real="valid")
        if replay:
            _rename(replay, reach="filled")
            _rename(replay["stored"], real="valid")
        state["training"] = training | {"replay": replay}
    return state


def _nested(record: Nest, tensors: dict[str, Tensor]) -> Nest:
    """Returns a copy of the record, with each tensor as an array at its dotted path."""
    nest = copy.deepcopy(record)
    for name, tensor in tensors.items():
        *outer, last = name.split(".")
        place = nest
        for key in outer:
            place = place[key]
        place[last] = tensor.numpy()
    return nest


def _with_target_critic(named: dict[str, Any]) -> dict[str, Any]:
    return {re.sub(r"^target\.", "target_critic.", name): x for name, x in named.items()}


def _rename(nest: Nest, **names: str) -> None:
    for old, new in names.items():
        nest[new] = nest.pop(old)


def _optimizers(record: dict[str, Any], tensors: dict[str, Tensor], agent: Agent[Any]) -> Nest:
    """Adam's moments were flat vectors. Format 1 has no record of their layout."""
    states = {}
    for name, attributes in _OPTIMIZER_ATTRIBUTES.items():
        if not (saved := under(f"optimizer.{name}", tensors)):
            continue
        attribute = next(x for x in attributes if hasattr(agent, x))
        every = {key: x.numel() for key, x in getattr(agent, attribute).module.named_parameters()}
        sizes = record.get("optimized", {}).get(name, every)
        parts = (saved[x].split_with_sizes([*sizes.values()]) for x in ("exp_avg", "exp_avg_sq"))
        moments = {
            x: {"exp_avg": m, "exp_avg_sq": v} for x, m, v in zip(sizes, *parts, strict=True)
        }
        state: Nest = {
            "class": None,
            "trained": list(sizes),
            "states": {"": saved["step"]} | moments,
        }
        state |= {"rate_factor": 1.0, "max_grad_norm": getattr(agent, attribute).max_grad_norm}
        states[attribute] = {"kind": "module", "state": state}
    return states


def _table(tensors: dict[str, Tensor]) -> Nest:
    if not (table := _nested({}, under("table", tensors))):
        return {}
    table.setdefault("to_untried", 0 * table["steps_left"])
    table |= {"keys": tensors["keys.bytes"].numpy(), "key_lengths": tensors["keys.lengths"].numpy()}
    return {"table": {"kind": "module", "state": table}}
