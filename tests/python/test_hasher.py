"""NgramHasher, its constants and the token map."""

import pickle

import engram_models as models
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import membound as mb

EOS = 248044


def released_qwen():
    multipliers = mb.ngram_multipliers("qwen", 248320, 3, 0)
    return mb.NgramHasher(multipliers, mb.ngram_sizes(20_000_000, 3, 8), eos_id=EOS)


def released_v41(layer, earlier_layers):
    multipliers = mb.ngram_multipliers("deepseek", 99092, 4, layer)
    return mb.NgramHasher(multipliers, mb.ngram_sizes(16_000_000, 4, 8, earlier_layers), pad_id=2)


@pytest.mark.parametrize("isa", [None, "scalar"])
def test_known_rows(isa):
    mb.set_isa(isa)
    tokens = [100, 200, 300, 99091]
    assert released_v41(1, 0).rows(tokens, None)[:, [0, 7, 8, 16, 23]].tolist() == [
        [4052413, 112422857, 138893193, 270913409, 378065828],
        [11457621, 114403443, 135125969, 257763495, 369524525],
        [10182112, 115738354, 141757364, 257556789, 373881577],
        [412134, 117204691, 139682732, 263730564, 372183708],
    ]
    assert released_v41(14, 1).rows(tokens, None)[:, [0, 23]].tolist() == [
        [12021899, 370160343],
        [1475491, 377298080],
        [2374165, 381018812],
        [2594078, 379120946],
    ]
    assert released_qwen().rows([100, 200, EOS, 300], None)[:, [0, 7, 8, 15]].tolist() == [
        [5727835, 157314943, 162363667, 305180972],
        [6669481, 143415227, 164675732, 318456244],
        [16967003, 159321812, 163387296, 307080048],
        [4401500, 157487094, 164417016, 310576508],
    ]


def test_rejected_drafts():
    hasher = released_qwen()
    history = hasher.advance([100, 200], None)
    drafted = hasher.advance([7, 8], history, spare=2)
    for before in (history, drafted[:-2], [5, 100, 200]):
        rows = hasher.rows([300], before)[0, [0, 7, 8, 15]]
        assert rows.tolist() == [6129193, 149309416, 172664702, 311036336]


@given(st.integers(1, 2**29), st.integers(2, 16), st.integers(0, 99), st.integers(0, 2**63 - 1))
def test_multipliers(vocabulary, order, layer, seed):
    for family, draw in (("deepseek", models.numpy_multipliers), ("qwen", models.qwen_multipliers)):
        derived = mb.ngram_multipliers(family, vocabulary, order, layer, seed)
        assert derived.tolist() == draw(vocabulary, order, seed + 10007 * layer).tolist()


@given(
    st.lists(st.integers(1, 80) | st.integers(10**7, 10**7 + 99), min_size=1, max_size=3),
    st.integers(1, 3),
    st.integers(0, 2),
)
@example([2**31 - 20, 2**31 - 1], 3, 1)
def test_sizes(bases, heads, earlier_layers):
    derived = mb.ngram_sizes(bases, len(bases) + 1, heads, earlier_layers)
    assert derived.tolist() == models.primes(bases, heads, earlier_layers).tolist()


@pytest.mark.parametrize("make", [models.qwen, models.v41])
def test_batches_in_chunks(make):
    model, rng = make(), np.random.default_rng(1)
    rule = {"eos_id": models.EOS} if model.family == "qwen4" else {"pad_id": models.PAD}
    hasher = mb.NgramHasher(model.multipliers, model.sizes, token_map=model.token_map, **rule)
    hasher = pickle.loads(pickle.dumps(hasher))
    mask = rng.random((3, 90)) > 0.1
    tokens = np.where(mask, rng.integers(0, 12, mask.shape), -5).astype(np.int32)
    expected = np.stack([model.rows(*pair) for pair in zip(tokens, mask, strict=True)])
    history = None
    for chunk in np.split(np.arange(90), [1, 1, 2, 75]):
        arguments = tokens[:, chunk], history, mask[:, chunk]
        np.testing.assert_array_equal(hasher.rows(*arguments), expected[:, chunk], strict=True)
        history = hasher.advance(*arguments)


def test_results_do_not_depend_on_threads():
    tokens = np.random.default_rng(2).integers(0, EOS, 9001)
    mb.set_threads(1)
    alone = released_qwen().rows(tokens, None, offsets=[0, 10, 10, 7000])
    mb.set_threads(5)
    out = np.empty_like(alone)
    assert released_qwen().rows(tokens, None, offsets=[0, 10, 10, 7000], out=out) is out
    np.testing.assert_array_equal(out, alone)


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        (([5, -1], None), IndexError, "token -1 at position 1 "),
        (([[5], [2**32 + 1]], None), IndexError, "token 4294967297 at position 1 "),
        (([389114], None), IndexError, "0 to 389113"),  # its product would reach 2^63
        (([5], [1, -2]), IndexError, "token -2 at position 1 of the history"),
        (([[5], [6]], [1, 2]), ValueError, r"history has shape \(2,\)"),
        (([5.0], None), TypeError, "integers"),
        (([5], None, [0.0]), TypeError, "mask must be integers"),
        (([5], None, [1, 1]), ValueError, "mask must have shape"),
        (([5, 6], None, None, [1]), ValueError, "offset 0 is 1"),
        (([5],), TypeError, "history"),
    ],
)
def test_bad_calls(arguments, kind, message):
    with pytest.raises(kind, match=message):
        released_qwen().rows(*arguments)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"pad_id": None}, "either pad_id"),
        ({"eos_id": 1}, "either pad_id"),
        ({"pad_id": -1, "eos_id": 1}, "pad_id is -1"),
        ({"sizes": [7, 11]}, r"\[orders\]\[heads\]"),
        ({"sizes": [[7, 0]]}, "a size is 0"),
        ({"sizes": [[2**62, 2**62]]}, "add up"),
        ({"multipliers": [3, -5]}, "a multiplier is -5"),
        ({"token_map": [0, 1]}, "pad_id is 2"),
        ({"token_map": [0, 1, -1]}, "takes 2 to -1"),
        ({"multipliers": [3, 2**62], "vocabulary": 3}, "vocabulary for these multipliers"),
    ],
)
def test_bad_hashers(changes, message):
    with pytest.raises(ValueError, match=message):
        mb.NgramHasher(**{"multipliers": [3, 5], "sizes": [[7, 11]], "pad_id": 2, **changes})


def test_compress_tokens(tmp_path):
    tokenizers = pytest.importorskip("tokenizers")
    # In a byte-level vocabulary, Ġ is a space, Ċ a line feed, Ã© is é and Ìģ a combining acute.
    numbers = {"the": 0, "ĠThe": 0, "THEĊ": 0, "Ġ": 1, "ĊĊ": 1, "Ã©": 2, "E": 2, "Ã": 3, "Ä": 4}
    numbers |= {"Ìģ": 5, "aĠĠb": 6, "AĊb": 6, "ab": 7}
    vocabulary = {word: token for token, word in enumerate(numbers)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["<pad>", "<PAD>"])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert mb.compress_tokens(tmp_path).tolist() == [*numbers.values(), 8, 8]
