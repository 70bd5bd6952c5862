"""Each verb of the command, along each axis of its input. `bench` and `help` take no input, and
`layout tune` spends its time in the compiler and the user's program."""

from collections.abc import Callable
from typing import NamedTuple

from .inputs import (
    assembly,
    capture,
    countdown,
    engram,
    floats,
    ids,
    lookups,
    made_by,
    model,
    profile,
    shards,
    struct,
    typed,
    vocabulary,
)


class Case(NamedTuple):
    verb: str
    axis: str
    size: int
    arguments: Callable[[int], str]  # writes the inputs of that size

    def make(self, size: int) -> str:
        return f"{self.verb} {self.arguments(size)}"


def table(rows: int = 1000, width: int = 16) -> str:
    return floats("table", rows, width)


def sleepers(count: int) -> str:
    """A shell that starts so many short programs."""
    with open("many.sh", "w") as script:
        script.write("sleep 0.01 &\n" * count + "wait\n")
    return "--quiet -- sh many.sh"


OUT, PIECE = "-o out.npy", "table.shard_{}.weight"
# fmt: off
CASES = (
    Case("info", "tensors", 10_000, model),
    Case("info --json", "tensors", 10_000, model),
    Case("info", "metadata keys", 10_000, lambda n: model(1, keys=n)),
    Case("info", "shards", 1000, shards),
    Case("info", "GGUF tokens", 100_000, vocabulary),
    Case("gather", "rows", 100_000, lambda n: f"{table(n)} --ids {ids(n, 1000)} {OUT}"),
    Case("gather", "ids", 200_000, lambda n: f"{table()} --ids {ids(1000, n)} {OUT}"),
    Case("gather", "ids printed", 20_000, lambda n: f"{table()} --ids {ids(1000, n)}"),
    Case("gather", "pieces", 5000, lambda n: f"{model(n, PIECE)} --ids {ids(n, 100_000)} {OUT}"),
    Case("gather", "shards", 1000, lambda n: f"{shards(n, PIECE)} --ids {ids(n, 100_000)} {OUT}"),
    Case("gather --memory 8M", "ids", 100_000, lambda n: f"{table()} --ids {ids(1000, n)} {OUT}"),
    Case("gather --pack lookup", "rows", 200_000, lambda n: f"{table(n)} --ids 0 {OUT}"),
    Case("gather --trace t", "ids", 200_000, lambda n: f"{table()} --ids {ids(1000, n)} {OUT}"),
    Case("bag", "lines", 100_000, lambda n: f"{table()} --ids {typed('ids', n, 4)} {OUT}"),
    Case("bag", "ids in a line", 20_000, lambda n: f"{table()} --ids {typed('ids', 20, n)} {OUT}"),
    Case("gemv", "rows", 5000, lambda n: f"{table(n, 1024)} --x {floats('x', 1024)} {OUT}"),
    Case("gemv", "vectors", 200, lambda n: f"{table(1024, 1024)} --x {floats('x', n, 1024)} {OUT}"),
    Case("engram", "positions", 20_000, lambda n: f"{table()} --ids {ids(1000, n, 8)} {OUT} "
         f"--hidden {floats('hidden', n, 16)} --gate {floats('gate', n, 16)}"),
    Case("engram", "tokens", 5000, lambda n: f"{engram(n)} {OUT}"),
    Case("convert --to i8", "rows", 5000, lambda n: f"{table(n, 1024)} -o out.safetensors"),
    Case("convert --to i8", "tensors", 3000, lambda n: f"{model(n)} -o out.safetensors"),
    Case("convert --to q8_0", "shards", 1000, lambda n: f"{shards(n)} -o out.gguf"),
    Case("convert --to f16", "GGUF tokens", 20_000, lambda n: f"{vocabulary(n)} -o o.safetensors"),
    Case("convert --pack disk", "rows", 100_000, lambda n: f"{table(n)} -o out.safetensors"),
    Case("cache", "lookups", 100_000, lambda n: lookups(n, 100_000)),
    Case("cache --plot p.svg", "distinct rows", 20_000, lambda n: ids(n, 5 * n)),
    Case("report", "samples", 50_000, profile),
    Case("report --json", "objects", 500, lambda n: profile(50_000, regions=n)),
    Case("report --html r.html", "samples", 50_000, profile),
    Case("report --html r.html", "objects", 500, lambda n: profile(50_000, regions=n)),
    Case("report", "GiB mapped", 16, lambda n: profile(50_000, gibibytes=n)),
    Case("report", "threads", 200, lambda n: profile(50_000, threads=n)),
    Case("report --samples", "samples", 50_000, profile),
    Case("report", "perf.data samples", 10_000, capture),
    Case("report", "perf.data mappings", 3000, lambda n: capture(10_000, n)),
    Case("profile -o p.trace", "processes", 10, sleepers),
    Case("tier --fast 1G --dry-run", "processes", 10, sleepers),
    Case("layout plan --layout '* soa'", "fields", 500, struct),
    Case("layout gen --layout '* soa'", "fields", 500, struct),
    Case("layout draw --layout '* aos'", "fields", 500, struct),
    Case("layout plan --layout '* soa'", "records", 10**9, lambda n: f"{struct(20)} --count {n}"),
    Case("dpu asm -o p.dpu", "instructions", 390, assembly),
    Case("dpu asm -o p.dpu", "symbols", 10_000, lambda n: assembly(10, n)),
    Case("dpu disasm", "symbols", 10_000, lambda n: made_by(f"dpu asm {assembly(10, n)} -o p.dpu")),
    Case("dpu run", "steps", 1_000_000, countdown),
    Case("dpu run", "DPUs", 100, lambda n: f"{countdown(10_000)} --dpus {n}"),
)
# fmt: on
