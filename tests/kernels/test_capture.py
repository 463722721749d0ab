"""A captured method gives what torch gives, on the first call and on later ones with other data."""

import copy
import gc
import math
import pickle
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import rra
from rra_kernels.capture import captured, program
from rra_kernels.capture.tiling import Registers

SPECIAL = [0.0, -0.0, 1.0, -1.0, 1e-20, -3e-4, 0.3, 9.0, -88.0, 88.5, 200.0, -200.0]
SPECIAL += [math.inf, -math.inf, math.nan]


class Holder:
    def __init__(self, function, compiled=True):
        self.function, self.compiled = function, compiled

    @captured
    def run(self, *tensors):
        results = self.function(*tensors)
        return results if isinstance(results, tuple) else (results,)


def only_loops(holder):
    (recording,) = holder._recordings.values()
    return all(isinstance(step, program._Native) for step in recording.steps)


def check(function, *shapes, dtype=np.float32, native=True, tolerance=2e-5):
    random, ours, theirs = np.random.default_rng(0), Holder(function), Holder(function, False)
    for _ in range(2):
        arrays = [random.normal(size=shape).astype(dtype) for shape in shapes]
        for found, right in zip(ours.run(*arrays), theirs.run(*arrays), strict=True):
            size = np.abs(right[np.isfinite(right)].astype(float)).max(initial=0)
            np.testing.assert_allclose(found, right, 0, tolerance * size, strict=True)
    assert only_loops(ours) == native


def with_gradients(function):
    def both(*tensors):
        with torch.enable_grad():
            tensors = [x.detach().requires_grad_() for x in tensors]
            value = function(*tensors)
            return value, *torch.autograd.grad(value.sin().sum(), tensors, materialize_grads=True)

    return both


@pytest.fixture(params=[None, Registers(8, 16), Registers(4, 32)], ids=["host", "avx2", "neon"])
def registers(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(program, "_registers", lambda: request.param)


ELEMENTWISE = [torch.exp, torch.tanh, torch.log, torch.sqrt, torch.rsqrt, torch.sigmoid, torch.abs]
ELEMENTWISE += [torch.log1p, torch.expm1, torch.relu, torch.floor, torch.ceil, torch.round]
ELEMENTWISE += [torch.isnan, torch.isinf, torch.isfinite, torch.sign, torch.reciprocal, torch.cos]
ELEMENTWISE += [functional.softplus, functional.leaky_relu, lambda x: x.nan_to_num(1, 2, 3)]
ELEMENTWISE += [lambda x: x**3, lambda x: x**1.5, lambda x: 0.9**x, lambda x: x.clamp(-1, 2)]
PAIRWISE = [torch.maximum, torch.minimum, torch.logaddexp, torch.lt, torch.ge, torch.ne, torch.div]
PAIRWISE += [torch.logical_and]


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-6), (np.float64, 1e-14)])
def test_elementwise_functions_on_ordinary_and_special_values(dtype, tolerance):
    def all_of(x, special):
        pairs = special[:, None], special
        return *(each(x) for each in ELEMENTWISE), *(each(*pairs) for each in PAIRWISE)

    arrays = np.array([*SPECIAL, *np.linspace(-20, 20, 999)], dtype), np.array(SPECIAL, dtype)
    ours = Holder(all_of)
    for found, right in zip(ours.run(*arrays), Holder(all_of, False).run(*arrays), strict=True):
        np.testing.assert_allclose(found, right, tolerance, 1e-37, strict=True)
    assert only_loops(ours)


