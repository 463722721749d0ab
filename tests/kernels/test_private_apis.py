"""Each undocumented part of torch, Numba, Triton or CPython that rra uses: a failure names it."""

import inspect
import re
import sys
from pathlib import Path

import llvmlite.binding as llvm
import numba
import numpy as np
import pytest
import torch

import rra_kernels
from rra_kernels.capture import dispatch
from rra_kernels.cpu import addresses, threads
from tests.processes import python

aten = torch.ops.aten
HOMES = {
    r"(import|from) numba": "cpu/compiler.py",
    r"torch\.utils\._|\._schema|\.overloadpacket|torch\.Tag": "capture/dispatch.py",
    r"torch\._C\b": "cpu/threads.py",
    r"triton\.runtime|packed_metadata": "gpu/launcher.py",
    r"from_address|__basicsize__": "cpu/addresses.py",
}


@pytest.mark.parametrize(("pattern", "home"), HOMES.items())
def test_each_is_used_in_one_file(pattern, home):
    root = Path(rra_kernels.__file__).parent
    users = [x for x in root.rglob("*.py") if re.search(pattern, x.read_text())]
    assert users == [root / home]


def test_torch_dispatch_mode_sees_the_backward_pass_without_importing_dynamo():
    code = """
import sys, torch
from rra_kernels.capture.dispatch import Mode, name_of

class Printing(Mode):
    def __torch_dispatch__(self, func, _, args=(), kwargs=None):
        print(name_of(func))
        return func(*args, **(kwargs or {}))

x = torch.ones((), requires_grad=True)
with Printing():
    torch.autograd.grad(x.tanh(), x)
print("torch._dynamo" in sys.modules)
"""
    *names, imported = python(code)
    assert {"tanh", "tanh_backward"} <= set(names)
    assert imported == "False"


def test_torch_pytree_finds_and_maps_nested_tensors():
    x = torch.ones(2)
    assert dispatch.tensors_in((1, [{"a": x}], None)) == [x]
    assert dispatch.map_tensors(len, (1, [{"a": x}])) == (1, [{"a": 2}])


def test_torch_schema_says_what_is_in_place():
    assert dispatch.is_in_place(aten.add_.Tensor)
    assert not dispatch.is_in_place(aten.add.Tensor)


def test_torch_tags_say_what_is_a_view_or_depends_on_data():
    assert all(map(dispatch.is_view, (aten.t.default, aten.t_.default, aten._unsafe_view.default)))
    assert not dispatch.is_view(aten.clone.default)
    assert dispatch.is_view_in_place(aten.t_.default)
    assert dispatch.depends_on_data(aten.nonzero.default, ())
    assert dispatch.depends_on_data(aten._local_scalar_dense.default, ())
    assert not dispatch.depends_on_data(aten.neg.default, ())


def test_torch_decomposes_only_its_composite_operations():
    x = torch.tensor(3.0)
    assert dispatch.decompose(aten.square.default, (x,), {}) == 9
    assert dispatch.decompose(aten.neg.default, (x,), {}) is NotImplemented


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a call uses one thread")
def test_torch_exports_gnu_openmp():
    assert all(threads.openmp_functions())


def test_numba_calling_convention_is_result_and_error_and_then_the_arguments():
    function = numba.cfunc("void(int32)")(lambda x: None)
    module = llvm.parse_assembly(function.inspect_llvm())
    body = module.get_function(function.native_name.removeprefix("cfunc."))
    assert [str(x.type) for x in body.arguments] == ["ptr", "ptr", "i32"]


def test_numba_star_arg_tuple_keeps_literals():
    kinds = numba.types.int64, numba.types.literal("float32")
    assert tuple(numba.types.StarArgTuple.from_types(kinds)) == kinds


def test_triton_launches_a_compiled_kernel_as_we_do():
    triton = pytest.importorskip("triton")
    source = "".join(inspect.getsource(triton.runtime.JITFunction.run).split())
    assert (
        "kernel.run(grid_0,grid_1,grid_2,stream,kernel.function,kernel.packed_metadata,"
        "launch_metadata,knobs.runtime.launch_enter_hook,knobs.runtime.launch_exit_hook,*"
    ) in source


def test_an_arrays_data_pointer_follows_its_object_header():
    view = np.zeros((3, 4))[1:, ::-2]
    assert addresses._IS_READABLE
    assert addresses.address(view) == view.ctypes.data
