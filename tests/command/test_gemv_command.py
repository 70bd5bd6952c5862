"""gemv, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal


@pytest.mark.parametrize("batch", [(), (1,), (17,), (2, 3)])
@pytest.mark.parametrize("transpose", [False, True])
def test_floats(saved, npy, rng, batch, transpose):
    table = rng.standard_normal((13, 37), np.float32)
    matrix = table if transpose else table.T
    x = rng.standard_normal((*batch, len(matrix)), np.float32)
    flags = ["--transpose"] * transpose
    result = saved("gemv", npy("table", table), "--x", npy("x", x), *flags)
    assert_allclose(result, x @ matrix, atol=1e-4, strict=True)


def test_a_vector_to_a_line(printed, small):
    assert printed("gemv", small, "--x", "1 0\n1 1") == [[1, 3, 5, -7], [3, 7, 11, -15]]


def test_text_is_f32_unless_its_format_is_named(saved, npy, rng):
    table, x = rng.integers(-128, 128, (5, 40), np.int8), rng.integers(-8, 8, 40, np.int8)
    exact = table.astype(np.int32) @ x
    run = ("gemv", npy("table", table), "--x")
    assert_array_equal(saved(*run, str(x), "--exact"), exact.astype(np.float32), strict=True)
    assert_array_equal(saved(*run, npy("x", x)), exact, strict=True)
    assert saved(*run, "x.npy", "--x-format", "f32").dtype == np.float32
    for name in ("i8", "i4"):
        assert_array_equal(saved(*run, str(x), "--x-format", name), exact, strict=True)


def test_wide_types_keep_their_digits(membound, npy):
    assert membound("gemv", npy("t", [[1.0]]), "--x", "0.1", "--x-format", "f64").stdout == "0.1\n"
    done = membound("gemv", npy("t", [[3]], "i4"), "--x", 2**53 + 1, "--x-format", "i64")
    assert int(done.stdout) == 3 * (2**53 + 1)


def test_exact_keeps_the_vector(saved, npy, rng):
    table, x = rng.integers(-128, 128, (8, 64), np.int8), rng.standard_normal(64, np.float32)
    run = ("gemv", npy("table", table), "--x", npy("x", x))
    assert_allclose(saved(*run, "--exact"), table @ x, atol=1e-2)
    assert 1e-2 < np.abs(saved(*run) - table @ x).max() < 20


def test_integer_sums_do_not_saturate(printed, npy):
    table = npy("table", [[255, 255]], np.uint8)
    assert printed("gemv", table, "--x", "127 127", "--x-format", "i8") == [[64_770]]
    table = npy("table", [[-128] * 32], np.int8)
    assert printed("gemv", table, "--x", table) == [[524_288]]


@pytest.mark.parametrize("rows", [1, 33, 96])
def test_every_output_is_written(printed, npy, rows):
    table = npy("table", np.ones((rows, 1024), np.int8))
    assert printed("gemv", table, "--x", "1 " * 1024, "--x-format", "i8") == [[1024] * rows]


def test_nan_and_infinity_propagate(membound, small):
    assert membound("gemv", small, "--x", "[NaN, 1]\n[Infinity, 1]").stdout == (
        "nan nan nan nan\ninf inf inf -inf\n"
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["1 2 3"], "3 values, but the table's width is 2"),
        (["1 2", "--transpose"], "2 values, but the table's number of rows is 3"),
        (["1 2.5", "--x-format", "i8"], "'2.5' is not a whole number"),
        (["1 128", "--x-format", "i8"], "128"),
        (["1 -9", "--x-format", "i4"], "-9"),
    ],
)
def test_bad_vectors(membound, npy, arguments, message):
    table = npy("table", np.ones((3, 2), np.int8))
    assert message in membound.fails("gemv", table, "--x", *arguments)
