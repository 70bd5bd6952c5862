"""Each function writes an input of a given size to the current folder, and returns its name."""

import importlib
import json
import os
import subprocess
from collections.abc import Iterable
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import ArrayLike
from safetensors.numpy import save_file

from bench.profiler.captures import ROUND, Capture, Event, Stamp

# The tests' own writers, which have no annotations.
traces = importlib.import_module("tests.synthetic_traces")
engram_models = importlib.import_module("tests.engram_models")

ROW = np.ones((2, 32), np.float32)
RANDOM = np.random.default_rng(0)


def npy(name: str, array: ArrayLike) -> str:
    np.save(name, array)
    return f"{name}.npy"


def text(name: str, lines: Iterable[str]) -> str:
    Path(name).write_text("\n".join(lines) + "\n")
    return name


def floats(name: str, *shape: int) -> str:
    return npy(name, np.resize(RANDOM.standard_normal(65_521, np.float32), shape))


def ids(rows: int, *shape: int) -> str:
    return npy("ids", RANDOM.integers(0, rows, shape))


def typed(name: str, rows: int, width: int, below: int = 1000) -> str:
    lines = [" ".join(map(str, row)) for row in RANDOM.integers(0, below, (101, width)).tolist()]
    return text(name, (lines[i % 101] for i in range(rows)))


def model(count: int, pattern: str = "layers.{}.weight", keys: int = 0) -> str:
    tensors = {pattern.format(i): ROW for i in range(count)}
    save_file(tensors, "model.safetensors", {f"key.{i}": str(i) for i in range(keys)})
    return "model.safetensors"


def shards(count: int, pattern: str = "layers.{}.weight") -> str:
    places = {
        pattern.format(i): f"model-{i + 1:05}-of-{count:05}.safetensors" for i in range(count)
    }
    for name, file in places.items():
        save_file({name: ROW}, file, {"format": "pt"})
    return text("model.safetensors.index.json", [json.dumps({"weight_map": places})])


def vocabulary(tokens: int) -> str:
    writer = gguf.GGUFWriter("model.gguf", "llama")
    writer.add_token_list([f"{i:x}" for i in range(tokens)])
    writer.add_token_scores([-i / 3 for i in range(tokens)])
    writer.add_tensor("token_embd.weight", ROW)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return "model.gguf"


def engram(tokens: int) -> str:
    layer = engram_models.qwen()
    sequence = npy("tokens", RANDOM.integers(0, engram_models.VOCABULARY, tokens))
    hidden = npy("hidden", layer.hidden(tokens))
    return f"{layer.save('model')} --layer {layer.layer} --tokens {sequence} --hidden {hidden}"


def made_by(line: str) -> str:
    """Runs the command, whose last word names what it makes."""
    subprocess.run([os.environ["MEMBOUND"], *line.split()], check=True, stdout=subprocess.DEVNULL)
    return line.split()[-1]


def lookups(count: int, rows: int) -> str:
    skewed = npy("skewed", RANDOM.zipf(1.1, count) % rows)
    return made_by(f"gather {floats('table', rows, 1)} --ids {skewed} -o o.npy --trace ids.trace")


def profile(samples: int, regions: int = 10, gibibytes: int = 1, threads: int = 1) -> str:
    trace = traces.Trace()
    for thread in range(threads):
        trace.thread(7 + thread, f"worker {thread}")
    for number in range(regions):
        region = trace.region(f"allocation {number}", (gibibytes << 30) // regions, "allocation")
        count, place = max(samples // regions, 1), trace.place(f"f{number}", "main.c", number)
        trace.scatter(region, count, place=place, thread=RANDOM.integers(7, 7 + threads, count))
    return str(trace.save())


def capture(samples: int, mappings: int = 10) -> str:
    event, start, step = Event(), 0x7F0000000000, 1 << 21
    records = [event.name(Stamp(1), "app")]
    records += [event.map(Stamp(2), start + i * step, step // 2, f"/{i}") for i in range(mappings)]
    addresses = start + RANDOM.integers(0, mappings, 1009) * step + 64 * np.arange(1009)
    for time in range(samples):
        records.append(event.sample(Stamp(10 + time), 0x401000, int(addresses[time % 1009]), 30))
        records += [ROUND] * (time % 1000 == 999)
    Path("perf.data").write_bytes(Capture([event]).file(records))
    return "perf.data"


def struct(fields: int) -> str:
    members = (f"{('float', 'short', 'double')[i % 3]} m{i};" for i in range(fields))
    return f"{text('record.h', ['struct record {', *members, '};'])} --struct record"


def assembly(instructions: int, symbols: int = 0) -> str:
    code = (f"step{i}: add r{i % 8}, r{i % 8}, {i}" for i in range(instructions))
    data = (f"value{i}: .long {i}" for i in range(symbols))
    return text("program.s", [".text", *code, "stop", ".section .mram", *data])


def countdown(steps: int) -> str:
    return text("loop.s", [f"move r0, {steps}", "again: add r0, r0, -1, nz, again", "stop"])
