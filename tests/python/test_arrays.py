"""The kinds of array that go in and come out."""

import array
import ctypes
import mmap

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import membound as mb

from .support import PLAIN, T, assert_same, plain_values, run_python


class OnlyDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class OldDLPack(OnlyDLPack):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


def as_tensor(values, format):
    return torch.from_numpy(values.view(np.uint8)).view(PLAIN[format][1])


@pytest.mark.parametrize("format", PLAIN)
@pytest.mark.parametrize("kind", ["numpy", "torch", "dlpack"])
def test_every_type_is_used_in_place(format, kind):
    values = plain_values(np.random.default_rng(0), format, (5, 8))
    tensor = as_tensor(values, format)
    table = mb.Table({"numpy": values, "torch": tensor, "dlpack": OnlyDLPack(tensor)}[kind])
    assert (table.format, table.shape) == (format, (5, 8))
    values[0] = values[4]
    assert_same(table.read(), values.astype(np.float64))


@pytest.mark.parametrize("format", PLAIN)
def test_results_of_every_type(format):
    table, (numpy_type, torch_type) = mb.Table(np.float32([[1, 2], [4, 8]])), PLAIN[format]
    for dtype in (format, numpy_type, np.dtype(numpy_type)):
        found = table.gather([1], dtype)
        assert found.dtype == numpy_type
        assert_same(found.astype(np.float32), [[4, 8]])
    for found in (table.gather(torch.tensor([1]), format), table.read(1, dtype=torch_type)):
        assert found.dtype == torch_type
        assert_same(found.float(), [[4, 8]])


@pytest.mark.parametrize("wrap", [np.asarray, memoryview, OnlyDLPack, OldDLPack])
@given(steps=st.tuples(*[st.sampled_from([1, 2, -1, -3])] * 3), axes=st.permutations(range(3)))
def test_any_strides(wrap, steps, axes):
    whole = np.arange(6 * 5 * 7, dtype=np.float32).reshape(6, 5, 7)
    values = whole[tuple(slice(None, None, step) for step in steps)].transpose(axes)
    table = mb.Table(wrap(values))
    whole += 1
    assert_same(table.gather(range(len(values))), values)


