"""Who keeps what alive, and copies of tables."""

import copy
import gc
import mmap
import pickle
import sys
import tracemalloc
import weakref

import numpy as np
import pytest
import torch

import membound as mb

from .support import T, assert_same, sample
from .test_arrays import OldDLPack, OnlyDLPack


@pytest.mark.parametrize("wrap", [np.asarray, memoryview, torch.from_numpy, OnlyDLPack, OldDLPack])
def test_a_table_keeps_its_arrays_for_as_long_as_it_lives(wrap):
    rows, scale = T.copy(), np.full(4, 2, np.float32)
    watched = [weakref.ref(rows), weakref.ref(scale)]
    table = mb.Table(wrap(rows), scale=wrap(scale))
    del rows, scale
    gc.collect()
    assert all(reference() is not None for reference in watched)
    assert_same(table.read(), 2 * T)
    del table
    assert all(reference() is None for reference in watched)


@pytest.mark.parametrize("derive", [mb.Table.pack, lambda t: t.convert("i8"), copy.deepcopy])
def test_a_copy_needs_nothing_of_its_source(derive):
    rows, scale = T.astype(np.int8), np.full(4, 2, np.float32)
    watched = weakref.ref(rows)
    table = derive(mb.Table(rows, scale=scale))
    rows[:] = scale[:] = 0
    del rows, scale
    assert watched() is None
    assert_same(table.read(), 2 * T)


@pytest.mark.parametrize("wrap", [lambda holder: holder, memoryview])
@pytest.mark.parametrize("base", [np.ndarray, bytearray])
def test_cycles_are_collected(base, wrap):
    holder = type("Holder", (base,), {})(8)
    holder.table = mb.Table(wrap(holder))
    watched = weakref.ref(holder.table)
    del holder
    gc.collect()
    assert watched() is None


def test_buffers_cannot_be_taken_away():
    growing, mapped, values = bytearray(8), mmap.mmap(-1, 8), T.copy()
    tables = [mb.Table(growing), mb.Table(mapped), mb.Table(values)]
    with pytest.raises(BufferError):
        growing.extend(bytes(1000))
    with pytest.raises(BufferError):
        mapped.close()
    with pytest.raises(ValueError):
        values.resize(1000)
    tables.clear()
    growing.extend(bytes(1000))
    mapped.close()


def test_a_parameter_that_is_given_other_memory():
    layer = torch.nn.Embedding(1000, 100)
    table, expected = mb.Table(layer.weight), layer.weight.detach().clone()
    layer.half()
    torch.zeros(1000, 100)
    assert_same(table.read(), expected)


@pytest.mark.parametrize(
    "move",
    [
        lambda tensor: tensor.resize_(10**6),
        lambda tensor: tensor.share_memory_(),
        lambda tensor: tensor.untyped_storage().resize_(0),
    ],
)
def test_a_tensor_whose_memory_moves(move):
    tensor = torch.ones(4, 2)
    table = mb.Table(tensor)
    move(tensor)
    for use in (lambda: table.gather(0), table.pack, lambda: pickle.dumps(table)):
        with pytest.raises(BufferError, match="moved"):
            use()


def test_calls_leak_nothing():
    table, ids, x = mb.Table(T), np.uint8([[0, 1]]), torch.ones(1, 2, dtype=torch.float64)
    out = np.zeros((1, 2), np.float32)

    def exercise():
        table.gather([[0], [1]], dtype=np.float16)
        table.bag(memoryview(ids), weights=x, mode="mean", out=out)
        table.gated_mean(OnlyDLPack(ids), x, x)
        pickle.loads(pickle.dumps(mb.Table(x, scale=out[0, :1]))).gemv(x)
        for wrong in ([9], [0.5], x, [[0], []]):
            try:
                table.gather(wrong, out=out)
            except (IndexError, TypeError, ValueError):
                continue
            pytest.fail("no error")

    def usage(calls):
        for _ in range(calls):
            exercise()
        gc.collect()
        sys._clear_type_cache()  # it keeps the last few thousand attribute names
        counts = [sys.getrefcount(item) for item in (table, ids, x, out, out.dtype, mb.Table)]
        return counts, tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        (counts, before), (counts_after, after) = usage(300), usage(1000)
    finally:
        tracemalloc.stop()
    assert counts_after == counts
    assert after - before < 8000


def restored(table):
    return pickle.loads(pickle.dumps(table))


@pytest.mark.parametrize("format", mb.formats())
@pytest.mark.parametrize("pack", [False, True])
def test_pickle_keeps_the_format_and_the_values(format, pack):
    table = sample(format, 11, 256).table
    table = table.pack() if pack else table
    assert repr(restored(table)) == repr(table)
    assert_same(restored(table).read(), table.read())


@pytest.mark.parametrize(
    "table",
    [
        mb.Table(np.arange(24, dtype=">f4").reshape(2, 3, 4).T),
        mb.Table(np.arange(5)),
        mb.Table(np.float32(3)),
        mb.Table(np.zeros((0, 4), np.float16)),
        mb.Table(np.arange(15.0).reshape(3, 5)).convert("i4"),
        mb.Table(np.ones((5, 7), np.int8), scale=T[:2], scale_block=(4, 4)),
        mb.Table(np.ones((5, 7), np.int8), scale=0.1),
    ],
    ids=repr,
)
def test_pickle_of_odd_tables(table):
    assert repr(restored(table)) == repr(table)
    assert_same(restored(table).read(), table.read())


def test_a_file_is_pickled_as_its_path(tmp_path, monkeypatch):
    table = sample("q8_0", 1000, 64).table
    np.save(tmp_path / "t.npy", table.stored_rows())
    monkeypatch.chdir(tmp_path)
    pickled = pickle.dumps(mb.open("t.npy", format="q8_0"))
    monkeypatch.chdir("/")
    assert len(pickled) < 1000
    assert_same(pickle.loads(pickled).read(), table.read())


def test_a_table_that_cannot_change_is_its_own_copy():
    owning = mb.Table(T).convert("f16")
    assert copy.copy(owning) is copy.deepcopy(owning) is owning
