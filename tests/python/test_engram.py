"""The whole Engram layer, against plain NumPy."""

import json
import pickle
import select
from concurrent.futures import ThreadPoolExecutor

import engram_models as models
import numpy as np
import pytest

import membound as mb

RNG = np.random.default_rng(11)
TOKENS = np.where(RNG.random((2, 45)) < 0.1, models.EOS, RNG.integers(0, 50, (2, 45)))
MASK = RNG.random(TOKENS.shape) > 0.15
QWEN = "model.language_model.layers.1.ple."


def assert_close(got, expected, tolerance=2e-4):
    assert (got.shape, got.dtype) == (expected.shape, np.float32)
    np.testing.assert_allclose(got, expected, tolerance, tolerance)


def expected_of(model, hidden, mask=(None, None)):
    return np.stack([model.run(*each) for each in zip(TOKENS, hidden, mask, strict=True)])


def open_layer(model, folder, **options):
    return mb.Engram(model.save(folder), model.layer, **{"token_map": model.token_map, **options})


def assert_matches(layer, model, tolerance=2e-4):
    hidden = model.hidden(*TOKENS.shape)
    assert_close(layer(TOKENS, hidden, None, MASK)[0], expected_of(model, hidden, MASK), tolerance)


@pytest.fixture(params=models.MODELS)
def model(request):
    return models.MODELS[request.param]()


@pytest.mark.parametrize("isa", [None, "scalar"])
def test_prefill(model, tmp_path, isa):
    mb.set_isa(isa)
    layer = open_layer(model, tmp_path)
    assert (layer.streams, layer.width) == model.hidden().shape
    assert layer.family == model.family
    assert_matches(layer, model)


def test_a_match_of_zero(model, tmp_path):
    hidden = np.zeros_like(model.hidden(*TOKENS.shape))
    assert_close(open_layer(model, tmp_path)(TOKENS, hidden, None)[0], expected_of(model, hidden))


def test_chunks_and_decoding_leave_the_state_alone(model, tmp_path):
    layer, hidden, state = open_layer(model, tmp_path), model.hidden(*TOKENS.shape), None
    expected = expected_of(model, hidden, MASK)
    for chunk in np.split(np.arange(45), [1, 2, 2, 6, 42, 43, 44]):
        before = pickle.dumps(state)
        got, after = layer(TOKENS[:, chunk], hidden[:, chunk], state, MASK[:, chunk])
        assert_close(got, expected[:, chunk])
        assert pickle.dumps(state) == before
        state = pickle.loads(pickle.dumps(after))


@pytest.mark.parametrize("rejected", [1, 3])
def test_some_drafts_are_rejected(model, tmp_path, rejected):
    layer, hidden, tokens = open_layer(model, tmp_path), model.hidden(45), TOKENS[0]
    _, state = layer(tokens[:20], hidden[:20], None)
    kept = 23 - rejected
    _, state = layer([*tokens[20:kept], *[49] * rejected], hidden[20:23], state, spare=3)
    state = state.history[:-rejected], state.past[:-rejected]
    assert_close(layer(tokens[kept:], hidden[kept:], state)[0], model.run(tokens, hidden)[kept:])


def test_sequences_of_different_lengths(model, tmp_path):
    layer, hidden = open_layer(model, tmp_path), model.hidden(*TOKENS.shape)
    expected, state, done = expected_of(model, hidden), None, np.zeros(2, int)
    for lengths in ([0, 3], [40, 1], [0, 0], [2, 0], [3, 41]):
        new = (done[:, None] <= np.arange(45)) & (np.arange(45) < (done + lengths)[:, None])
        got, state = layer(TOKENS[new], hidden[new], state, offsets=[0, lengths[0]])
        assert_close(got, expected[new])
        done += lengths


@pytest.mark.parametrize("memory", [None, 32 << 20])
def test_two_steps(model, tmp_path, memory):
    layer, hidden = open_layer(model, tmp_path, memory=memory), model.hidden(*TOKENS.shape)
    assert_matches(layer, model)
    _, state = layer(TOKENS[:, :9], hidden[:, :9], None, MASK[:, :9])
    tokens, mask = TOKENS[:, 9:].copy(), MASK[:, 9:].copy()
    fetch, table = layer.submit(tokens, state, mask), layer.table
    layer.submit(tokens, None).cancel()
    layer.submit(tokens, None)
    tokens[:], mask[:] = -1, False
    del layer
    assert select.select([fetch], [], [], 60)[0]
    assert fetch.ready()
    with pytest.raises(ValueError, match="hidden must have shape"):
        fetch.finish(hidden)
    assert_close(fetch.finish(hidden[:, 9:])[0], expected_of(model, hidden, MASK)[:, 9:])
    with pytest.raises(ValueError, match="already ended"):
        fetch.finish(hidden[:, 9:])
    del fetch
    assert (table.disk_stats() is None) == (memory is None)


def test_threads_change_nothing_and_may_share_a_layer(tmp_path):
    model = models.qwen(width=160)
    layer, hidden = open_layer(model, tmp_path), model.hidden(*TOKENS.shape)
    mb.set_threads(1)
    alone = layer(TOKENS, hidden, None)
    mb.set_threads(3)
    with ThreadPoolExecutor(2) as pool:
        for got, state in pool.map(lambda _: layer(TOKENS, hidden, None), range(4)):
            np.testing.assert_array_equal(got, alone[0])
            np.testing.assert_array_equal(state.past, alone[1].past)


