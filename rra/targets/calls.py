"""Checks a batched function's arguments and runs its kernel.

All that follows from the arguments' types, shapes and strides is worked out once and cached, since
for a small batch the checks would cost more than the kernel.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import torch

from rra.algebra import Aggregator, as_objective
from rra.algebra.quantities import (
    REWARD_ONLY,
    as_array,
    as_mapping,
    column_names,
    columns,
    label,
    split_name,
    vector_advice,
)
from rra.targets.recursions import reading_columns, scan_for
from rra_kernels.capture import replayed
from rra_kernels.cpu import recycling
from rra_kernels.cpu.backend import Cpu
from rra_kernels.gpu.backend import Gpu
from rra_kernels.launch import ITEM_SIZES, Backend, Layout
from rra_kernels.planning import Plan

INPUTS = ("rewards", "terminated", "truncated", "next_values", "values")
"""A call's arrays, in order. With several quantities, several arrays replace the first."""
_STATISTICS = ("next_values", "values")
_CPU = torch.device("cpu")
_ARRAYS = (np.ndarray, torch.Tensor)
_WIDEST_VECTOR = 4  # from a wider one, gathering the parts beats loading them all


class Form(NamedTuple):
    """An array's metadata: all that choosing a kernel depends on."""

    dtype: Any
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    device: torch.device | None
    """The tensor's device, or None for a NumPy array."""

    @property
    def type_name(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    def layout(self, rank: int, components: int) -> Layout:
        """Returns the layout as [rows, lanes, components], where the rewards have `rank` axes."""
        unit = 1 if self.device is None else ITEM_SIZES[self.type_name]
        row, *rest = (stride * unit for stride in self.strides)
        lane, component, *_ = [*[0] * (rank == 1), *rest, 0]
        return Layout(self.type_name, components, row, lane, component)


def backend_for(device: torch.device, threads: int) -> Backend:
    if device.type == "cuda":
        return Gpu(device, torch.cuda.get_device_properties(device).multi_processor_count)
    if device.type != "cpu":
        raise ValueError(f"tensors must be on the CPU or on CUDA, not on {device}")
    return Cpu(threads)


def _check_options(lam: Any, n_step: Any, bootstraps: bool) -> None:
    if not isinstance(lam, Real) or not 0 <= float(lam) <= 1:
        raise ValueError(f"lam must be a number between 0 and 1, not {lam!r}")
    if n_step is not None and not (isinstance(n_step, Integral) and int(n_step) >= 1):
        raise ValueError(f"n_step must be a whole number, 1 or more, not {n_step!r}")
    if not bootstraps and (lam != 1 or n_step is not None):
        raise ValueError(f"{'n_step' if n_step else 'lam < 1'} needs next_values")


def _check_arrays(
    function: str, objective: Aggregator, keys: Sequence[str], forms: dict[str, Form]
) -> None:
    quantities = column_names(len(keys))
    labels = dict(zip(quantities, map(label, keys), strict=True))
    for name in (*quantities, *(_STATISTICS if function == "gae" else ())):
        if name not in forms:
            raise TypeError(f"{labels.get(name, name)} must be an array, not None")
    for name, key in zip(quantities, keys, strict=True):
        if len(shape := list(forms[name].shape)) not in (1, 2):
            advice = f". {vector_advice(key)}" if len(shape) == 3 else ""
            raise ValueError(f"{labels[name]} must have shape [T] or [T, B], not {shape}{advice}")
    first, shape, device = labels["rewards"], list(forms["rewards"].shape), forms["rewards"].device
    for name, form in forms.items():
        shown = labels.get(name, name)
        if form.type_name not in ITEM_SIZES:
            raise TypeError(
                f"{shown} must hold native floats, integers or booleans, not {form.type_name}"
            )
        if (form.device or _CPU) != (device or _CPU):
            raise ValueError(
                f"{shown} is on {form.device or _CPU}, but {first} on {device or _CPU}"
            )
        allowed, reason = [shape], f"like {first}"
        if name in _STATISTICS:
            allowed = [[*shape, objective.size], *[shape] * (objective.size == 1)]
            reason += f", and then the statistics {objective.names} of {objective}"
        if list(form.shape) not in allowed:
            raise ValueError(
                f"{shown} must have shape {allowed[-1]} ({reason}), not {list(form.shape)}"
            )


class Call:
    """A batched function's scan and outputs, for one objective and one form of each argument.

    `keys` says what the first arrays hold: each a quantity, or a vector of which it reads parts. By
    default they are the objective's inputs.
    """

    def __init__(
        self,
        function: str,
        objective: Aggregator | str,
        lam: float,
        n_step: int | None,
        given: Sequence[tuple[Any, ...] | None],
        keys: Sequence[str] = (),
    ) -> None:
        objective = as_objective(objective)
        keys = keys or objective.inputs
        quantities = column_names(len(keys))
        named = zip((*quantities, *INPUTS[1:]), given, strict=True)
        forms = {name: Form(*x) for name, x in named if x is not None}
        self._components = dict.fromkeys(_STATISTICS, objective.size)
        for name, key in zip(quantities, keys, strict=True):
            if key not in objective.inputs:
                self._components[name] = forms[name].shape[-1]
                forms[name] = forms[name]._replace(shape=forms[name].shape[:-1])
        _check_arrays(function, objective, keys, forms)
        _check_options(lam, n_step, "next_values" in forms)
        scan = scan_for(function, objective, forms, float(lam), n_step and int(n_step))
        self.scan, self._forms = reading_columns(scan, keys), forms

        _, shape, _, self.device = forms["rewards"]
        self._shapes = [(*shape, len(output)) for output in self.scan.outputs]
        if function in ("returns", "gae", "signals") and len(objective.fold.post) == 1:
            self._shapes[0] = tuple(shape)
        if function == "gae":
            self._shapes[1] = tuple(forms["values"].shape)
        numbers = [forms[name].type_name for name in (*quantities, *_STATISTICS) if name in forms]
        is_single_precision = "float64" not in numbers and any("float" in name for name in numbers)
        self._type_name = "float32" if is_single_precision else "float64"
        self._dtype = getattr(np if self.device is None else torch, self._type_name)

    @property
    def elements(self) -> int:
        return max(map(math.prod, self._shapes))

    @property
    def layouts(self) -> dict[str, Layout]:
        rank = len(self._forms["rewards"].shape)
        return {
            name: form.layout(rank, self._components.get(name, 1))
            for name, form in self._forms.items()
        }

    def plan(self, backend: Backend) -> Plan:
        rows, lanes, *_ = *self._forms["rewards"].shape, 1
        return Plan(self.scan, self.layouts, (rows, lanes), self._type_name, backend)

    def allocate(self, recycle: bool = False) -> list[Any]:
        """Returns the uninitialised outputs. With `recycle`, they reuse memory that was freed."""
        if recycle:
            arrays = [recycling.empty(shape, self._type_name) for shape in self._shapes]
            return arrays if self.device is None else list(map(torch.from_numpy, arrays))
        if self.device is None:
            return [np.empty(shape, self._dtype) for shape in self._shapes]
        return [torch.empty(x, dtype=self._dtype, device=self.device) for x in self._shapes]


@lru_cache(maxsize=1024)
def prepare(threads: int, *arguments: Any) -> tuple[Call, Plan, bool]:
    """Returns the call, its plan, and whether its outputs are large enough to recycle memory."""
    call = Call(*arguments)
    device = call.device or _CPU
    recycle = device == _CPU and call.elements >= recycling.FEWEST_ELEMENTS
    return call, call.plan(backend_for(device, threads)), recycle


@lru_cache(maxsize=1024)
def _inputs_of(text: str) -> tuple[str, ...]:
    return as_objective(text).inputs


def _quantity_arrays(names: Sequence[str], given: Any) -> dict[str, Any]:
    """Returns the quantities' arrays, by `Call`'s keys. A narrow vector stays whole."""
    given, arrays = as_mapping(given), {}
    for name, values in zip(names, columns(names, given), strict=True):
        key = name
        if name not in given and (whole := split_name(name)[0]) not in names:
            vector = given[whole]
            is_batch = type(vector) in _ARRAYS and vector.ndim in (2, 3)
            if is_batch and vector.shape[-1] <= _WIDEST_VECTOR:
                key, values = whole, vector
        arrays[key] = values
    return arrays


def run(
    function: str, objective: Aggregator | str, lam: float, n_step: int | None, given: Sequence[Any]
) -> list[Any]:
    """Returns the outputs of the batched `function`. `given` holds the INPUTS, None if absent.

    Its first entry is the rewards, or a mapping of quantities.
    """
    keys = _inputs_of(objective) if type(objective) is str else as_objective(objective).inputs
    if keys != REWARD_ONLY or type(given[0]) not in _ARRAYS:
        quantities = _quantity_arrays(keys, given[0])
        keys, given = (*quantities,), (*quantities.values(), *given[1:])
    arrays: list[Any] = []
    forms: list[tuple[Any, ...] | None] = []
    for each in given:
        if each is None:
            forms.append(None)
            continue
        if type(each) is not np.ndarray and isinstance(each, torch.Tensor):
            if n_step or each.is_neg():  # a lazily negated view
                each = each.resolve_neg().contiguous()
            forms.append((each.dtype, each.shape, each.stride(), each.device))
        else:
            if type(each) is not np.ndarray:
                each = as_array((*map(label, keys), *INPUTS[1:])[len(forms)], each)
            if n_step:
                each = np.ascontiguousarray(each)
            forms.append((each.dtype, each.shape, each.strides, None))
        arrays.append(each)
    try:
        call, plan, recycle = prepare(
            torch.get_num_threads(), function, objective, lam, n_step, (*forms,), keys
        )
    except TypeError:
        Call(function, objective, lam, n_step, forms, keys)  # names the unhashable argument
        raise
    outputs = call.allocate(recycle)
    if call.device is None:
        plan.run(arrays + outputs)
    else:
        replayed(plan.run, arrays + outputs)
    return outputs
