"""Reading every header of a model."""

import ctypes
import json
from ctypes import c_bool, c_char_p, c_void_p
from functools import partial
from pathlib import Path

import gguf
import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

import membound as mb
from bench.peers.native import declare
from bench.peers.race import Contender

from .bench import Bench, Cases, ours, peer, require

ROW = np.ones((2, 32), np.float32)


class GgufOptions(ctypes.Structure):
    _fields_ = (("no_data", c_bool), ("context", c_void_p))


def expert_names(count: int) -> list[str]:
    """As in a large mixture of experts, where each matrix has a scale beside it."""
    return [
        f"model.layers.{i // 1536}.mlp.experts.{i // 6 % 256}."
        f"{('gate', 'up', 'down')[i // 2 % 3]}_proj.weight{'_scale_inv' * (i % 2)}"
        for i in range(count)
    ]


def opening(bench: Bench, path: Path, names: list[str]) -> list[Contender]:
    def from_c() -> None:
        file = c_void_p()
        require(bench.open_file(bytes(path), ctypes.byref(file), None) == 0, f"open {path}")
        bench.close_file(file)

    require(sorted(mb.tensors(path)) == sorted(names), f"the tensors of {path}")
    return [
        ours("C", from_c),
        ours("Python", mb.open, path, names[0]),
        ours("command", bench.command, "info", path, "--tensor", names[0]),
    ]


def read_headers(*paths: Path) -> None:
    for path in paths:
        safe_open(path, "numpy")  # type: ignore[no-untyped-call, unused-ignore]


def one_file(bench: Bench, count: int) -> list[Contender]:
    path, names = bench.folder / "one.safetensors", expert_names(count)
    save_file(dict.fromkeys(names, ROW), path)
    return [*opening(bench, path, names), peer("safetensors", read_headers, path)]


def shards(bench: Bench, count: int, files: int) -> list[Contender]:
    folder, names = bench.folder / f"shards-{count}-{files}", expert_names(count)
    folder.mkdir()
    places: dict[str, str] = {}
    for shard in range(files):
        file = f"model-{shard + 1:05}-of-{files:05}.safetensors"
        held = names[shard * count // files : (shard + 1) * count // files]
        save_file(dict.fromkeys(held, ROW), folder / file)
        places |= dict.fromkeys(held, file)
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": places}, indent=2, sort_keys=True))

    def read_all() -> None:
        named = set(json.loads(index.read_bytes())["weight_map"].values())
        read_headers(*(folder / name for name in named))

    return [*opening(bench, folder, names), peer("safetensors", read_all)]


def vocabulary(bench: Bench, tokens: int) -> list[Contender]:
    path, names = bench.folder / "vocabulary.gguf", [f"blk.{i}.ffn.weight" for i in range(300)]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_token_list([f"{i * 7919:x}"[: 2 + i % 9] for i in range(tokens)])
    writer.add_token_merges([f"{i:x} {i % 997:x}" for i in range(tokens)])
    writer.add_token_types([1] * tokens)
    for name in names:
        writer.add_tensor(name, ROW)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    contenders = opening(bench, path, names)
    if not bench.ggml:  # the package takes seconds, so it only stands in
        return [*contenders, peer("gguf", gguf.GGUFReader, path)]
    start = declare(bench.ggml, "gguf_init_from_file", c_void_p, c_char_p, GgufOptions)
    end = declare(bench.ggml, "gguf_free", None, c_void_p)
    return [*contenders, peer("ggml", lambda: end(start(bytes(path), GgufOptions(True, None))))]


def array(bench: Bench) -> list[Contender]:
    path = bench.folder / "array.npy"
    np.save(path, ROW)
    return [*opening(bench, path, ["weight"]), peer("NumPy", np.load, path, "r")]


def cases(bench: Bench) -> Cases:
    yield "open npy", partial(array, bench)
    for count in 300, bench.scaled(90_000):
        yield f"open safetensors {count} tensors", partial(one_file, bench, count)
    for count, files in (300, 4), (bench.scaled(90_000), bench.scaled(160)):
        yield f"open {files} shards {count} tensors", partial(shards, bench, count, files)
    tokens = bench.scaled(150_000)
    yield f"open gguf {tokens} tokens", partial(vocabulary, bench, tokens)
