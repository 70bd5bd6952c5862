"""Wrong types, shapes, ids and options."""

import contextlib
import ctypes
import pathlib

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import membound as mb

from .support import T

t = mb.Table(T)
ones = np.ones((1, 2), np.float32)
namespace = {**globals(), "Path": pathlib.Path, "ml_dtypes": ml_dtypes}

REFUSALS = {
    IndexError: {
        "t.gather([0, 4])": "4",
        "t.gather(-1)": "-1",
        "t.gather([0, 2**63])": f"{2**63} at position 1",
        "t.gather([[0], [-2**70]])": "at position 1",
        "t.gather(np.uint64([0, 2**64 - 1]))": f"{2**64 - 1} at position 1",
        "t.gather(np.uint32([2**32 - 1]))": str(2**32 - 1),
        "t.gather(np.int8([-1]))": "-1",
        "t.bag(torch.tensor([[9]]))": "9",
        "t.gated_mean([[7]], ones, ones)": "7",
        "t.read(2, 5)": "rows 2 up to 5 of 4",
        "t.read(-1)": "-1",
        "t.read(3, 2)": "3 up to 2",
        "mb.Table(np.zeros((0, 2))).gather(0)": "0",
    },
    TypeError: {
        "t.gather([1.0])": "ids must be integers, not float",
        "t.gather(1.0)": "ids must be integers, not float64",
        "t.gather(np.float32([1]))": "not float32",
        "t.gather(torch.ones(1))": "not float32",
        "t.gather(True)": "not bool",
        "t.gather([1, True])": "not bool",
        "t.gather([[1], [True]])": "not bool",
        "t.gather([1, np.True_])": "bool",
        "t.gather([1, torch.tensor(True)])": "bool",
        "t.gather(np.array([True]))": "bool",
        "t.gather(torch.tensor([True]))": "bool",
        "t.gather(ml_dtypes.bfloat16(1))": "bfloat16",
        "t.gather('1')": "ids must be an array, not str",
        "t.gather(None)": "NoneType",
        "t.gather({1})": "set",
        "t.gather()": "missing its argument 'ids'",
        "t.gather([0], ids=[0])": "multiple values",
        "t.gather([0], typo=1)": "unexpected keyword argument 'typo'",
        "t.gather([0], None, None, None)": "at most 3",
        "t.gather([0], dtype=complex)": "complex128",
        "t.gather([0], dtype=torch.bool)": "torch.bool",
        "t.bag([0], [0.0])": "offsets must be integers",
        "t.bag([0], mode=0)": "mode must be a str",
        "t.bag([0], padding_id=0.5)": "padding_id must be an integer",
        "t.bag([0], weights=['a'])": "weights has values of type",
        "t.gated_mean([[0]], ones, ones, bias='a')": "bias must be a number",
        "t.gemv(ones, 'i8')": "exact must be a bool",
        "t.gemv(np.ones(2, complex))": "complex128",
        "t.gemv(torch.ones(2, dtype=torch.cfloat).conj())": "complex64",
        "t.gemv(torch.ones(2, device='meta'))": "on the CPU or a GPU; this one has device meta",
        "t.gemv(torch.ones(2).to_sparse())": "sparse_coo",
        "t.gemv(torch._efficientzerotensor(2))": "no memory behind it",
        "mb.Table(np.zeros(2, 'f4,f4'))": "values of type",
        "mb.Table(np.zeros(2, np.longdouble))": "values of type",
        "mb.Table(np.zeros(2, ml_dtypes.float8_e4m3fnuz))": "float8_e4m3fnuz",
        "mb.Table(np.zeros(2, ml_dtypes.int4))": "int4",
        "mb.Table(torch.zeros(2, dtype=torch.float8_e5m2fnuz))": "float8_e5m2fnuz",
        "mb.Table(memoryview(np.zeros(2, bool)))": r"'\?'",
        "mb.Table('model.gguf')": "membound.open",
        "mb.Table(Path('model.gguf'))": "membound.open",
        "mb.Table(T, width=2.0)": "width must be an integer",
        "mb.Table(T, scale_block=2)": "pair",
        "mb.open(3)": "PathLike",
        "mb.open('a.npy', 3)": "tensor must be a str",
        "mb.set_threads(1.5)": "integer",
    },
    ValueError: {
        "t.gather([[0, 1], [2]])": "differ in length",
        "t.gather([0, [1]])": "differ in length",
        "t.gather(np.zeros((1,) * 17, int))": "17 axes",
        "t.gather([0], dtype='q4_0')": "q4_0",
        "t.gather([0], dtype='f33')": "f33",
        "t.gather([0], dtype='f32\\0')": "no format",
        "t.gather([0], dtype=np.dtype('>f4'))": "little-endian",
        "t.gather([3], dtype='u8')": "-7",
        "t.bag(0)": "at least one axis",
        "t.bag([[0]], [0])": "ids must have one axis",
        "t.bag([0], [[0]])": "offsets must have one axis",
        "t.bag([0, 1], [1])": "offset",
        "t.bag([0, 1], [0, 3])": "offset",
        "t.bag([0, 1], [0, 2, 1])": "offset",
        "t.bag([0, 1], [0, 2**64])": "offsets",
        "t.bag([0], mode='min')": "'sum', 'mean' or 'max', not 'min'",
        "t.bag([0], mode='max', weights=[1])": "max",
        "t.bag([0, 1], weights=[1])": r"weights must have shape \(2,\), not \(1,\)",
        "t.bag([0], weights=[1e300])": "weights",
        "t.bag([0], padding_id=2**64)": "64 bits",
        "t.gated_mean([[0], [1]], ones, ones)": r"hidden must have shape \(2, 2\)",
        "t.gated_mean([[0]], ones, [1, 1, 1])": "gate must have shape",
        "t.gated_mean([[0]], ones, ones, bias=1e300)": "bias",
        "t.gemv([1.0, 2.0, 3.0])": "3",
        "t.gemv(1.0)": "at least one axis",
        "t.gemv(ones, transpose=True)": "4",
        "t.convert('i8').gemv([1, 300])": "300",
        "t.convert('i8').gemv([1, 8], x_format='i4')": "8",
        "t.convert('q8_0')": "32",
        "t.convert('i8', scaling='column')": "scaling must be",
        "t.convert('i8', scaling='row', block=2)": "block goes with",
        "mb.Table(T * 1e5).convert('f16')": "f16",
        "t.pack('tape')": "'gemv', 'lookup' or 'disk'",
        "mb.Table(bytes(17), 'q4_0', 32)": "17",
        "mb.Table(T, scale=np.ones((4, 3), 'f4'))": "scale",
        "mb.Table(T, scale_block=(1, 2, 3))": "pair",
        "mb.open('a\\0.npy')": "null",
        "mb.set_threads(-1)": "-1",
        "mb.set_threads(2**32 + 1)": str(2**32 + 1),
        "mb.set_isa('z80')": "z80",
        "np.array(t, copy=False)": "cop",
        "mb._core._restore_table(t.stored_rows(), 'f32', (9, 2), None, None, 0)": "shape",
    },
    MemoryError: {
        "t.gather(np.broadcast_to(np.int8(0), 2**60))": "ids",
        "mb.Table(np.broadcast_to(ones, (2**55, 2))).read()": "allocate",
        "mb.Table(np.broadcast_to(ones, (2**55, 2))).read(dtype=torch.float32)": "shape",
        "mb.Table(np.broadcast_to(ones, (2**55, 2))).pack()": "memory",
    },
}


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        pytest.param(call, error, message, id=call)
        for error, calls in REFUSALS.items()
        for call, message in calls.items()
    ],
)
def test_refusal(call, error, message):
    with pytest.raises(error, match=message):
        eval(call, namespace)


