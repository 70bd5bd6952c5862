"""What the cases share: the libraries, their inputs, and a row of the report."""

import ctypes
import subprocess
from collections.abc import Callable, Iterator, Sequence
from ctypes import c_char_p, c_int, c_int64, c_void_p
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import membound as mb
from bench.peers.machine import GGML
from bench.peers.native import declare
from bench.peers.race import Array, Contender, Feed, python_loop, race
from bench.peers.results import LIMIT, OURS, Timing

HEADING = (
    "| Case | C | Python | Command | Best peer | Its time | Ratio | Limit | Share | Spread |\n"
    + "|---" * 10
    + "|"
)
INTERFACES = ("C", "Python", "command")

# A case checks its answers as it makes its contenders.
Cases = Iterator[tuple[str, Callable[[], Sequence[Contender]]]]


def ours(interface: str, call: Callable[..., Any], *arguments: Any) -> Contender:
    pool = "a process" if interface == "command" else "OpenMP"
    return python_loop(OURS, OURS, interface, call, [arguments], pool=pool)


def peer(name: str, call: Callable[..., Any], *arguments: Any) -> Contender:
    return python_loop(name, name, "", call, [arguments])


def limit(name: str, call: Callable[..., Any], *arguments: Any) -> Contender:
    return python_loop(LIMIT, name, "", call, [arguments])


def require(condition: Any, what: str) -> None:
    if not condition:
        raise SystemExit(f"wrong answer: {what}")


def duration(seconds: float) -> str:
    scale, unit = (1e6, "us") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{seconds * scale:.3g} {unit}"


@cache
def weights(rows: int, width: int) -> Array:
    """Normal values, as trained weights roughly are."""
    return np.random.default_rng(0).standard_normal((rows, width), np.float32) * np.float32(0.05)


def load_ggml() -> ctypes.CDLL | None:
    """The peers' build, whose symbols include those of its base library."""
    if not GGML.exists():
        print("skipped: ggml, since bench/peers/install has not built it")
        return None
    library = ctypes.CDLL(str(GGML))
    library.ggml_cpu_init()
    return library


class Bench:
    def __init__(
        self, build: Path, folder: Path, threads: int, smoke: bool, model: Path | None
    ) -> None:
        self.build, self.folder, self.threads = build, folder, threads
        self.smoke, self.model = smoke, model
        self.ggml = load_ggml()
        bind = partial(declare, ctypes.CDLL(str(build / "libmembound.so")))
        pointer = c_void_p
        self.open_file = bind("mbd_file_open", c_int, c_char_p, pointer, pointer)
        self.close_file = bind("mbd_file_close", None, pointer)
        self.open_table = bind("mbd_table_open", c_int, c_char_p, pointer, pointer, pointer)
        self.close_table = bind("mbd_table_close", None, pointer)
        self.convert = bind("mbd_table_convert", c_int, pointer, c_int, pointer, pointer, pointer)
        self.read = bind("mbd_table_read", c_int, pointer, c_int64, c_int64, c_int, *[pointer] * 2)
        self.save = bind("mbd_table_save", c_int, pointer, c_char_p, pointer, pointer)
        self.parse_format = bind("mbd_format_parse", c_int, c_char_p, pointer, pointer)
        bind("mbd_set_threads", c_int, c_int, pointer)(threads, None)
        mb.set_threads(threads)
        torch.set_num_threads(threads)

    def scaled(self, count: int) -> int:
        return max(count // 512, 2) if self.smoke else count

    def format_number(self, name: str) -> int:
        number = c_int()
        require(self.parse_format(name.encode(), ctypes.byref(number), None) == 0, name)
        return number.value

    def c_table(self, path: Path) -> c_void_p:
        table = c_void_p()
        require(self.open_table(bytes(path), None, ctypes.byref(table), None) == 0, f"open {path}")
        return table

    def command(self, *words: object, output: Any = subprocess.DEVNULL) -> Any:
        line = [str(word) for word in (self.build / "membound", *words)]
        return subprocess.run(line, stdout=output, check=True).stdout

    def copying(self, bytes_read: int, bytes_written: int) -> Contender:
        """A copy between buffers that are already in use, which moves as many bytes in all."""
        source, target = torch.ones(2, (bytes_read + bytes_written) // 2, dtype=torch.uint8)
        if self.threads == 1:
            return limit("memcpy", np.copyto, target.numpy(), source.numpy())
        return limit("a copy", target.copy_, source)

    def row(self, name: str, contenders: Sequence[Contender], rounds: int) -> str:
        timings = race(contenders, Feed(), rounds, 1e-4 if self.smoke else 0.003)

        def best(chosen: Callable[[Timing], bool]) -> Timing | None:
            return min(filter(chosen, timings), key=lambda timing: timing.seconds, default=None)

        own = {timing.interface: timing.seconds for timing in timings if timing.family == OURS}
        cells = [name, *(duration(own[way]) if way in own else "" for way in INTERFACES)]
        fastest = min(own.values())
        rival = best(lambda timing: timing.family not in (OURS, LIMIT))
        bound = best(lambda timing: timing.family == LIMIT)
        cells += (
            [rival.name, duration(rival.seconds), f"{rival.seconds / fastest:.2f}x"]
            if rival
            else [""] * 3
        )
        cells += [bound.name, f"{bound.seconds / fastest:.0%}"] if bound else [""] * 2
        return f"| {' | '.join(cells)} | {max(timing.spread for timing in timings):.0%} |"