def test_in_place_with_the_streams_end_to_end(tmp_path):
    model = models.qwen()
    layer, hidden = open_layer(model, tmp_path), model.hidden(*TOKENS.shape)
    flat = hidden.reshape(2, 45, -1).copy()
    with pytest.raises(IndexError, match="token 50 at position 0"):
        layer(np.full_like(TOKENS, 50), flat, None, out=flat)
    assert layer(TOKENS, flat, None, out=flat)[0] is flat
    assert_close(flat.reshape(hidden.shape), expected_of(model, hidden))


def test_bad_states(tmp_path):
    model = models.qwen()
    layer, hidden = open_layer(model, tmp_path), model.hidden(2, 1)
    _, (history, past) = layer([[1], [2]], hidden, None)
    for state, message in [
        ((history, None), "past rows are missing"),
        ((None, past), "history is missing"),
        ((history[:1], past), "history has shape"),
        ((history, past[:, 1:]), "8 past rows, but the layer needs 9"),
        ((history, past[..., 1:]), "past must have shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            layer([[1], [2]], hidden, state)
    with pytest.raises(TypeError, match="a pair"):
        layer([[1], [2]], hidden, history)
    with pytest.raises(ValueError, match="overlaps"):
        layer(1, hidden[0, 0].ravel(), (history[0], past[0]), out=past[0, 0])


@pytest.mark.parametrize("quantisation", ["BF16", "Q8_0", "Q4_0"])
@pytest.mark.parametrize("make", [models.qwen, models.v41])
def test_gguf(tmp_path, make, quantisation):
    model = make()
    path = model.save_gguf(tmp_path / "model.gguf", quantisation)
    assert_matches(mb.Engram(path, model.layer, exact=True), model)
    hidden = model.hidden(*TOKENS.shape)
    expected = expected_of(model, hidden)
    for in_place in (False, True):
        got, _ = mb.Engram(path, model.layer, in_place=in_place)(TOKENS, hidden, None)
        assert np.linalg.norm(got - expected) < 0.01 * np.linalg.norm(expected - hidden)


def test_gguf_without_its_constants(tmp_path):
    model = models.v41()
    missing = {"multipliers", "primes", "offsets", "token_map", "pad_id"}
    path = model.save_gguf(tmp_path / "model.gguf", "F16", missing)
    with pytest.raises(ValueError, match="give token_map"):
        mb.Engram(path, 14)
    with pytest.raises(ValueError, match=r"'engram_pad_token_id' is needed in .*does not exist"):
        mb.Engram(path, 14, token_map=model.token_map)
    (config := tmp_path / "settings.json").write_text(json.dumps(model.config))
    assert_matches(mb.Engram(path, 14, token_map=model.token_map, config=config), model)


def test_qwen_constants_are_derived_or_asked_for(tmp_path):
    model = models.qwen()
    seed = model.config["text_config"].pop("seed")
    assert_matches(open_layer(model, tmp_path), model)
    for name in ("layer_multipliers", "ngram_heads_vocab_sizes", "ngram_heads_offsets"):
        del model.tensors[f"{QWEN}ple_embedding.{name}"]
    with pytest.raises(ValueError, match="'seed' is needed"):
        open_layer(model, tmp_path)
    model.config["text_config"]["seed"] = seed
    assert_matches(open_layer(model, tmp_path), model)


def test_v41_token_map_is_checked_and_needed_only_if_it_merges(tmp_path):
    model = models.v41()
    with pytest.raises(ValueError, match="give token_map"):
        open_layer(model, tmp_path, token_map=None)
    model.token_map = np.arange(50)
    with pytest.raises(ValueError, match=r"leaves 50 tokens.*engram_compressed_vocab_size"):
        open_layer(model, tmp_path)
    model.config["text_config"]["engram_compressed_vocab_size"] = 50
    model.multipliers = models.numpy_multipliers(50, 4, 10007 * 14)
    assert_matches(open_layer(model, tmp_path, token_map=None), model)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("ple_embedding.ngram_embedding.shard_10.weight", None, "rows, but the heads' sizes"),
        ("ple_embedding.ngram_embedding.shard_4.weight", None, "piece"),
        ("ple_embedding.layer_multipliers", lambda x: x.astype("f4"), "rounded"),
        ("ple_embedding.ngram_heads_offsets", lambda x: x[::-1], "head 0 is stored as starting"),
        ("norm_conv.weight", None, "no tensor .*norm_conv"),
        ("norm_key.weight", lambda x: x[1:], "175 values, not 176"),
        ("key_proj.weight", lambda x: x[1:], "not whole streams"),
        ("key_proj.weight", lambda x: x.astype("i1"), "unscaled i8"),
        ("value_proj.weight", lambda x: x[:, 1:], "takes 255 values"),
        ("value_proj.weight", None, "no layer has"),
        ("conv1d.weight", lambda x: x.T, "4 rows of 176 taps"),
    ],
)
def test_bad_tensors(tmp_path, name, change, message):
    model = models.qwen()
    values = model.tensors.pop(QWEN + name)
    if change:
        model.tensors[QWEN + name] = change(values)
    with pytest.raises(ValueError, match=message):
        open_layer(model, tmp_path)


@pytest.mark.parametrize("value", [None, "3", -1, []])
def test_each_setting_is_named_when_it_is_wrong(tmp_path, value):
    for key in ("ple_layer_ids", "ngram_size", "heads_per_ngram", "eos_token_id", "rms_norm_eps"):
        model = models.qwen(1, 8)
        model.config["text_config"][key] = value
        with pytest.raises(ValueError, match=f"'{key}'"):
            open_layer(model, tmp_path)


def test_a_wrong_layer_names_the_right_ones(tmp_path):
    with pytest.raises(ValueError, match=r"layer 2 of .*these layers do: 1$"):
        mb.Engram(models.qwen().save(tmp_path), 2)
