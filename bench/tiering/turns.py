"""Programs that work only when they are told to, so that two can take turns on one CPU."""

import json
import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bench.profiler.bench import Bench

Command = Sequence[str | Path]


class Player:
    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        self.process = process

    def tell(self, orders: bytes) -> None:
        assert self.process.stdin
        self.process.stdin.write(orders)
        self.process.stdin.flush()

    def hear(self) -> dict[str, Any]:
        assert self.process.stdout
        if not (line := self.process.stdout.readline()):
            raise RuntimeError(f"{self.process.args!r} ended early")
        return dict(json.loads(line))

    def ask(self, order: bytes = b"t") -> dict[str, Any]:
        self.tell(order)
        return self.hear()


@contextmanager
def playing(command: Command) -> Iterator[Player]:
    """The program ends with its input."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield Player(process)


def on_cpu(index: int, *command: str | Path) -> Command:
    cpus = sorted(os.sched_getaffinity(0))
    return ["taskset", "--cpu-list", str(cpus[index % len(cpus)]), *command]


def tiered(bench: Bench, budget: int, command: Command, *options: str | Path) -> Command:
    """The runtime at its defaults, on CPU 1. Its --stats are for `last_stats`."""
    (stats := bench.results / "stats.json").unlink(missing_ok=True)
    tier = (bench.membound, "tier", f"--fast={budget}", "--quiet", f"--stats={stats}", *options)
    return on_cpu(1, *tier, *(["--", *command] if command else []))


def last_stats(bench: Bench) -> dict[str, Any]:
    return dict(json.loads((bench.results / "stats.json").read_text()))
