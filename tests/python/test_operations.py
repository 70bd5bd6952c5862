"""Every operation on every format, against NumPy and PyTorch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import membound as mb

from .support import PLAIN, assert_close, assert_same, sample, samples

every_format = pytest.mark.parametrize("format", mb.formats())
id_types = st.sampled_from([np.int32, np.int64])


@every_format
@given(data=st.data(), shape=array_shapes(min_dims=0, min_side=0, max_side=9), id_type=id_types)
def test_gather(format, data, shape, id_type):
    table, values, rng = data.draw(samples(format))
    ids = rng.integers(0, len(table), shape, id_type)
    found = table.gather(ids)
    keeps_its_type = format in ("f64", "i64", "u64", "i32", "u32")
    assert found.dtype == (PLAIN[format][0] if keeps_its_type else np.float32)
    if format.startswith("rowwise"):  # PyTorch fuses its multiply and add on some CPUs only
        assert_close(found, values[ids])
    else:
        assert_same(found, values[ids])
    assert_same(table.gather(torch.from_numpy(np.asarray(ids))).numpy(), found)


@every_format
@given(
    data=st.data(),
    sizes=st.lists(st.integers(0, 20), min_size=1, max_size=8),
    mode=st.sampled_from(["sum", "mean", "max", "weighted"]),
    padded=st.booleans(),
    last=st.booleans(),
    id_type=id_types,
)
def test_bag(format, data, sizes, mode, padded, last, id_type):
    table, values, rng = data.draw(samples(format))
    offsets = np.cumsum([0, *sizes]).astype(id_type)
    ids = rng.integers(0, len(table), offsets[-1], id_type)
    weights = rng.standard_normal(len(ids), np.float32) if mode == "weighted" else None
    mode = "sum" if mode == "weighted" else mode
    padding = int(rng.integers(len(table))) if padded else None
    expected = F.embedding_bag(
        torch.from_numpy(ids),
        torch.from_numpy(values),
        torch.from_numpy(offsets[:-1]),
        mode=mode,
        per_sample_weights=None if weights is None else torch.from_numpy(weights).double(),
        padding_idx=padding,
    )
    found = table.bag(ids, offsets if last else offsets[:-1], mode, weights, padding, last)
    assert_close(found, expected, np.abs(values).max() * 4)


@every_format
@given(data=st.data(), shape=array_shapes(max_side=6), mode=st.sampled_from(["sum", "mean", "max"]))
def test_bags_of_one_size(format, data, shape, mode):
    table, values, rng = data.draw(samples(format))
    ids = rng.integers(0, len(table), shape)
    expected = getattr(np, mode)(values[ids], axis=-2)
    assert_close(table.bag(ids, mode=mode), expected, np.abs(values).max())


@every_format
@given(data=st.data(), shape=array_shapes(max_side=9), shared=st.booleans(), bias=st.floats(-2, 2))
def test_gated_mean(format, data, shape, shared, bias):
    table, values, rng = data.draw(samples(format))
    ids = rng.integers(0, len(table), shape)
    hidden = rng.standard_normal((*shape[:-1], table.width), np.float32)
    gate = rng.standard_normal(table.width if shared else hidden.shape, np.float32) / 8
    h, g = torch.from_numpy(hidden).double(), torch.from_numpy(gate).double()
    mean = F.embedding(torch.from_numpy(ids), torch.from_numpy(values)).mean(-2)
    expected = h + torch.sigmoid((h * g).sum(-1, keepdim=True) + bias) * mean
    found = table.gated_mean(ids, hidden, gate, bias)
    assert_close(found, expected, 1 + np.abs(values).max())
    assert table.gated_mean(ids, hidden, gate, bias, out=hidden) is hidden
    assert_same(hidden, found)


@every_format
@given(
    data=st.data(),
    batch=array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=6),
    exact=st.booleans(),
    transpose=st.booleans(),
)
def test_gemv(format, data, batch, exact, transpose):
    table, values, rng = data.draw(samples(format))
    matrix = values if transpose else values.T
    x = rng.standard_normal((*batch, len(matrix)), np.float32)
    found = table.gemv(x, exact, transpose=transpose)
    assert found.shape == (*batch, matrix.shape[1])
    bound = 1e-5 * (np.abs(x) @ np.abs(matrix) + np.abs(values).max())
    if not exact and not transpose and format[0] not in "fe" and format != "bf16":
        # Rounding to 8 bits moves each value by at most half a step of its block.
        bound += np.abs(x).max(-1, keepdims=True) / 253 * np.abs(matrix).sum(0)
    assert np.all(np.abs(found - x @ matrix) <= bound)


@pytest.mark.parametrize("format", ["i8", "u8", "i4", "u4", "bitplane_i4", "bitplane_u4"])
@given(data=st.data(), x_format=st.sampled_from(["i8", "u8", "i4", "u4"]), count=st.integers(1, 18))
def test_integer_gemv_is_exact(format, data, x_format, count):
    table, values, rng = data.draw(samples(format))
    span = 2 ** int(x_format[1])
    low = -span // 2 if x_format[0] == "i" else 0
    x = rng.integers(low, low + span, (count, table.width))
    found = table.gemv(x, x_format=x_format)
    assert found.dtype == np.int32
    assert_same(found, x @ values.T.astype(np.int64))


@given(
    shape=st.sampled_from([(), (1,), (12,), (12, 1), (12, 4), (3, 2)]),
    format=st.sampled_from(["i8", "fp8_e4m3", "f16"]),
    seed=st.integers(0, 100),
)
def test_scales(shape, format, seed):
    _, values, rng = sample(format, 12, 64, seed)
    scale = rng.uniform(0.5, 2, shape).astype(np.float32)
    grid = scale.reshape(shape[0] if shape else 1, -1)
    expected = values * np.kron(grid, np.ones((12 // grid.shape[0], 64 // grid.shape[1])))
    table = mb.Table(values.astype(PLAIN[format][0]), scale=scale)
    assert_same(table.read(), expected.astype(np.float32))
    assert table.scale_block == (12 // grid.shape[0], 64 // grid.shape[1])
    assert_same(table.scale.ravel(), scale.ravel())
    x = rng.standard_normal(64, np.float32)
    assert_close(table.gemv(x, exact=True), expected @ x, np.abs(expected) @ np.abs(x))


@given(shape=array_shapes(min_dims=1, max_dims=4))
def test_rows_keep_their_shape(shape):
    values = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    table, ids = mb.Table(values), np.array([[0, len(values) - 1]] * 3)
    assert (table.shape, len(table), table.width) == (shape, shape[0], values[0].size)
    assert_same(table.gather(ids), values[ids])
    assert_same(table.bag(ids), values[ids].sum(1))
    assert_same(table.read(), values)
    assert_same(table.read(len(values) - 1), values[-1:])
    assert_same(np.asarray(table), values)


@pytest.mark.parametrize("format", ["f32", "bf16", "q8_0", "q4_0", "rowwise_u4"])
def test_results_do_not_depend_on_threads(format):
    table, _, rng = sample(format, 3000, 256)
    ids = rng.integers(0, 3000, (500, 8))
    x = rng.standard_normal((500, 256), np.float32)
    results = []
    for threads in (1, 3):
        mb.set_threads(threads)
        assert mb.threads() == threads
        results.append([table.bag(ids), table.gated_mean(ids, x, x), table.pack().gemv(x[:5])])
    for one, three in zip(*results, strict=True):
        assert_same(one, three)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
@pytest.mark.parametrize("width", [1, 2, 7])
def test_integer_sums_are_exact_or_refused(dtype, width):
    limits = np.iinfo(dtype)
    edges = [limits.min, limits.min + 1, 0, 1, limits.max // 2, limits.max // 2 + 1, limits.max]
    random = np.random.default_rng(width)
    for _ in range(200):
        rows = np.array(edges, dtype)[random.integers(len(edges), size=(3, 1))].repeat(width, 1)
        rows[:, 1:] //= 4
        wanted = rows.astype(object).sum(0).tolist()
        if all(limits.min <= value <= limits.max for value in wanted):
            assert mb.Table(rows).bag([[0, 1, 2]]).tolist() == [wanted]
        else:
            with pytest.raises(ValueError, match="cannot hold"):
                mb.Table(rows).bag([[0, 1, 2]])


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_wide_tables_keep_the_precision_of_weights(dtype):
    table = mb.Table(np.array([[1], [3]], dtype))
    for weights in ([0.1, 1e300], np.float32([0.1, 2])):
        found = table.bag([0, 1], [0, 1], weights=weights)
        assert found.tolist() == [[float(weights[0])], [3 * float(weights[1])]]


def test_vast_weights_overflow_only_where_the_result_does():
    scaled = mb.Table(np.zeros((2, 8), np.uint8), scale=np.float32([3e38, 1]))
    assert_same(scaled.bag([0], weights=[-1e30]), np.zeros(8))
    rowwise = mb.Table(np.float32([[-8, 0, 7, 0] * 2])).convert("rowwise_u4")
    assert_same(rowwise.bag([0], weights=[3e38]), [-np.inf, 0, np.inf, 0] * 2)


@every_format
def test_a_long_read_gives_what_short_rows_do(format):
    table = sample(format, 40, 256)[0]
    assert_same(table.read(), table.gather(np.arange(40)))
