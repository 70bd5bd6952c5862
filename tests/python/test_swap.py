"""membound.torch.swap, on PyTorch's layers and on small models of transformers."""

import copy

import pytest
import torch
import transformers
from torch import nn
from torch.testing import assert_close

import membound.torch as mt


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


class Scaled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def test_the_report_names_what_was_left_alone():
    layers = {
        "good": nn.Linear(64, 8),
        "odd": nn.Linear(33, 8),
        "subclass": Scaled(32, 8),
        "hooked": nn.Linear(32, 8),
        "renormed": nn.Embedding(8, 32, max_norm=1),
        "elsewhere": nn.Linear(32, 8, device="meta"),
        "lazy": nn.LazyLinear(8),
        "normed": nn.utils.parametrizations.weight_norm(nn.Linear(32, 8)),
        "convolution": nn.Conv1d(32, 8, 1),
        "private": nn.Sequential(nn.Linear(32, 8)),
        "norm": nn.LayerNorm(32),
    }
    layers["hooked"].register_forward_hook(lambda *_: None)
    model = nn.ModuleDict(layers)
    report = mt.swap(model, exclude=["priv*"])
    assert report.swapped == {"good": "q8_0"}
    assert (report.bytes_before, report.bytes_after) == (2048, 544)
    assert [name for name in layers if model[name] is not layers[name]] == ["good"]
    reasons = {
        "odd": "33",
        "subclass": "Scaled",
        "hooked": "hooks",
        "renormed": "max_norm",
        "elsewhere": "meta",
        "lazy": "LazyLinear",
        "normed": "Parametrized",
        "convolution": "Conv1d",
        "private.0": "excluded",
    }
    for name, reason in reasons.items():
        assert reason in report.skipped[name]
        assert f"left alone {name}: " in str(report)
    assert "norm" not in report.skipped
    assert mt.swap(model, "f16").skipped["good"] == "already in q8_0"


def test_wrong_requests():
    with pytest.raises(ValueError, match="q4_k"):
        mt.swap(nn.Sequential(), "q4_k")
    with pytest.raises(ValueError, match="matches no module"):
        mt.swap(nn.Sequential(nn.Linear(32, 8)), exclude="lm_haed")
    with pytest.raises(ValueError, match="lone Linear"):
        mt.swap(nn.Linear(32, 8))


def tied_model():
    model = nn.ModuleDict({"embed": nn.Embedding(8, 32), "head": nn.Linear(32, 8)})
    model["head"].weight = nn.Parameter(model["embed"].weight.data)
    return model


def test_tied_weights_stay_tied():
    model = tied_model()
    model["again"] = model["head"]
    report = mt.swap(model)
    assert (list(report.swapped), report.bytes_before) == (["embed", "head", "again"], 1024)
    assert model["again"] is model["head"]
    assert model["head"].weight is model["embed"].weight


def test_the_output_layer_keeps_16_bits_unless_asked():
    assert mt.swap(tied_model(), "q4_0").swapped == {"embed": "f16", "head": "f16"}
    assert mt.swap(tied_model(), "f32").swapped["head"] == "f32"
    assert mt.swap(tied_model(), "q4_0", head_format="q8_0").swapped["head"] == "q8_0"
    config = transformers.GPT2Config(**SIZES, **TOKENS, tie_word_embeddings=False)
    swapped = mt.swap(transformers.GPT2LMHeadModel(config).bfloat16()).swapped
    assert (swapped["transformer.wte"], swapped["lm_head"]) == ("q8_0", "bf16")


def test_weights_tied_to_something_that_stays_are_left_alone():
    model = tied_model()
    report = mt.swap(model, exclude="head")
    assert not report.swapped and "tied to head" in report.skipped["embed"]
    model.register_buffer("kept", model["embed"].weight.data)
    assert not mt.swap(model).swapped


def test_the_old_weights_are_let_go():
    model = nn.Sequential(nn.Embedding(8, 32), nn.Linear(32, 8))
    before = [
        torch.multiprocessing.reductions.StorageWeakRef(m.weight.untyped_storage()) for m in model
    ]
    mt.swap(model, "f32")
    assert all(storage.expired() for storage in before)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_an_encoder_whose_fast_path_reads_weights():
    layer = nn.TransformerEncoderLayer(32, 2, 64, batch_first=True)
    model, x = nn.TransformerEncoder(layer, 2).eval(), torch.randn(2, 5, 32)
    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    expected = model(x, src_key_padding_mask=padding)
    report = mt.swap(model, "f16")
    assert list(report.swapped) == [f"layers.{i}.linear{j}" for i in (0, 1) for j in (1, 2)]
    assert "MultiheadAttention" in report.skipped["layers.0.self_attn"]
    found = model(x, src_key_padding_mask=padding)
    assert_close(found[~padding], expected[~padding], rtol=0, atol=0.01)


SIZES = {"vocab_size": 96, "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
TOKENS = {"bos_token_id": 0, "eos_token_id": None, "pad_token_id": 0}
MODELS = {
    "gpt2": lambda: transformers.GPT2LMHeadModel(transformers.GPT2Config(**SIZES, **TOKENS)),
    "llama": lambda: transformers.LlamaForCausalLM(
        transformers.LlamaConfig(**SIZES, **TOKENS, intermediate_size=96, tie_word_embeddings=True)
    ),
    "t5": lambda: transformers.T5ForConditionalGeneration(
        transformers.T5Config(
            **SIZES, d_kv=32, d_ff=96, num_decoder_layers=2, decoder_start_token_id=0
        )
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_language_models(name, tmp_path):
    plain, ids = MODELS[name]().eval(), torch.randint(2, 96, (2, 7))
    model = copy.deepcopy(plain)
    report = mt.swap(model, "f32")
    assert not report.skipped
    assert not any(parameter.dim() > 1 for parameter in model.parameters())
    assert model.get_input_embeddings().table is model.get_output_embeddings().table
    expected = plain(ids, labels=ids).logits
    assert_close(model(ids, labels=ids).logits, expected, rtol=1e-4, atol=1e-4)
    options = {"max_new_tokens": 5, "attention_mask": torch.ones_like(ids)}
    assert torch.equal(model.generate(ids, **options), plain.generate(ids, **options))

    model.save_pretrained(tmp_path)
    assert torch.equal(type(plain).from_pretrained(tmp_path)(ids, labels=ids).logits, expected)

    mt.swap(plain, "q8_0")
    error = plain(ids, labels=ids).logits - expected
    assert 0 < error.norm() < 0.03 * expected.norm()


def test_gpt2_compiles_whole():
    model, ids = MODELS["gpt2"]().eval(), torch.randint(96, (1, 7))
    mt.swap(model)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert_close(compiled(ids, use_cache=False).logits, model(ids).logits)


def test_conv1d_loads_a_state_dict_the_right_way_round():
    model, other = (nn.Sequential(transformers.pytorch_utils.Conv1D(32, 32)) for _ in range(2))
    mt.swap(model, "f32")
    model.load_state_dict(other.state_dict())
    x = torch.randn(3, 32)
    assert_close(model(x), other(x))
    assert_close(x @ model[0].weight, x @ other[0].weight)
    assert model[0].nf == 32