def unaligned(values):
    moved = np.zeros(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    moved[...] = values
    return moved


def read_only(values):
    return np.frombuffer(values.tobytes(), values.dtype).reshape(values.shape)


def big_endian(values):
    return values.astype(values.dtype.newbyteorder(">"))


DISGUISES = {
    "list": lambda values: values.tolist(),
    "tuple": lambda values: tuple(values),
    "strided": lambda values: np.repeat(values, 2, -1)[..., ::2],
    "column-major": np.asfortranarray,
    "unaligned": unaligned,
    "read-only": read_only,
    "big-endian": big_endian,
    "big-endian buffer": lambda values: memoryview(big_endian(values)),
    "ctypes": np.ctypeslib.as_ctypes,
    "narrow": lambda values: values.astype(np.float16 if values.dtype.kind == "f" else np.uint8),
    "wide": lambda values: values.astype(np.float64 if values.dtype.kind == "f" else np.uint64),
    "tensor": torch.from_numpy,
    "strided tensor": lambda values: torch.from_numpy(np.repeat(values, 2, -1))[..., ::2],
    "negated tensor": lambda values: torch.from_numpy(-values)._neg_view(),
    "dlpack": OnlyDLPack,
    "old dlpack": OldDLPack,
}


@pytest.mark.parametrize("disguise", DISGUISES.values(), ids=DISGUISES)
def test_every_argument_may_be_any_array(disguise):
    table = mb.Table(T)
    ids, x = np.array([[0, 3], [2, 2]]), np.float32([[0.5, -1], [2, 0.25]])
    assert_same(mb.Table(disguise(T)).read(), T)
    assert_same(mb.Table(T, scale=disguise(np.float32([1, 2, 3, 4]))).gather(3), T[3] * 4)
    assert_same(table.gather(disguise(ids)), T[ids])
    assert_same(table.bag(disguise(ids), weights=disguise(x)), (T[ids] * x[..., None]).sum(1))
    assert_same(table.bag([0, 1, 2], disguise(np.array([0, 2]))), [[4, 6], [5, 6]])
    assert_same(table.gemv(disguise(x)), x @ T.T)
    found = table.gated_mean(disguise(ids), disguise(x), disguise(x))
    assert_same(found, table.gated_mean(ids, x, x))


def test_plain_numbers_as_ids():
    table = mb.Table(T)
    for one in (2, np.int16(2), np.array(2), torch.tensor(2)):
        assert_same(table.gather(one), T[2])
    assert_same(table.gather([np.int64(1), 2]), T[1:3])
    assert_same(table.gather([np.array([1, 2]), range(2)]), [T[1:3], T[:2]])
    assert table.gather([]).shape == table.gather(np.array([])).shape == (0, 2)
    assert table.gather(torch.tensor([], dtype=torch.int64)).shape == (0, 2)
    assert_same(table.bag([[], []]), np.zeros((2, 2)))
    assert_same(table.bag([], [0]), [[0, 0]])
    assert table.bag([], []).shape == (0, 2)


def test_buffers():
    assert_same(mb.Table(T.tobytes(), "f32", width=2).read(), T)
    assert_same(mb.Table(array.array("h", [1, -2])).read(), [1, -2])
    assert_same(mb.Table((ctypes.c_double * 2)(1, 2)).read(), [1, 2])
    with mmap.mmap(-1, T.nbytes) as mapped:
        mapped[:] = T.tobytes()
        assert_same(mb.Table(mapped, "f32", 2).gather([3]), T[3:])


def test_a_broadcast_table():
    table = mb.Table(np.broadcast_to(T[0], (2**40, 2)))
    assert_same(table.gather([2**40 - 1]), T[:1])


def test_a_table_with_no_axes():
    table = mb.Table(np.float32(42))
    assert_same(table.read().reshape(()), 42)
    assert table.read().shape == table.shape
    assert_same(table.gather([0, 0]), [42, 42])


def test_results_follow_the_ids_or_vectors():
    over_array, over_tensor = mb.Table(T), mb.Table(torch.from_numpy(T))
    ids, x = torch.tensor([[0, 1]]), torch.ones(1, 2)
    tensors = [
        over_array.gather(ids),
        over_array.bag(ids),
        over_array.gemv(x),
        over_array.gated_mean([[0]], x, x),
    ]
    for found in tensors:
        assert type(found) is torch.Tensor and found.is_contiguous()
    for found in (over_tensor.gather([0]), over_tensor.gemv([1.0, 2.0]), over_tensor.read()):
        assert type(found) is np.ndarray and found.flags.writeable and found.flags.owndata


def test_a_large_tensor_result():
    ids = torch.arange(600_000) % 4
    assert torch.equal(mb.Table(T).gather(ids), torch.from_numpy(T)[ids])


OPERATIONS = {
    "gather": lambda table, **out: table.gather([3, 0], **out),
    "read": lambda table, **out: table.read(1, 3, **out),
    "bag": lambda table, **out: table.bag([[0, 1], [2, 3]], **out),
    "gated_mean": lambda table, **out: table.gated_mean([[0], [1]], T[:2], T[0], **out),
    "gemv": lambda table, **out: table.gemv(T.T, transpose=True, **out),
}


@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy, memoryview, OnlyDLPack])
def test_out(operation, wrap):
    memory = np.full((4, 2), np.nan, np.float32)
    out = wrap(memory[1:3])
    assert operation(mb.Table(T), out=out) is out
    assert_same(memory[1:3], operation(mb.Table(T)))
    assert np.isnan(memory[[0, 3]]).all()


@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        (np.zeros((2, 3), np.float32), ValueError, r"shape \(2, 2\), not \(2, 3\)"),
        (np.zeros(4, np.float32), ValueError, "shape"),
        (np.zeros((2, 4), np.float32)[:, ::2], ValueError, "contiguous"),
        (unaligned(T[:2]), ValueError, "aligned"),
        (big_endian(T[:2]), ValueError, "little-endian"),
        (read_only(T[:2]), ValueError, "read-only"),
        (OnlyDLPack(read_only(T[:2])), ValueError, "read-only"),
        (memoryview(read_only(T[:2])), ValueError, "read-only"),
        (T[:2], ValueError, "overlap.* table"),
        (torch.zeros(2, 2)._neg_view(), ValueError, "negative bit"),
        (torch.zeros(2, 2, requires_grad=True), RuntimeError, "gradient"),
        ([[0.0, 0.0], [0.0, 0.0]], TypeError, "must be an array"),
    ],
)
def test_wrong_out(operation, out, error, message):
    with pytest.raises(error, match=message):
        operation(mb.Table(T), out=out)


