"""Small random Engram layers: saved as each family's checkpoints, and computed in plain NumPy."""

import itertools
import json
import math
from dataclasses import dataclass, field
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np

VOCABULARY, PAD, EOS = 50, 2, 7
TYPES = {"float32": "F32", "float16": "F16", "bfloat16": "BF16", "int64": "I64", "int8": "I8"}
TYPES |= {"float8_e4m3fn": "F8_E4M3", "float8_e8m0fnu": "F8_E8M0"}


def primes(bases, heads, earlier_layers):
    used = []
    for _, base, _ in itertools.product(range(earlier_layers + 1), bases, range(heads)):
        free = (n for n in itertools.count(max(base, 2)) if n not in used)
        used.append(next(n for n in free if all(n % d for d in range(2, math.isqrt(n) + 1))))
    return np.reshape(used[-len(bases) * heads :], (-1, heads))


def numpy_multipliers(vocabulary, order, seed):
    return 2 * np.random.default_rng(seed).integers(0, (2**63 - 1) // vocabulary // 2, order) + 1


def qwen_multipliers(vocabulary, order, seed):
    bits = np.uint64(seed) + np.arange(2, order + 2, dtype="u8") * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> shift) * np.uint64(factor)
    return 2 * ((bits ^ bits >> 31) % ((2**63 - 1) // vocabulary // 2)).astype("i8") + 1


def write_safetensors(path, tensors):
    header, end = {}, 0
    for name, values in tensors.items():
        span = [end, end := end + values.nbytes]
        header[name] = {"dtype": TYPES[values.dtype.name], "shape": values.shape}
        header[name]["data_offsets"] = span
    text = json.dumps(header).encode()
    data = b"".join(values.tobytes() for values in tensors.values())
    Path(path).write_bytes(len(text).to_bytes(8, "little") + text + data)


def to_fp8(values, tile, scale_type):
    """Codes, a power of two for each tile, and the values that they stand for."""
    rows, width = values.shape
    grid = (-(-rows // tile[0]), -(-width // tile[1]))
    scale = 2.0 ** np.random.default_rng(rows).integers(-6, -2, grid)
    spread = scale.repeat(tile[0], 0).repeat(tile[1], 1)[:rows, :width]
    codes = (values / spread).astype(ml_dtypes.float8_e4m3fn)
    return codes, scale.astype(scale_type), codes.astype("f8") * spread


@dataclass
class Model:
    """`weights` are the values that the formulas use, and `tensors` what the files hold."""

    family: str
    layer: int
    multipliers: np.ndarray
    sizes: np.ndarray
    weights: dict
    token_map: np.ndarray | None = None
    config: dict = field(default_factory=dict)
    tensors: dict = field(default_factory=dict)
    epsilons: tuple = (1e-6, 1e-6)

    @property
    def offsets(self):
        return np.cumsum(self.sizes) - self.sizes.ravel()

    def hidden(self, *shape):
        shape += self.weights["query_norm"].shape
        return np.random.default_rng(shape).standard_normal(shape, np.float32)

    def rows(self, tokens, mask=None):
        """For one whole sequence."""
        live = np.ones(len(tokens), bool) if mask is None else mask
        result = np.zeros((len(tokens), *self.sizes.shape), np.int64)
        for position in range(len(tokens)):
            mix, cut = 0, False
            for back, multiplier in enumerate(self.multipliers):
                seen = back <= position and live[position - back]
                if self.family == "qwen4":
                    token = tokens[position - back] if seen and not cut else EOS
                    cut = back > 0 and token == EOS
                else:
                    cut = cut or not seen
                    token = self.token_map[PAD if cut else tokens[position - back]]
                mix ^= int(token) * int(multiplier)
                if back:
                    result[position, back - 1] = mix % self.sizes[back - 1]
        return result.reshape(len(tokens), self.sizes.size) + self.offsets

    def run(self, tokens, hidden, mask=None):
        """For one whole sequence, in f64."""
        w = {name: values.astype("f8") for name, values in self.weights.items()}
        hidden = hidden.astype("f8")

        def rms(x, epsilon):
            return x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon)

        rows = w["table"][self.rows(tokens, mask)].reshape(len(tokens), w["keys"].shape[1])
        keys = (rows @ w["keys"].T + w.get("key_bias", 0)).reshape(hidden.shape)
        value = rows @ w["value"].T + w.get("value_bias", 0)
        query = rms(hidden, self.epsilons[0]) * w["query_norm"]
        match = (query * rms(keys, self.epsilons[0]) * w["key_norm"]).sum(-1, keepdims=True)
        match /= math.sqrt(hidden.shape[-1])
        sign = np.copysign(1, match) if self.family == "deepseek_v41" else np.sign(match)
        gate = 1 / (1 + np.exp(-sign * np.sqrt(np.maximum(abs(match), 1e-6))))
        if mask is not None:
            gate[~mask] = 0
        gated = gate * value[:, None]
        if "taps" not in w:
            return hidden + gated
        inputs, total = rms(gated, self.epsilons[1]) * w["conv_norm"], np.zeros_like(gated)
        for age, tap in enumerate(w["taps"].T[::-1]):
            back = min(age * len(self.multipliers), len(tokens))
            total[back:] += tap.reshape(hidden.shape[1:]) * inputs[: len(tokens) - back]
        return hidden + gated + total / (1 + np.exp(-total))

    def save(self, folder):
        """Deals the tensors over three files, with an index."""
        folder = Path(folder)
        folder.mkdir(exist_ok=True)
        index = {}
        for part in range(3):
            name = f"model-{part + 1:05}-of-00003.safetensors"
            dealt = dict(list(self.tensors.items())[part::3])
            write_safetensors(folder / name, dealt)
            index |= dict.fromkeys(dealt, name)
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": index}))
        (folder / "config.json").write_text(json.dumps(self.config))
        return folder

    def save_gguf(self, path, quantisation="Q8_0", without=()):
        """Under llama.cpp's names. The weights become those that the file holds."""
        w, block = self.weights, f"blk.{self.layer}."
        order, heads = len(self.multipliers), self.sizes.shape[1]

        def matrix(name, *parts):
            kind = gguf.GGMLQuantizationType[quantisation]
            stored = [gguf.quantize(w[part].astype("f4"), kind) for part in parts]
            w.update(zip(parts, (gguf.dequantize(codes, kind) for codes in stored), strict=True))
            writer.add_tensor(f"{name}.weight", np.concatenate(stored), raw_dtype=kind)

        if self.family == "qwen4":
            writer = gguf.GGUFWriter(path, "qwen4exp")
            keys = {"layers": [self.layer], "ngram_size": order, "heads_per_ngram": heads}
            keys |= {"eos_token_id": EOS, "layer_multipliers": self.multipliers}
            keys |= {"head_vocab_sizes": self.sizes, "head_offsets": self.offsets}
            matrix("per_layer_token_embd", "table")
            matrix(block + "ple_key", "keys")
            matrix(block + "ple_value", "value")
            small = {f"ple_norm_{n}": w[f"{n}_norm"].ravel() for n in ("query", "key", "conv")}
            small["ple_conv1d"] = w["taps"]
        else:
            writer = gguf.GGUFWriter(path, "deepseek41")
            keys = {"layer_ids": [0, self.layer], "max_ngram_size": order, "head_count": heads}
            keys |= {"pad_id": int(self.token_map[PAD]), "token_map": self.token_map}
            own = {"multipliers": self.multipliers, "primes": self.sizes, "offsets": self.offsets}
            keys |= {key: np.stack([values + 2, values]) for key, values in own.items()}
            matrix(block + "engram_embd", "table")
            matrix(block + "engram_wkv", "keys", "value")
            small = {"engram_q": w["query_norm"], "engram_k": w["key_norm"]}
        for name, values in small.items():
            writer.add_tensor(f"{block}{name}.weight", values.astype("f4"))
        writer.add_layer_norm_rms_eps(self.epsilons[0])
        for key in keys.keys() - without:
            name = f"{writer.arch}.{'ple' if self.family == 'qwen4' else 'engram'}.{key}"
            if isinstance(keys[key], int):
                writer.add_uint32(name, keys[key])
            else:
                kinds = gguf.GGUFValueType.ARRAY, gguf.GGUFValueType.UINT64
                writer.add_key_value(name, np.ravel(keys[key]).tolist(), *kinds)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path


def random_weights(sizes, streams, width, row_width, taps=0, padding=0):
    rng = np.random.default_rng(streams * width)
    length = sizes.size * row_width
    shapes = {"table": (sizes.sum() + padding, row_width), "keys": (streams * width, length)}
    shapes |= {"value": (width, length), "query_norm": (streams, width)}
    shapes |= {"key_norm": (streams, width)}
    if taps:
        shapes |= {"conv_norm": (streams, width), "taps": (streams * width, taps)}
    weights = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    weights["value"] /= math.sqrt(length)
    return weights


def random_token_map():
    """Each token but the first has an even chance of a new number."""
    rng, numbers = np.random.default_rng(3), [0, 0]
    while len(numbers) < VOCABULARY:
        numbers.append(max(numbers) + 1 if rng.random() < 0.5 else rng.choice(numbers))
    return np.array(numbers)


def qwen(streams=4, width=44, order=3, taps=4, fp8=False):
    """The second of two layers, under an image model's names, with its table in 11 pieces."""
    sizes = primes([30] * (order - 1), 4, 1)
    w = random_weights(sizes, streams, width, 32, taps, padding=-sizes.sum() % 11)
    model = Model("qwen4", 1, qwen_multipliers(VOCABULARY, order, 99 + 10007), sizes, w)
    settings = {"ple_layer_ids": [1, 2], "ngram_size": order, "heads_per_ngram": 4, "seed": 99}
    settings |= {"ngram_vocab_size_base": 30, "vocab_size": VOCABULARY, "rms_norm_eps": 1e-6}
    model.config = {"eos_token_id": 9, "text_config": {**settings, "eos_token_id": [EOS, 9]}}
    stored = {f"norm_{n}.weight": w[f"{n}_norm"].ravel() - 1 for n in ("query", "key", "conv")}
    stored |= {"key_proj.weight": w["keys"], "value_proj.weight": w["value"]}
    stored["conv1d.weight"] = w["taps"][:, None]
    table = w["table"]
    if fp8:
        model.config["quantization_config"] = {"weight_block_size": [128, 128]}
        table, scale, w["table"] = to_fp8(table, table.shape, ml_dtypes.bfloat16)
        stored["ple_embedding.ngram_embedding.weight_scale"] = scale.ravel()
        for name, part in (("key_proj.weight", "keys"), ("value_proj.weight", "value")):
            stored[name], stored[f"{name}_scale_inv"], w[part] = to_fp8(w[part], (128, 128), "f4")
    for number, piece in enumerate(np.split(table, 11)):
        stored[f"ple_embedding.ngram_embedding.shard_{number}.weight"] = piece
    stored["ple_embedding.layer_multipliers"] = model.multipliers
    stored["ple_embedding.ngram_heads_vocab_sizes"] = sizes.ravel()
    stored["ple_embedding.ngram_heads_offsets"] = model.offsets
    model.tensors = {f"model.language_model.layers.1.ple.{n}": v for n, v in stored.items()}
    return model


def v41(streams=4, width=40):
    """As released: FP8 with E8M0 scales for each 32 values of a row and each 32 x 32 tile."""
    sizes, token_map = primes([20] * 3, 4, 1), random_token_map()
    hashed = int(token_map.max()) + 1
    w = random_weights(sizes, streams, width, 64)
    model = Model("deepseek_v41", 14, numpy_multipliers(hashed, 4, 10007 * 14), sizes, w, token_map)
    model.epsilons = (1e-20, None)
    settings = {"layer_ids": [1, 14], "max_ngram_size": 4, "n_heads": 4, "vocab_size": 20}
    settings |= {"compressed_vocab_size": hashed, "pad_token_id": PAD}
    settings = {f"engram_{key}": value for key, value in settings.items()}
    model.config["text_config"] = {**settings, "vocab_size": VOCABULARY, "rms_norm_eps": 1e-20}
    model.config["quantization_config"] = {"weight_block_size": [32, 32]}
    stored, e8m0 = {"q_weight": w["query_norm"], "k_weight": w["key_norm"]}, "float8_e8m0fnu"
    stored["embed.weight"], stored["embed.scale"], w["table"] = to_fp8(w["table"], (1, 32), e8m0)
    both = np.concatenate([w["keys"], w["value"]])
    stored["wkv.weight"], stored["wkv.scale"], both = to_fp8(both, (32, 32), e8m0)
    w["keys"], w["value"] = np.split(both, [-width])
    model.tensors = {f"layers.14.engram.{name}": values for name, values in stored.items()}
    return model


def demo(streams=3, width=21):
    sizes, token_map = primes([40, 20], 3, 1), random_token_map()
    w = random_weights(sizes, streams, width, 10, taps=4)
    w["key_bias"], w["value_bias"] = np.sin(w["keys"][:, 0]), np.cos(w["keys"][:width, 1])
    multipliers = numpy_multipliers(int(token_map.max()) + 1, 3, 5 + 10007 * 15)
    model = Model("demo", 15, multipliers, sizes, w, token_map, epsilons=(2**-23, 1e-5))
    model.config = {"layer_ids": [1, 15], "max_ngram_size": 3, "n_head_per_ngram": 3, "seed": 5}
    model.config |= {"engram_vocab_size": [40, 20], "pad_id": PAD}
    stored = {"value_proj.weight": w["value"], "value_proj.bias": w["value_bias"]}
    stored["multi_head_embedding.embedding.weight"] = w["table"]
    stored["multi_head_embedding.offsets"] = model.offsets
    stored["short_conv.conv.weight"] = w["taps"][:, None]
    for s in range(streams):
        stored[f"key_projs.{s}.weight"] = np.split(w["keys"], streams)[s]
        stored[f"key_projs.{s}.bias"] = np.split(w["key_bias"], streams)[s]
        stored[f"norm1.{s}.weight"] = w["key_norm"][s]
        stored[f"norm2.{s}.weight"] = w["query_norm"][s]
        stored[f"short_conv.norms.{s}.weight"] = w["conv_norm"][s]
    model.tensors = {f"layers.15.engram.{name}": values for name, values in stored.items()}
    return model


MODELS = {
    "qwen": qwen,
    "qwen-fp8": lambda: qwen(fp8=True),
    "qwen-narrow": lambda: qwen(streams=1, width=5, order=4, taps=2),
    "v41": v41,
    "demo": demo,
}
