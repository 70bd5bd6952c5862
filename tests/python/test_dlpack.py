"""The duties of a DLPack consumer, against a producer that is written out from dlpack.h."""

import ctypes
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p

import numpy as np
import pytest
import torch

import membound as mb

from .support import T, assert_same

READ_ONLY, COPIED = 1, 2
Deleter = ctypes.CFUNCTYPE(None, c_void_p)
new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)


class Tensor(ctypes.Structure):
    _fields_ = (
        *(("data", c_void_p), ("device", c_int32 * 2), ("ndim", c_int32)),
        *(("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16)),
        *(("shape", POINTER(c_int64)), ("strides", POINTER(c_int64)), ("byte_offset", c_uint64)),
    )


class Unversioned(ctypes.Structure):
    _fields_ = (("tensor", Tensor), ("context", c_void_p), ("deleter", Deleter))


class Versioned(ctypes.Structure):
    _fields_ = (
        *(("major", c_uint32), ("minor", c_uint32), ("context", c_void_p)),
        *(("deleter", Deleter), ("flags", c_uint64), ("tensor", Tensor)),
    )


class Producer:
    """The last three rows of T, by an offset and with no strides. It has only one capsule."""

    def __init__(self, major=1, flags=0, deletes=True, **changes):
        self.values, self.deleted = T.copy(), []
        shape = (c_int64 * 2)(3, 2)
        tensor = Tensor(self.values.ctypes.data, (1, 0), 2, 2, 32, 1, shape, None, 8)
        for name, value in changes.items():
            setattr(tensor, name, value)
        deleter = Deleter(self.deleted.append) if deletes else Deleter()
        if major:
            self.managed = Versioned(major, 0, None, deleter, flags, tensor)
        else:
            self.managed = Unversioned(tensor, None, deleter)
        self.name = b"dltensor_versioned" if major else b"dltensor"
        self.capsule = new_capsule(ctypes.addressof(self.managed), self.name, None)

    def __dlpack__(self, **options):
        return self.capsule


@pytest.mark.parametrize("major", [0, 1])
def test_the_capsule_is_taken_over_and_deleted_once(major):
    producer = Producer(major)
    table = mb.Table(producer)
    assert name_of(producer.capsule) == b"used_" + producer.name
    with pytest.raises(TypeError, match="has been used"):
        mb.Table(producer)
    assert_same(table.read(), T[1:])
    assert producer.deleted == []
    del table
    assert producer.deleted == [ctypes.addressof(producer.managed)]


@pytest.mark.parametrize("major", [0, 1])
def test_there_may_be_no_deleter(major):
    producer = Producer(major, deletes=False)
    assert_same(mb.Table(producer).read(), T[1:])


def test_no_axes_need_no_shape():
    producer = Producer(ndim=0, shape=None)
    assert_same(mb.Table(producer).read(), np.float32(3))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"major": 2}, TypeError, "uses DLPack 2"),
        ({"lanes": 4}, TypeError, "4 x 32 bits"),
        ({"code": 6, "bits": 8}, TypeError, "DLPack code 6"),
        ({"device": (4, 0)}, TypeError, "DLPack type 4"),
        ({"data": None}, TypeError, "no memory"),
        ({"ndim": 17}, ValueError, "the limit is 16"),
        ({"shape": (c_int64 * 2)(-1, 2)}, ValueError, "impossible shape"),
        ({"flags": READ_ONLY}, ValueError, "read-only"),
        ({"flags": COPIED}, ValueError, "read-only"),
    ],
)
def test_a_refused_tensor_is_deleted_too(changes, error, message):
    producer = Producer(**changes)
    with pytest.raises(error, match=message):
        mb.Table(T).gather([0, 0, 0], out=producer)
    assert len(producer.deleted) == 1
    assert_same(producer.values, T)


@pytest.mark.skipif(
    not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"), reason="PyTorch makes the results"
)
def test_results_are_aligned_as_dlpack_promises():
    table = mb.Table(T)
    results = [table.gather(torch.arange(count) % 4) for count in range(20)]
    assert {result.data_ptr() % 256 for result in results} == {0}
    assert results[0].data_ptr() == 0