@pytest.mark.parametrize("name", ["exp", "log", "tanh"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_elementary_functions_are_within_four_ulps_at_every_magnitude(name, dtype):
    info = np.finfo(dtype)
    sizes = np.exp2(np.linspace(info.minexp - info.nmant, info.maxexp - 1, 20_000))
    ordinary = np.linspace(0, 2, 20_000), np.linspace(0, -np.log(sizes[0]) + 1, 20_000)
    sizes = np.concatenate([sizes, *ordinary])
    values = np.concatenate([sizes, -sizes]).astype(dtype)
    with np.errstate(all="ignore"):
        right = getattr(np, name)(values.astype(np.longdouble)).astype(dtype)
    (found,) = Holder(getattr(torch, name)).run(values)
    finite = np.isfinite(right)
    np.testing.assert_array_equal(found[~finite], right[~finite])
    np.testing.assert_array_max_ulp(found[finite], right[finite], 4)


@pytest.mark.parametrize(
    ("rows", "inner", "columns"),
    [(1, 1, 1), (1, 70, 33), (5, 3, 2), (64, 64, 64), (37, 300, 91), (130, 17, 1), (9, 1, 200)],
)
def test_a_layer_and_its_gradients(rows, inner, columns, registers):
    layer = with_gradients(
        lambda x, weight, bias: functional.linear(x / inner, weight, bias).tanh()
    )
    check(layer, (rows, inner), (columns, inner), (columns,))


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 1, 2), (70, 3, 5), (2, 19, 131)])
def test_reductions_along_each_axis(shape, registers):
    def reductions(x):
        kinds = torch.sum, torch.mean, torch.amax, torch.amin
        found = [kind(x, dims) for kind in kinds for dims in (0, 1, -1, (1, 2), (0, 1, 2))]
        places = [kind(x.round(), dim) for kind in (torch.argmax, torch.argmin) for dim in range(3)]
        return *found, *places, (x > 1).any(), (x > -1).all(1), (x > 0).sum(0), x.log().amax(1)

    check(reductions, shape)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: torch.cat([x, y.T.T * 2, x[:, 1:3]], 1).log_softmax(1),
        lambda x, y: torch.stack([x, y], -1).amin(-1) * torch.maximum(x, y),
        lambda x, y: torch.where(x > y, x.chunk(2, 1)[1].sum(1, True), y.abs().sqrt())[::2],
        lambda x, y: (
            functional.silu(x[3]) + functional.softplus(y, 2, 0.5).clamp(0.5, 1).unbind(1)[2][0]
        ),
        lambda x, y: functional.leaky_relu(x.T.contiguous()).sigmoid() / (1 + y.T.square()),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_views_and_their_gradients(function, dtype):
    check(with_gradients(function), (37, 40), (37, 40), dtype=dtype)


def test_indexing_reads_and_writes_rows():
    def shuffle(table, keys):
        index = (3 * keys).long().clamp(-7, 6)
        copy = table.clone()
        copy[torch.arange(3) * 2] = table[index[0, :3]]
        return table[index], table[:, 0][index], copy, index.fmod(3)

    check(shuffle, (7, 21), (4, 30))


@pytest.mark.parametrize("seed", range(25))
def test_random_programs_that_write_to_overlapping_views(seed):
    views = [lambda x: x, lambda x: x.T, lambda x: x[0], lambda x: x[:, 1], lambda x: x[:, 2]]
    views += [lambda x: x[:, 3:4], lambda x: x.sum(0), lambda x: x.amax(1, True), lambda x: x[1, 1]]
    steps = np.random.default_rng(seed).integers(0, 1000, (14, 6))

    def scramble(*given):
        tensors = [x.clone() for x in given]
        for target, left, right, *chosen in steps:
            into, one, other = (views[k % n] for k, n in zip(chosen, (5, 9, 9), strict=True))
            value = (one(tensors[left % 3]) - other(tensors[right % 3]).tanh()).expand(6, 6) / 2
            if target % 4 == 3:
                tensors[left % 3] = value @ tensors[right % 3] / 6
            else:
                into(tensors[target % 4]).add_(into(value))
        return tuple(tensors[:2])

    check(scramble, (6, 6), (6, 6), (6, 6), dtype=np.float64, tolerance=1e-12)


def test_what_has_no_rule_is_left_to_torch():
    def block(x):
        return functional.gelu(functional.layer_norm(2 * x, [9])).cumsum(0) + x.half()

    check(with_gradients(block), (5, 9), native=False)


def test_recording_has_no_effect_of_its_own():
    def history(compiled):
        torch.manual_seed(0)
        layers, count = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout()), torch.zeros(())
        holder = Holder(lambda x: layers(x * count.add_(1)), compiled)
        outputs = [holder.run(np.eye(3, dtype="f"))[0].copy() for _ in range(3)]
        return [*outputs, count, *layers.buffers()]

    for found, right in zip(history(True), history(False), strict=True):
        np.testing.assert_allclose(found, right, 1e-6)


@pytest.mark.parametrize(
    "pick", [lambda x: x * x.sum().item(), lambda x: x[x > 0], lambda x: x if x[0] > 0 else -x]
)
def test_a_method_that_looks_at_values_runs_as_it_stands(pick):
    count = torch.zeros(())
    holder = Holder(lambda x: (count.add_(1), pick(x)))
    for values in ([1.0, 2.0], [-3.0, 5.0]):
        assert holder.run(np.array(values))[1].tolist() == pick(torch.tensor(values)).tolist()
    assert count == 2


class Reversal(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.clone())
    backward = staticmethod(lambda _, slope: torch.tensor([-each for each in slope.tolist()]))


