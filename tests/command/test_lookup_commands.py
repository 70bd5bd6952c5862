"""gather, bag and engram, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal


@pytest.mark.parametrize("table_shape", [(9,), (9, 5), (9, 2, 3)])
@pytest.mark.parametrize("ids_shape", [(), (0,), (4,), (2, 3), (2, 1, 3)])
def test_gather_shape(saved, npy, rng, table_shape, ids_shape):
    table, ids = rng.standard_normal(table_shape, np.float32), rng.integers(0, 9, ids_shape)
    result = saved("gather", npy("table", table), "--ids", npy("ids", ids))
    assert_array_equal(result, table[ids], strict=True)


@pytest.mark.parametrize(
    ("stored", "options", "expected"),
    [
        ("f2", [], "f4"),
        ("i1", [], "f4"),
        (">f8", [], "f8"),
        ("i4", [], "i4"),
        ("i8", [], "i8"),
        ("f4", ["--dtype", "f16"], "f2"),
        ("i1", ["--dtype", "i8"], "i1"),
    ],
)
def test_gather_type(saved, npy, rng, stored, options, expected):
    table = rng.uniform(-100, 100, (6, 7)).astype(stored)
    result = saved("gather", npy("table", table), "--ids", "5 0", *options)
    assert_array_equal(result, table[[5, 0]].astype(expected), strict=True)


def test_gather_in_many_steps(saved, npy, rng):
    table, ids = rng.standard_normal((50, 300), np.float32), rng.integers(0, 50, 8000)
    assert_array_equal(saved("gather", npy("table", table), "--ids", npy("ids", ids)), table[ids])


def test_gather_refuses_a_type_that_cannot_hold_a_value(membound, npy):
    assert "70000" in membound.fails("gather", npy("t", [[7e4]]), "--ids", "0", "--dtype", "f16")


def test_gather_refuses_too_many_axes(membound, npy, small):
    ids = npy("ids", np.zeros((1,) * 16, int))
    assert "17 axes" in membound.fails("gather", small, "--ids", ids, "-o", "out.npy")


@pytest.mark.parametrize("bad", [-1, 4, 2**32 + 1])
@pytest.mark.parametrize("command", ["gather", "bag", "engram --hidden 1,2 --gate 1,2"])
def test_bad_id(membound, npy, small, command, bad):
    for ids in (f"0 {bad}", npy("ids", [0, bad])):
        assert f"id {bad} at position 1 " in membound.fails(*command.split(), small, "--ids", ids)


def test_bad_id_far_in_is_refused_before_any_row_is_printed(membound, npy):
    table = npy("table", np.ones((2, 1000), np.float32))
    message = membound.fails("gather", table, "--ids", "-", input="0 1\n" * 2000 + "1 2")
    assert "line 2001: id 2 at position 4001" in message


@pytest.mark.parametrize(
    ("mode", "first"), [("sum", [4, 6]), ("mean", [2, 3]), ("max", [3, 4])], ids=str
)
def test_empty_bags_and_the_last_offset(printed, small, mode, first):
    def bags(*arguments):
        return printed("bag", small, "--mode", mode, "--ids", *arguments)

    expected = [first, [0, 0], [-7, -8], [0, 0]]
    assert bags("0,1,3", "--offsets", "0,2,2,3") == expected
    assert bags("0 1\n[]\n3\n[]") == bags("[[0, 1], [], [3], []]") == expected
    assert bags("[]") == [[0, 0]]
    for ids in ("0,1,2", "0,1,-1"):
        assert bags(ids, "--offsets", "0,1,2", "--include-last-offset") == [[1, 2], [3, 4]]


def test_padding_is_not_counted(printed, small):
    mean = ("bag", small, "--mode", "mean", "--padding-id")
    assert printed(*mean, 1, "--ids", "0,1,2,1,1", "--offsets", "0,3") == [[3, 4], [0, 0]]
    assert printed(*mean, -1, "--ids", "0 2 -1\n3 -1 -1") == [[3, 4], [-7, -8]]


def test_strided_table(printed, npy):
    table = npy("table", np.asfortranarray(np.arange(12, dtype=np.float32).reshape(3, 4)[:, :3]))
    result = printed("bag", table, "--ids", "0,1,2", "--offsets", "0,2", "--mode", "mean")
    assert result == [[2, 3, 4], [8, 9, 10]]


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_bags_in_every_form(saved, npy, rng, mode):
    table = rng.standard_normal((40, 3, 11)).astype(np.float16)
    ids = rng.integers(0, 40, (6, 5))
    expected = getattr(np, mode)(table[ids].astype(np.float32), axis=1)
    for form, wanted in [
        ([npy("matrix", ids)], expected),
        ([str(ids)], expected),
        ([npy("one", ids[0])], expected[:1]),
        ([npy("batched", ids.reshape(2, 3, 5))], expected.reshape(2, 3, 3, 11)),
        ([npy("flat", ids.ravel()), "--offsets", npy("offsets", range(0, 30, 5), "i4")], expected),
        ([npy("hollow", ids[:, :0])], np.zeros_like(expected)),
        ([npy("none", ids[:0])], expected[:0]),
    ]:
        result = saved("bag", npy("table", table), "--mode", mode, "--ids", *form)
        assert_allclose(result, wanted, atol=1e-6, strict=True)


@pytest.mark.parametrize("weights", ["2 0.5\n-1", "2 0.5 -1", "2\n0.5\n-1", "[[2, 0.5], [-1]]"])
def test_weights(printed, small, weights):
    for ids in (["0 1\n3"], ["0 1 3", "--offsets", "0 2"]):
        assert printed("bag", small, "--weights", weights, "--ids", *ids) == [[3.5, 6], [7, 8]]


def test_weights_of_an_f64_table_are_f64(saved, npy):
    table = npy("table", np.float64([[1], [2]]))
    result = saved("bag", table, "--ids", "0\n1", "--weights", "0.1\n1e300")
    assert result.tolist() == [[0.1], [2e300]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["0 1\n3", "--weights", "1\n1 1"], "line 1: 1 weight for a bag of 2 ids"),
        (["0 1 3", "--weights", "1 1", "--offsets", "0"], "2 weights for 3 ids"),
        (["0\n1", "--weights", "1,5\n2,5"], "write 1.5, not 1,5"),
        (["0 1 2\n0 1 2", "--weights", "1 1\n1 1\n1 1"], "3 rows of weights for 2 bags"),
        (["0 1", "--weights", "1 1", "--mode", "max"], "max"),
        (["[[0, 1], [2, 3]]", "--offsets", "0 2"], "one flat list, not 2 rows"),
        (["0 1 2", "--offsets", "0 7"], "7"),
        (["0 1 2", "--offsets", "0 2 1"], "position 2"),
        (["0 1 2", "--offsets", "1 2"], "offset"),
        (["0 1 2", "--offsets", "0 -5", "--include-last-offset"], "-5"),
        (["0 1 2", "--offsets", "[]", "--include-last-offset"], "offset"),
        (["0 1 2", "--offsets", "[]"], "offset"),
    ],
)
def test_bad_bags(membound, small, arguments, message):
    assert message in membound.fails("bag", small, "--ids", *arguments).lower()


@pytest.mark.parametrize("batch", [(), (5,), (2, 3)])
@pytest.mark.parametrize(("shared_gate", "bias"), [(False, None), (True, -0.5)])
def test_engram(saved, npy, rng, batch, shared_gate, bias):
    table = rng.standard_normal((30, 21), np.float32)
    ids = rng.integers(0, 30, (*batch, 4))
    hidden = rng.standard_normal((*batch, 21), np.float32)
    gate = rng.standard_normal(21 if shared_gate else hidden.shape) / 4
    score = (hidden * gate).sum(-1, keepdims=True) + (0.125 if bias is None else bias)
    expected = hidden + table[ids].mean(-2) / (1 + np.exp(-score))
    result = saved(
        *("engram", npy("table", table), "--ids", npy("ids", ids)),
        *("--hidden", npy("hidden", hidden), "--gate", npy("gate", gate)),
        *(() if bias is None else ("--bias", bias)),
    )
    assert_allclose(result, expected.astype(np.float32), atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("ids", "hidden", "gate", "message"),
    [
        ("0 1\n2", "1 2\n3 4", "0 0", "--ids: line 2: 1 id, but the first position has 2"),
        ("0 1", "1 2 3", "0 0", "--hidden: line 1: a vector has 3 values, but the table's width"),
        ("0 1\n2 3", "1 2", "0 0", "--hidden has 1 vector, but --ids has ids for 2 positions"),
        ("0 1", "1 2", "0 0\n0 0", "--gate has 2 vectors, but --ids has ids for 1 position"),
    ],
)
def test_engram_shapes_must_agree(membound, small, ids, hidden, gate, message):
    arguments = ("--ids", ids, "--hidden", hidden, "--gate", gate)
    assert message in membound.fails("engram", small, *arguments)
