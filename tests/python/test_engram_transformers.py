"""The Engram layer of small random models that transformers builds, saves and runs."""

import engram_models
import pytest

import membound as mb

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

SETTINGS = {
    **{"vocab_size": 90, "eos_token_id": [7, 3], "hidden_size": 40, "hc_count": 3, "hc_lowrank": 4},
    **{"num_hidden_layers": 3, "head_dim": 16, "num_attention_heads": 2, "indexer_n_heads": 2},
    **{"indexer_kv_heads": 1, "indexer_head_dim": 16, "indexer_budget": 4},
    "indexer_compress_ratio": 2,
    "layer_types": ["linear_attention", "indexed_attention", "linear_attention"],
    **{"linear_key_head_dim": 4, "linear_value_head_dim": 4, "linear_num_key_heads": 1},
    **{"linear_num_value_heads": 1, "num_experts": 2, "num_experts_per_tok": 1},
    **{"moe_intermediate_size": 4, "shared_expert_intermediate_size": 4, "ple_layer_ids": [1, 3]},
    **{"ple_embed_dim": 256, "heads_per_ngram": 4, "ngram_vocab_size_base": 50},
    "split_ngram_parts": 16,
}


@pytest.fixture(params=["Qwen4Exp", "Qwen4Moe"])
def model(request):
    if not hasattr(transformers, f"{request.param}ForCausalLM"):
        pytest.skip(f"this transformers has no {request.param}")
    torch.manual_seed(0)
    config = getattr(transformers, f"{request.param}TextConfig")(**SETTINGS)
    made = getattr(transformers, f"{request.param}ForCausalLM")(config).requires_grad_(False).eval()
    for name, weight in made.named_parameters():
        if ".ple." in name:
            weight.normal_(std=0.3)
    return made


def compare(model, folder):
    """Feeds our layers what the model's own get, through a padded prefill and then decoding."""
    states, compared = {}, []

    def hook(module, arguments, keywords, output):
        hidden, tokens = arguments[:2]
        layer, state = mb.Engram(folder, module.layer_idx), states.get(module)
        got, states[module] = layer(tokens, hidden, state, keywords["conv_mask"])
        torch.testing.assert_close(got, hidden + output, rtol=1e-4, atol=1e-4)
        compared.append(module.layer_idx)

    for number in (0, 2):
        model.model.layers[number].ple.register_forward_hook(hook, with_kwargs=True)
    tokens = torch.randint(0, 12, (2, 20))
    mask = torch.arange(20) >= torch.tensor([[0], [3]])
    cache = transformers.DynamicCache(config=model.config)
    for start, end in ((0, 14), (14, 15), (15, 16), (16, 20)):
        model.model(tokens[:, start:end], attention_mask=mask[:, :end].long(), cache=cache)
    assert compared == [0, 2] * 4


def test_saved_in_pieces_over_several_files(model, tmp_path):
    model.save_pretrained(tmp_path, max_shard_size="40KB")
    pieces = [tensor for name, tensor in mb.tensors(tmp_path).items() if ".shard_" in name]
    assert len(pieces) == 32
    assert len({piece.path for piece in pieces}) > 1
    compare(model, tmp_path)


def test_fp8_with_scales(model, tmp_path):
    tensors = {}
    for name, weight in model.state_dict().items():
        values = weight.numpy()
        if ".ple." in name and name.endswith("_proj.weight"):
            codes, scale, values[:] = engram_models.to_fp8(values, (32, 32), "f4")
            tensors |= {name: codes, f"{name}_scale_inv": scale}
        elif name.endswith("ngram_embedding.weight"):
            codes, scale, values[:] = engram_models.to_fp8(values, values.shape, "bfloat16")
            tensors |= {name: codes, f"{name}_scale": scale.ravel()}
        else:
            tensors[name] = values
    engram_models.write_safetensors(tmp_path / "model.safetensors", tensors)
    model.config.save_pretrained(tmp_path)
    compare(model, tmp_path)