def swallowing(x):
    try:
        return x * x.sum().item()
    except Exception:
        return x


UNUSUAL = {
    "tensor": lambda x: torch.tensor([1.0, 2, 3, 4]).add_(x),
    "arange": lambda x: torch.arange(4.0).add_(x),
    "linspace": lambda x: torch.linspace(0, 1, 4).add_(x),
    "from_numpy": lambda x: torch.from_numpy(np.ones(4, "f")).add_(x),
    "as_tensor": lambda x: torch.as_tensor(np.ones(4, "f"))[1:].add_(x[1:]),
    "a list of tensors": lambda x: torch.tensor([x.mean(), x[0]]) + torch.Tensor([x[1]]),
    "tolist": lambda x: torch.tensor(x.tolist()),
    "numpy": lambda x: x * float(x.numpy().sum()),
    "asarray": lambda x: x * float(np.asarray(x)[0]),
    "text": lambda x: x * len(f"{x}"),
    "conjugate": lambda x: torch.fft.rfft(x).conj().imag * 2,
    "argmin of bytes": lambda x: (x.abs() * 2).to(torch.uint8).argmin(),
    "argmin of the least": lambda x: torch.where(x > 0, -(2**63), x.long()).argmin(),
    "large integers": lambda x: (x.long() + (2**60 + 1)).abs().floor() ** 1,
    "python backward": lambda x: with_gradients(lambda y: Reversal.apply(y).square())(x)[1],
    "caught refusal": swallowing,
    "sparse": lambda x: torch.diag(x).to_sparse().to_dense(),
    "own generator": lambda x: x + torch.rand(4, generator=torch.Generator().manual_seed(0)),
    "channels last": lambda x: (
        torch.cat([x.expand(2, 3, 2, 4).contiguous(memory_format=torch.channels_last)] * 2)
        .permute(0, 2, 3, 1)
        .view(-1)
    ),
}


@pytest.mark.parametrize("function", UNUSUAL.values(), ids=UNUSUAL)
def test_unusual_code_gives_what_torch_gives(function):
    ours, theirs = Holder(function), Holder(function, False)
    for values in np.random.default_rng(0).normal(size=(6, 4)).astype("f"):
        np.testing.assert_allclose(ours.run(values)[0], theirs.run(values)[0], 1e-5, strict=True)
        if ours.run(values)[0].dtype.kind == "i":
            assert ours.run(values)[0].tolist() == theirs.run(values)[0].tolist()


def test_a_remainder_by_zero_is_an_error_and_no_crash():
    holder = Holder(lambda x, y: x.fmod(y))
    holder.run(np.array([5]), np.array([3]))
    with pytest.raises(RuntimeError, match="ZeroDivision"):
        holder.run(np.array([5]), np.array([0]))


def test_a_batched_function_is_replayed():
    check(lambda x: 1 + rra.returns("dmax(0.9)", 2 * x, terminated=x > 1), (9, 4), native=False)


def test_threads_change_no_bit():
    arrays = [np.random.default_rng(0).normal(size=x).astype("f") for x in [(301, 203), (150, 203)]]
    holder, results = Holder(with_gradients(functional.linear)), []
    try:
        for threads in (1, 2, 3):
            torch.set_num_threads(threads)
            results.append([x.tobytes() for x in holder.run(*arrays)])
    finally:
        torch.set_num_threads(1)
    assert results[0] == results[1] == results[2]


def test_a_tensor_that_moves_is_followed():
    weight = torch.ones(100)
    holder = Holder(lambda x: weight * x)
    holder.run(2.0)
    weight.share_memory_().fill_(3)
    assert holder.run(2.0)[0].tolist() == [6] * 100


def test_the_callers_modes_do_not_matter():
    holder = Holder(with_gradients(torch.mm))
    with torch.inference_mode(), torch.autocast("cpu"):
        value, *_ = holder.run(np.full((1, 1), 1.001, "f"), np.ones((1, 1), "f"))
    assert value == np.float32(1.001)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_its_own_state(duplicate):
    tracker = rra.Tracker("max()")
    tracker.step([3.0], [False], [False])
    other = duplicate(tracker)
    assert other.step([5.0], [False], [False])[0] == 2
    assert tracker.step([4.0], [False], [False])[0] == 1


def test_an_object_is_freed_without_the_cycle_collector():
    holder = Holder(torch.neg)
    holder.run(1.0)
    alive = weakref.ref(holder)
    gc.disable()
    try:
        del holder
        assert alive() is None
    finally:
        gc.enable()
