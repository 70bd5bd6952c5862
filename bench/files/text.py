"""The command's start, and its reading and printing of text. NumPy runs in this process, so it
pays for no start of its own, and it does none of the command's other work."""

import os
import shutil
import subprocess
from functools import partial

import numpy as np

from bench.peers.race import Array, Contender

from .bench import Bench, Cases, limit, ours, peer, require, weights
from .saving import anew


def start(bench: Bench) -> list[Contender]:
    table = bench.folder / "two.npy"
    np.save(table, np.array([[1, 2], [3, 4]], np.float32))
    words = ("gather", table, "--ids", 1)
    require(bench.command(*words, output=subprocess.PIPE) == b"3 4\n", "one row")
    nothing = partial(subprocess.run, [shutil.which("true") or "true"], stdout=subprocess.DEVNULL)
    return [ours("command", bench.command, *words), limit("true", nothing)]


def reading(bench: Bench, numbers: Array, spelling: str, separator: str) -> list[Contender]:
    table, text, out = (bench.folder / name for name in ("table.npy", "in.txt", "out.npy"))
    np.savetxt(text, numbers, spelling, separator)
    load = partial(np.loadtxt, text, numbers.dtype, delimiter=separator, ndmin=2)
    if numbers.dtype.kind == "i":
        rows = np.arange(numbers.max() + 1, dtype=np.float32)[:, None]
        words, expected = ("bag", table, "--ids", text), numbers.sum(1)
    else:
        rows = np.eye(1, numbers.shape[1], dtype=np.float32)
        words, expected = ("gemv", table, "--x", text), load()[:, 0]
    np.save(table, rows)
    run = partial(bench.command, *words, "--threads", bench.threads, "-o", out)
    run()
    require(np.allclose(np.load(out)[:, 0], expected, atol=0), "the numbers that were read")
    out.unlink()
    return [anew(out, ours("command", run)), peer("loadtxt", load)]


def printing(bench: Bench, values: Array, spelling: str) -> list[Contender]:
    table, ids = bench.folder / "table.npy", bench.folder / "ids.npy"
    np.save(table, values)
    np.save(ids, np.arange(len(values)))
    run = partial(bench.command, "gather", table, "--ids", ids, "--threads", bench.threads)
    printed = np.array(run(output=subprocess.PIPE).split(), values.dtype)
    require(np.array_equal(printed, values.ravel()), "the numbers that were printed")
    return [ours("command", run), peer("savetxt", np.savetxt, os.devnull, values, spelling)]


def cases(bench: Bench) -> Cases:
    yield "start and gather a row", partial(start, bench)
    count = bench.scaled(1 << 20)
    ids = np.random.default_rng(0).integers(0, 100_000, count)
    for name, width, separator in ("lines", 1, " "), ("spaces", 64, " "), ("commas", 64, ","):
        yield (
            f"read {count} ids {name}",
            partial(reading, bench, ids.reshape(-1, width), "%d", separator),
        )
    values = weights(count // 256, 256)
    for spelling in "%.9g", "%.18e":
        yield f"read {count} floats {spelling}", partial(reading, bench, values, spelling, " ")
    yield f"print {count} f32", partial(printing, bench, values, "%.9g")
    yield f"print {count} f64", partial(printing, bench, values.astype(np.float64) / 3, "%.17g")
    yield f"print {count} i64", partial(printing, bench, ids.reshape(-1, 256), "%d")
