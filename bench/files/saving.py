"""Writing new files, to the page cache. No contender waits for the disk."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file
from safetensors.torch import load_file
from safetensors.torch import save_file as save_tensors

import membound as mb
from bench.peers.race import Contender

from .bench import Bench, Cases, limit, ours, peer, require, weights
from .converting import TORCH_TYPES, check

MOST_FILES = 20  # in a sample


def anew(path: Path, contender: Contender) -> Contender:
    """Removes the file after each call. That is not timed, since it may wait for the disk."""
    write = contender.run

    def run(first: int, calls: int) -> float:
        seconds = 0.0
        for _ in range(min(calls, MOST_FILES)):
            seconds += write(first, 1)
            path.unlink()
        return seconds * calls / min(calls, MOST_FILES)

    return replace(contender, run=run)


def saving(bench: Bench, ending: str, rows: int) -> list[Contender]:
    values, path = weights(rows, 768), bench.folder / f"saved.{ending}"
    table, source = mb.Table(values), bench.folder / f"source-{rows}.npy"
    table.save(path)
    require(np.array_equal(mb.open(path).read(), values), f"the saved {ending} file")
    path.replace(source)
    c_table = bench.c_table(source)
    contenders = [
        ours("C", bench.save, c_table, bytes(path), None, None),
        ours("Python", table.save, path),
        limit("write", path.write_bytes, values.data),
    ]
    if ending == "npy":
        contenders.append(peer("NumPy", np.save, path, values))
    if ending == "safetensors":
        contenders.append(peer("safetensors", save_file, {"w": values}, path))
    return [anew(path, contender) for contender in contenders]


def generated_model(bench: Bench) -> Path:
    """As many matrices and vectors as a small language model has, in bf16."""
    path = bench.folder / "model.safetensors"
    if not path.exists():
        matrix = torch.from_numpy(weights(bench.scaled(1024), 576)).bfloat16()
        tensors = {f"{i}.weight": (matrix if i % 4 else matrix[0]).clone() for i in range(272)}
        save_tensors(tensors, path)
    return path


def whole_model(bench: Bench, to: str) -> list[Contender]:
    model, path = bench.model or generated_model(bench), bench.folder / "converted.safetensors"
    words = ("convert", model, "--to", to, "-o", path, "--threads", bench.threads)
    bench.command(*words)
    name = max(listed := mb.tensors(model), key=lambda name: np.prod(listed[name].shape))
    check(mb.open(model, name).read(), mb.open(path, name).read(), f"the model in {to}")
    written = path.read_bytes()
    path.unlink()
    contenders = [
        ours("command", bench.command, *words),
        limit("write", path.write_bytes, written),
    ]

    def by_torch() -> None:
        save_tensors(
            {key: each.to(TORCH_TYPES[to]) for key, each in load_file(model).items()}, path
        )

    if to in TORCH_TYPES:
        contenders.append(peer("PyTorch", by_torch))
    return [anew(path, contender) for contender in contenders]


def cases(bench: Bench) -> Cases:
    for ending in "npy", "safetensors", "gguf":
        for rows in 16, bench.scaled(32_768):
            yield f"save {ending} {rows}x768", partial(saving, bench, ending, rows)
    for to in "f16", "q8_0", "q4_0", "i8":
        yield f"save model as {to}", partial(whole_model, bench, to)
