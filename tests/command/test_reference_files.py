"""The command on files that other programs wrote, whose values are known."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file


@pytest.mark.parametrize("dtype", ["float32", "int64", "int8"])
def test_npy_as_table_and_as_ids(printed, saved, npy, shared_data, dtype):
    for order, values in [("c", [[0, 1, 2], [3, 4, 5]]), ("f", [[0, 2, 4], [1, 3, 5]])]:
        path = shared_data / f"public/npyio/data_{dtype}_2x3_{order}order.npy"
        assert printed("gather", path, "--ids", "0 1") == values
        assert saved("gather", npy("identity", range(6)), "--ids", path).tolist() == values


def test_npy_scalar_and_special_values(membound, shared_data):
    folder = shared_data / "public/npyio"
    scalar = folder / "data_float32_scalar_corder.npy"
    assert membound("gather", scalar, "--ids", "0").stdout == "42\n"
    done = membound("gather", folder / "nans_inf.npy", "--ids", "0 1 2 3")
    assert done.stdout == "nan\n-inf\n0\ninf\n"


@pytest.mark.parametrize("number", [1, 2, 3])
def test_gguf(printed, shared_data, number):
    run = ("gather", shared_data / "public/gguf/test-le-v3.gguf", "--tensor", f"tensor{number}")
    assert printed(*run, "--ids", list(range(32 * number))) == [[99 + number]] * (32 * number)


def test_model2vec(saved, shared_data):
    folder = shared_data / "public/model2vec"
    [mean] = saved("bag", folder / "float32.safetensors", "--ids", "6598 1094", "--mode", "mean")
    expected = np.ravel(json.loads((folder / "embeddings_short.json").read_text()))
    assert_allclose(mean / np.linalg.norm(mean), expected, rtol=1e-5)
    row = saved("gather", folder / "float16.safetensors", "--ids", "6598")
    assert row.tolist() == [[-9.359375, -7.06640625]]


def test_ggml_block_formats(saved, npy, rng, shared_data):
    path = shared_data / "generated/quants.gguf"
    decoded = load_file(shared_data / "generated/quants.expected.safetensors")
    assert len(decoded) == 9
    for name, values in decoded.items():
        table = (path, "--tensor", name)
        assert_array_equal(saved("gather", *table, "--ids", list(range(7))), values)
        x = rng.standard_normal(values.shape[1], np.float32)
        error = saved("gemv", *table, "--x", npy("x", x), "--exact") - np.float64(values) @ x
        assert np.all(np.abs(error) <= 1e-5 * (np.abs(values) @ np.abs(x)))


@pytest.mark.parametrize(("name", "stored"), [("byte", "rowwise_u8"), ("4bit", "rowwise_u4")])
def test_fbgemm_rows(saved, shared_data, name, stored):
    path = shared_data / "generated/fbgemm_rowwise.safetensors"
    table = (path, "--tensor", f"{name}.packed", "--format", stored)
    result = saved("gather", *table, "--ids", list(range(7)))
    assert_array_equal(result, load_file(path)[f"{name}.expected"])
