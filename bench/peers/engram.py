"""Times n-gram hashing beside NumPy, and an Engram layer beside transformers.

Run it from the repository: python -m bench.peers.engram
"""

import argparse
import functools
import importlib
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .race import Array, Contender, Feed, Skipped, fault_of, python_loop, race, root_mean_square
from .results import OURS

TURNS = 16  # different inputs, taken in turn
PROMPT = 256  # tokens
HASH_TARGET, LAYER_TARGET = 10, 2
BF16_TOLERANCE = 0.1

# A name, its contenders with ours first, the right answer, and the size of a typical value in it.
Heat = tuple[str, list[Contender], Array, float]
Decoders = dict[str, tuple[Any, Any]]  # by name, each with the type of its hidden states


class NumPyHasher:
    """A sequence from its start, vectorised over positions, with the result's memory reused."""

    def __init__(self, hasher: Any, length: int) -> None:
        self.multipliers, self.sizes, self.map = hasher.multipliers, hasher.sizes, hasher.token_map
        self.offsets = (self.sizes.cumsum() - self.sizes.ravel()).reshape(self.sizes.shape)
        self.eos = hasher.eos_id
        self.filler = self.map[hasher.pad_id] if self.eos is None else self.eos
        self.rows = np.empty((length, *self.sizes.shape), np.int64)
        self.columns = np.empty((*self.sizes.shape, length), np.int64)

    def mixes(self, tokens: Array) -> Iterator[Array]:
        earlier = tokens if self.map is None else self.map[tokens]
        mix, hidden = earlier * self.multipliers[0], np.zeros(len(tokens), bool)
        for multiplier in self.multipliers[1:]:
            earlier = np.concatenate([[self.filler], earlier[:-1]])
            if self.eos is None:
                mix ^= earlier * multiplier
            else:
                hidden |= earlier == self.eos
                mix ^= np.where(hidden, self.eos, earlier) * multiplier
            yield mix

    def by_remainder(self, tokens: Array) -> Array:
        for order, mix in enumerate(self.mixes(tokens)):
            np.remainder(mix[:, None], self.sizes[order], out=self.rows[:, order])
        self.rows += self.offsets
        return self.rows

    def by_quotient(self, tokens: Array) -> Array:
        """NumPy divides by one number faster than it takes remainders."""
        for order, mix in enumerate(self.mixes(tokens)):
            for size, column in zip(self.sizes[order], self.columns[order], strict=True):
                np.floor_divide(mix, size, out=column)
                column *= size
                np.subtract(mix, column, out=column)
        np.add(self.columns.transpose(2, 0, 1), self.offsets, out=self.rows)
        return self.rows


def hashing(mb: Any, lengths: Sequence[int]) -> Iterator[Heat]:
    rng = np.random.default_rng(1)
    hashers = {
        "DeepSeek-V4.1": mb.NgramHasher(
            mb.ngram_multipliers("deepseek", 99092, 4, 1),
            mb.ngram_sizes(16_000_000, 4, 8),
            pad_id=2,
            token_map=rng.integers(0, 99092, 129280),
        ),
        "Qwen3.8": mb.NgramHasher(
            mb.ngram_multipliers("qwen", 248320, 3, 0),
            mb.ngram_sizes(20_000_000, 3, 8),
            eos_id=248044,
            vocabulary=248320,
        ),
    }
    for model, hasher in hashers.items():
        for length in lengths:
            turns = [(tokens,) for tokens in rng.integers(0, hasher.vocabulary, (TURNS, length))]
            peer, out = NumPyHasher(hasher, length), np.empty((length, hasher.sizes.size), np.int64)
            ours = [(tokens, None, None, None, out) for (tokens,) in turns]
            contenders = [
                python_loop(OURS, OURS, "arrays", hasher.rows, ours),
                python_loop("NumPy", "NumPy, remainder", "arrays", peer.by_remainder, turns),
                python_loop("NumPy", "NumPy, quotient", "arrays", peer.by_quotient, turns),
            ]
            expected = peer.by_remainder(*turns[0]).copy()
            yield f"hash {length} tokens, {model}", contenders, expected, 1