def test_the_type_of_out():
    table, half = mb.Table(T), np.zeros(2, np.float16)
    assert_same(table.gather(1, out=half), T[1])
    with pytest.raises(ValueError, match="float32, not float16"):
        table.gather(1, "f32", half)
    with pytest.raises(ValueError, match="float32, not float16"):
        table.bag([1], out=half)


def test_out_must_not_overlap_an_input():
    table, memory = mb.Table(T), np.zeros(6, np.float32)
    with pytest.raises(ValueError, match=r"overlap.* x"):
        table.gemv(memory[3:5], out=memory[:4])
    with pytest.raises(ValueError, match=r"overlap.* ids"):
        table.gather(memory[:1].view(np.int32), out=memory[:2].reshape(1, 2))
    with pytest.raises(ValueError, match=r"overlap.* weights"):
        table.bag([0, 1], weights=memory[:2], out=memory[:2])
    with pytest.raises(ValueError, match=r"overlap.* hidden"):
        table.gated_mean([0], memory[:2], T[0], out=memory[1:3])
    with pytest.raises(ValueError, match=r"overlap.* gate"):
        table.gated_mean([0], T[0], memory[:2], out=memory[:2])
    with pytest.raises(ValueError, match=r"overlap.* table"):
        mb.Table(T, scale=memory[3::-1]).gather(0, out=memory[:2])
    table.gemv(memory[4:], out=memory[:4])


def test_gradients_are_refused_and_not_dropped():
    weight = torch.nn.Parameter(torch.from_numpy(T.copy()))
    table, x = mb.Table(weight), torch.ones(2, requires_grad=True)
    with pytest.raises(RuntimeError, match="x requires a gradient"):
        table.gemv(x)
    with torch.no_grad():
        assert_same(table.gemv(x), T.sum(1))


def test_autograd_sees_that_out_was_overwritten():
    saved = torch.ones(2)
    loss = (torch.ones(2, requires_grad=True) * saved).sum()
    mb.Table(T).gather(1, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_subclass_answers_for_itself():
    class Needy(torch.Tensor):
        requires_grad = True

    table = mb.Table(T)
    assert_same(table.gemv(torch.ones(2)), T.sum(1))
    with pytest.raises(RuntimeError, match="x requires a gradient"):
        table.gemv(torch.ones(2).as_subclass(Needy))


def test_inference_tensors():
    with torch.inference_mode():
        table, out = mb.Table(torch.tensor(T)), torch.zeros(1, 2)
        table.gather(torch.tensor([1]), out=out)
    assert_same(out, T[1:2])
    assert_same(table.read(), T)


def test_a_pytorch_without_the_exchange_api():
    run_python("""
        import pytest, torch
        import membound as mb
        if hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
            del torch.Tensor.__dlpack_c_exchange_api__
        weight = torch.nn.Parameter(torch.randn(4, 6).bfloat16())
        out = torch.zeros(2, 6)
        mb.Table(weight).gather(torch.tensor([3, 1]), out=out)
        assert torch.equal(out, weight[[3, 1]].float())
        assert torch.equal(mb.Table(weight).gather(torch.tensor(2), "bf16"), weight[2])
        small = weight.detach().to(torch.float8_e4m3fn).T
        assert torch.equal(mb.Table(small).read(dtype=small.dtype).float(), small.float())
        with pytest.raises(TypeError, match="meta"):
            mb.Table(weight.to("meta"))
    """)


def test_optional_packages_stay_optional():
    run_python("""
        import sys
        sys.modules["ml_dtypes"] = None
        import membound as mb
        table = mb.Table([[1.0, 2.0]])
        assert table.gather([0], "f16").tolist() == [[1, 2]]
        assert "torch" not in sys.modules
        try:
            table.gather([0], "bf16")
        except ImportError as error:
            sys.exit("pip install ml_dtypes" not in str(error))
        sys.exit("no error")
    """)
