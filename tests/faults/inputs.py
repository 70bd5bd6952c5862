"""The files that the cases read. Run as a program, since it needs modules that are slow to load."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from bench.profiler import captures
from tests import engram_models, synthetic_traces

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
MIB = 1 << 20
# A build for `layout tune` that reads the header as a compiler would, and takes no time.
BUILD = """! grep -qs absent "${CPATH%%:*}/body_view.h" && cp /bin/true "$2"\n"""


def profile():
    trace = synthetic_traces.Trace("spe", "latency", synthetic_traces.HAS_LEVELS, "./app")
    trace.thread(7, "main")
    place = trace.place("pull", "rank.c", 31, "/opt/rank")
    hot = trace.region("scores", 64 * MIB, "allocation")
    trace.scatter(hot, 500, (0, 4 * MIB), weight=200, level=6, place=place)
    trace.sweep(trace.region("/data/edges", 32 * MIB, "file"), 300, 2, weight=40, level=3)
    trace.save("run.trace")


def perf_data():
    """One capture of samples, which zstd frames hold, and one of SPE's packets."""
    event, spe, heap = captures.Event(), captures.SPE, synthetic_traces.BASE
    records = [
        event.name(captures.Stamp(1), "app"),
        event.map(captures.Stamp(2), heap, MIB, "//anon"),
    ]
    for i in range(20):
        stamp = captures.Stamp(1000 + i, 100, 100, i % 2)
        records.append(event.sample(stamp, 0x401000 + i, heap + 4096 * i, 30 + i, 0x1A68101042))
    block = b"".join([*records, captures.ROUND])
    frame = b"\x28\xb5\x2f\xfd\x00\x20" + (len(block) << 3).to_bytes(3, "little") + block
    compressed = captures.record(captures.Type.COMPRESSED, frame)
    Path("perf.data").write_bytes(captures.Capture([event]).file([compressed]))
    packets = b"".join(
        captures.spe_record(10 + i, 0x400000 + 4 * i, heap + 64 * i, 50, thread=100)
        for i in range(20)
    )
    start = captures.spe_start(shift=10, multiplier=40 << 10, zero=5000)
    records = [start, captures.auxtrace(packets, 0), captures.ROUND]
    Path("spe.data").write_bytes(captures.Capture([spe], captures.arm(captures.N1)).file(records))


def scale_in_another_shard():
    shards = {"a": {"weight": np.ones((2, 4), "i1")}, "b": {"weight_scale": np.float32([2, 3])}}
    for folder in map(Path, ("indexed", "unindexed")):
        folder.mkdir()
        for name, tensors in shards.items():
            engram_models.write_safetensors(folder / f"{name}.safetensors", tensors)
    places = {tensor: f"{name}.safetensors" for name in shards for tensor in shards[name]}
    Path("indexed/model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))


def tiles_from_config():
    """The scale's shape would also fit tiles of other sizes."""
    Path("tiled").mkdir()
    scale = np.float32([[1, 2], [3, 4]])
    tensors = {"weight": np.ones((160, 160), "i1"), "weight_scale_inv": scale}
    engram_models.write_safetensors(Path("tiled/model.safetensors"), tensors)
    config = {"quantization_config": {"weight_block_size": [96, 96]}, "limit": float("inf")}
    Path("tiled/config.json").write_text(json.dumps(config))


def main(command):
    rng = np.random.default_rng(11)
    table = rng.standard_normal((300, 64), np.float32)
    np.save("table.npy", table)
    np.save("columns.npy", np.asfortranarray(table))
    np.save("codes.npy", rng.integers(-100, 100, (8, 64), np.int8))
    np.save("ids.npy", np.array([[0, 299, 7], [7, 150, 298]], np.int32))
    np.save("x.npy", table[:2])
    np.save("x8.npy", rng.integers(-100, 100, 64, np.int8))
    Path("bags.txt").write_text("0 299 7\n298 7\n")
    particles = np.zeros(600, "f4,f4,i4")
    particles["f0"], particles["f1"], particles["f2"] = table.flat[:600], 2, np.arange(600)
    particles.tofile("particles.bin")
    qwen, v41 = engram_models.qwen(streams=2, width=12, fp8=True), engram_models.v41()
    qwen.save("qwen")
    v41.save_gguf("v41.gguf")
    np.save("qwen_hidden.npy", qwen.hidden(3))
    np.save("v41_hidden.npy", v41.hidden(3))
    engram_models.write_safetensors("model.safetensors", {"a": table, "b": table[0], "z": table})
    shutil.copy(EXAMPLES / "sum.s", ".")
    shutil.copy(EXAMPLES / "nbody" / "body.h", ".")
    Path("build.sh").write_text(BUILD)
    scale_in_another_shard()
    tiles_from_config()
    profile()
    perf_data()
    synthetic_traces.layout().save("layout.trace")
    for line in (
        "convert table.npy --to i8 -o scaled.safetensors",
        "gather table.npy --ids ids.npy --trace lookups.trace",
        "dpu asm sum.s -o sum.dpu",
    ):
        subprocess.run([command, *line.split()], check=True, stdout=subprocess.DEVNULL)


if __name__ == "__main__":
    main(sys.argv[1])