def test_an_array_on_another_device():
    class OnDevice:
        """A NumPy array's capsule, relabelled as CUDA memory."""

        def __dlpack__(self, **options):
            capsule = T.__dlpack__()
            prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
            address = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
            ctypes.c_int32.from_address(address + 8).value = 2
            return capsule

    with pytest.raises(TypeError, match="must be on the CPU"):
        mb.Table(OnDevice())


anything = st.sampled_from(
    [
        *(None, True, -1, 0, 1, 2, 2**31, 2**63, 0.5, float("nan"), "", "sum", "f16", "i4", b"\1"),
        *([], [[]], [0], [0, 1], [[0, 1]], [1.0, 2.0], [[1.0, 2.0]], [None], (1, 1), {}, t),
        *(np.zeros(shape, dtype) for shape in [(), 0, 2, (0, 2), (2, 0), (1, 2)] for dtype in "fl"),
        *(torch.zeros(2), torch.zeros(1, 2, dtype=torch.int32), torch.zeros(0), torch.float16),
    ]
)


@settings(max_examples=1500)
@given(
    function=st.sampled_from([t.gather, t.bag, t.gated_mean, t.gemv, t.read, t.convert, mb.Table]),
    arguments=st.lists(anything, min_size=1, max_size=7),
)
def test_any_arguments_give_a_result_or_a_named_error(function, arguments):
    before = T.copy()
    with contextlib.suppress(TypeError, ValueError, IndexError):
        function(*arguments)
    assert np.array_equal(T, before)