class Decoder:
    """One sequence, a token at a time, in a Qwen layer of transformers."""

    def __init__(self, modeling: Any, config: Any, weights: dict[str, Any], dtype: Any) -> None:
        self.layer = modeling.Qwen4ExpTextPLELayer(config, 1, 0).to(dtype).requires_grad_(False)
        self.layer.load_state_dict(weights)
        self.new_cache = functools.partial(modeling.DynamicCache, config=config)
        self.cache = self.new_cache()

    def __call__(self, tokens: Any, hidden: Any) -> Any:
        return hidden + self.layer(hidden, tokens, self.cache)

    def anew(self, tokens: Any, hidden: Any) -> Any:
        return hidden + self.layer(hidden, tokens, self.new_cache())


class OurDecoder:
    def __init__(self, layer: Any) -> None:
        self.layer, self.state = layer, None

    def __call__(self, tokens: Any, hidden: Any) -> Any:
        hidden, self.state = self.layer(tokens, hidden, self.state)
        return hidden

    def anew(self, tokens: Any, hidden: Any) -> Any:
        return self.layer(tokens, hidden, None)[0]


def prompting(name: str, decoders: Decoders, tokens: Any, hidden: Any, torch: Any) -> Heat:
    """A whole prompt from no state. transformers' last form, f32, gives the right answer."""
    contenders = []
    for contender, (decoder, dtype) in decoders.items():
        if dtype == torch.float32:
            turns = [(tokens.view(1, -1), hidden.view(1, len(tokens), -1).float())]
            contenders.append(
                python_loop(
                    contender, contender, "tensors", decoder.anew, turns, torch.inference_mode
                )
            )
            expected = decoder.anew(*turns[0]).numpy()
    return name, contenders, expected, root_mean_square(expected)


