"""Packing for lookups, with and without a trace."""

import pickle

import engram_models as models
import numpy as np
import pytest

import membound as mb

RNG = np.random.default_rng(5)
ROWS = 3000
SCATTERED = RNG.permutation(ROWS)


def skewed(*shape):
    return SCATTERED[(ROWS ** RNG.random(shape)).astype(int) - 1]


def results(table, ids, weights):
    x = np.cos(np.arange(len(ids) * table.shape[1], dtype="f4")).reshape(len(ids), -1)
    return [
        table.gather(ids),
        table.submit(ids[0]).wait(),
        *(table.bag(ids, mode=mode) for mode in ("sum", "mean", "max")),
        table.bag(ids, weights=weights),
        table.bag(ids, padding_id=SCATTERED[0]),
        table.gated_mean(ids, x, x),
        table.gemv(x[:2]),
        table.convert("f32").read(),
        table.stored_rows(),
    ]


@pytest.mark.parametrize(
    ("format", "width", "options"),
    [
        ("f32", 21, {}),
        ("rowwise_u4", 32, {}),
        ("q4_0", 64, {}),
        ("i8", 64, {"scaling": "table"}),
        ("i8", 16, {"scaling": "row"}),
        ("i4", 300, {"scaling": "row"}),
        ("fp8_e4m3", 40, {"scaling": "row"}),
        ("i8", 96, {"block": 32}),
    ],
)
def test_every_result_keeps_its_bits(format, width, options, tmp_path):
    table = mb.Table(RNG.standard_normal((ROWS, width), "f4")).convert(format, **options)
    packed = table.pack("lookup", skewed(5000), hot_bytes=1 << 15)
    assert packed.packing.hot_rows > 100
    # The first ids are not skewed, so the stream stops looking for copies and then starts again.
    ids = np.concatenate([RNG.integers(ROWS, size=(20, 30)), skewed(180, 30)])
    weights = RNG.standard_normal(ids.shape, "f4")
    packed.save(tmp_path / "copy.safetensors")
    expected = results(table, ids, weights)
    for copy in (table.pack("lookup"), packed, mb.open(tmp_path / "copy.safetensors")):
        for got, wanted in zip(results(copy, ids, weights), expected, strict=True):
            np.testing.assert_array_equal(got, wanted)
        # This sum goes down the rows, in an order that follows where they lie.
        down = weights.ravel()[:ROWS]
        exact = down.astype("f8") @ table.read()
        np.testing.assert_allclose(copy.gemv(down, transpose=True), exact, rtol=0, atol=1e-3)


def test_a_recorded_trace_predicts_the_share_of_later_lookups(tmp_path):
    table = mb.Table(np.ones((ROWS, 12), "f4"))
    with mb.record(tmp_path / "run.trace", {"words": table}):
        table.gather(earlier := skewed(50_000))
    packing = table.pack("lookup", tmp_path / "run.trace", hot_bytes=64 * 50, table="words").packing
    assert (packing.purpose, packing.row_lines, packing.no_hot_rows) == ("lookup", 1, None)
    assert 45 <= packing.hot_rows <= 50
    hottest = np.argsort(-np.bincount(earlier))[:50]
    assert packing.hot_share == pytest.approx(np.isin(skewed(50_000), hottest).mean(), abs=0.04)


def test_what_was_done_is_told():
    table = mb.Table(np.ones((100, 12), "f4"))
    assert table.packing is None
    assert table.pack("disk").packing is None
    assert table.pack().packing[:3] == ("gemv", 4800, 0)
    assert pickle.loads(pickle.dumps(table.pack("lookup"))).packing[:3] == ("lookup", 6400, 1)
    packing = table.pack("lookup", [-1] * 99 + [1, 2], hot_bytes=640, padding_id=-1).packing
    assert (packing.hot_rows, packing.hot_share) == (0, 0)
    assert "too few" in packing.no_hot_rows


@pytest.mark.parametrize(
    ("error", "words", "arguments", "options"),
    [
        (ValueError, "not for GEMV", ("gemv", [0]), {}),
        (ValueError, "need a trace", ("lookup",), {"hot_bytes": 64}),
        (ValueError, "positive", ("lookup", [0]), {"hot_bytes": 0}),
        (ValueError, "go with a trace", ("lookup",), {"padding_id": 0}),
        (IndexError, "id 4 at position 1", ("lookup", [0, 4]), {}),
        (OSError, "absent.trace", ("lookup", "absent.trace"), {}),
    ],
)
def test_refusals(error, words, arguments, options):
    with pytest.raises(error, match=words):
        mb.Table(np.ones((4, 8), "f4")).pack(*arguments, **options)


@pytest.mark.parametrize("name", ["qwen-fp8", "v41"])
def test_an_engram_layer(name, tmp_path):
    model = models.MODELS[name]()
    path, tokens = model.save(tmp_path), RNG.integers(0, 50, 20)
    hidden = model.hidden(20)

    def layer(**options):
        return mb.Engram(path, model.layer, token_map=model.token_map, **options)

    expected = layer()(tokens, hidden, None)[0]
    for packed in (layer(pack=True), layer(trace=[0, 0, 1])):
        assert packed.table.packing.purpose == "lookup"
        np.testing.assert_array_equal(packed(tokens, hidden, None)[0], expected)
    with pytest.raises(ValueError, match="cap on memory"):
        layer(pack=True, memory=1 << 25)