def as_fp8(torch: Any, weights: dict[str, Any]) -> dict[str, Any]:
    """Gives the tensors to store, and leaves in `weights` the values that they stand for."""
    stored = dict(weights)
    for name in ("key_proj.weight", "value_proj.weight", "ple_embedding.ngram_embedding.weight"):
        tiles = [-(-size // 128) for size in weights[name].shape] if "proj" in name else [1]
        stored[name] = (weights[name] * 256).to(torch.float8_e4m3fn)
        stored[f"{name}_scale"] = torch.full(tiles, 1 / 256)
        weights[name] = stored[name].bfloat16() / 256
    return stored


def decoding(mb: Any, width: int, base: int, folder: Path) -> Iterator[Heat]:
    """Qwen3.8's layer with a shorter table. On a CPU, transformers widens FP8 as it loads it."""
    try:
        torch = importlib.import_module("torch")
        modeling = importlib.import_module("transformers.models.qwen4_exp.modeling_qwen4_exp")
    except ModuleNotFoundError as reason:
        raise Skipped(reason) from None
    save_file = importlib.import_module("safetensors.torch").save_file
    torch.manual_seed(1)
    torch.set_num_threads(mb.threads())
    config = modeling.Qwen4ExpTextConfig(
        hidden_size=width, ple_layer_ids=[2], ngram_vocab_size_base=base, eos_token_id=248044
    )
    weights = modeling.Qwen4ExpTextPLELayer(config, 1, 0).state_dict()
    for name, values in weights.items():
        if values.is_floating_point():
            weights[name] = values.normal_(std=0.02 if "proj" in name else 0.25).bfloat16()
    tokens = torch.randint(0, config.vocab_size, (TURNS * 64, 1, 1))
    hidden = torch.randn(len(tokens), 1, 1, config.hc_count * width).bfloat16()

    for format_name in ("bf16", "fp8"):
        stored = as_fp8(torch, weights) if format_name == "fp8" else weights
        config.save_pretrained(folder / format_name)
        path = folder / format_name / "model.safetensors"
        save_file({f"model.layers.1.ple.{name}": v for name, v in stored.items()}, path)
        decoders: Decoders = {
            OURS: (OurDecoder(mb.Engram(path, 1)), torch.float32),
            **{
                f"transformers, {name}": (Decoder(modeling, config, weights, dtype), dtype)
                for name, dtype in (("bf16", torch.bfloat16), ("f32", torch.float32))
            },
        }
        # The answer that is checked follows a prompt, so it depends on each contender's state.
        prompt = tokens[-12:].view(1, 12), hidden[-12:].view(1, 12, -1)
        reference = Decoder(modeling, config, weights, torch.float32)
        reference(prompt[0], prompt[1].float())
        expected = reference(tokens[0], hidden[0].float()).numpy()
        contenders = []
        for name, (decoder, dtype) in decoders.items():
            with torch.inference_mode():
                decoder(prompt[0], prompt[1].to(dtype))
            turns = list(zip(tokens, hidden.to(dtype), strict=True))
            contenders.append(
                python_loop(name, name, "tensors", decoder, turns, torch.inference_mode)
            )
            if dtype == torch.bfloat16:
                contenders[-1].tolerance = BF16_TOLERANCE
        name = f"Qwen layer, {format_name}, {{}}, {mb.threads()} thread{'s' * (mb.threads() > 1)}"
        yield name.format("batch 1"), contenders, expected, root_mean_square(expected)
        long_name = name.format(f"a prompt of {PROMPT}")
        yield prompting(long_name, decoders, tokens[:PROMPT], hidden[:PROMPT], torch)


def report(heat: Heat, target: int, rounds: int) -> bool:
    """Checks the answers, races them and prints the result. False if an answer is wrong."""
    name, contenders, expected, typical = heat
    print(f"\n{name}")
    for contender in contenders:
        if fault := fault_of(contender, expected, typical):
            print(f"  {contender.name} is wrong: {fault}")
            return False
    ours, *peers = timings = race(contenders, Rotation(), rounds, seconds=0.02)
    for timing in timings:
        print(f"  {timing.name:<20}{timing.seconds * 1e6:12.1f} us  spread {timing.spread:4.0%}")
    ratio = min(peer.seconds for peer in peers) / ours.seconds
    print(f"  {ratio:.1f}x the best peer; the target is {target}x", flush=True)
    return True


class Rotation(Feed):
    """Goes on through the inputs from one sample to the next."""

    def __init__(self) -> None:
        self.turn = 0

    def take(self, calls: int) -> int:
        self.turn += calls
        return self.turn - calls


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m bench.peers.engram", description=__doc__)
    add = parser.add_argument
    add("--only", choices=["hash", "layer"])
    add("--threads", type=int, nargs="+", default=[1, 2], metavar="N", help="for the layer")
    add("--rounds", type=int, default=15, metavar="N", help="samples of each contender")
    add("--smoke", action="store_true", help="tiny sizes, to try the harness")
    add("--build", type=Path, default=Path("build/bench"), metavar="DIR", help="membound's build")
    options = parser.parse_args(arguments)
    if min(options.threads) < 1 or options.rounds < 2:
        parser.error("give at least 1 thread and 2 rounds")
    sys.path.insert(0, str(options.build.resolve() / "python"))
    mb = importlib.import_module("membound")

    right = True
    mb.set_threads(1)  # as NumPy has
    if options.only != "layer":
        for heat in hashing(mb, [100] if options.smoke else [1, 512, 4096, 65536]):
            right &= report(heat, HASH_TARGET, options.rounds)
    width, base = (32, 20) if options.smoke else (2560, 20_000)
    try:
        for threads in options.threads if options.only != "hash" else ():
            mb.set_threads(threads)
            with tempfile.TemporaryDirectory() as folder:
                for heat in decoding(mb, width, base, Path(folder)):
                    right &= report(heat, LAYER_TARGET, options.rounds)
    except Skipped as reason:
        print(f"\nThe layer was skipped: {reason}")
    return 0 if right else 1


if __name__ == "__main__":
    sys.exit(main())
