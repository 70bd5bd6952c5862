"""memcached's 99th percentile. Two servers of our own on loopback answer single gets by turns."""

import math
import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack

from bench.profiler.applications import serving
from bench.profiler.bench import Bench, output, print_table
from bench.profiler.overhead import Estimate

from .turns import Player, last_stats, on_cpu, playing, tiered

KEY_SCALE, MEMORY_MIB = 18, 256  # the items take some 180 MiB
BUDGET = 96 << 20
BATCH_TURNS = 20
LEARNING_SECONDS, VISIT_SECONDS = 8, 2.5  # more than the first verdict takes, and less
PERCENTILES = {"Median": 0.5, "99th": 0.99, "99.9th": 0.999}

Batches = list[
    tuple[list[int], list[int]]
]  # nanoseconds of the plain server's gets, and the tiered


def start_server(bench: Bench, stack: ExitStack, name: str, managed: bool) -> Player:
    """Its items lie in a file, so that there is a slow tier for them on any machine."""
    for stale in bench.results.glob(f"{name}.items*"):
        stale.unlink()
    files = ("-e", bench.results / f"{name}.items", "-P", bench.results / f"{name}.pid")
    server = on_cpu(0, "memcached", "-m", str(MEMORY_MIB), *files)
    command = tiered(bench, BUDGET, server, "--slow=files") if managed else server
    port = stack.enter_context(serving(bench, command, name))
    keys = (f"--port={port}", f"--scale={KEY_SCALE}")
    output(bench.workload, "requests", *keys, "--seconds=0.001")
    with (bench.results / f"{name}.items").open() as items:
        os.fsync(items.fileno())
    return stack.enter_context(playing(on_cpu(0, bench.workload, "gets", *keys)))


def batches_until(end: float, plain: Player, managed: Player) -> Batches:
    batches: Batches = []
    while time.monotonic() < end or len(batches) < 2:
        batches.append(([], []))
        for side, client in [(0, plain), (1, managed)] * BATCH_TURNS:
            batches[-1][side].extend(client.ask()["latencies"])
    return batches


def race(bench: Bench, managed_first: bool) -> Batches:
    with ExitStack() as stack:
        order = (True, False) if managed_first else (False, True)
        clients = {it: start_server(bench, stack, f"memcached-{it:d}", it) for it in order}
        batches_until(time.monotonic() + LEARNING_SECONDS, clients[False], clients[True])
        return batches_until(time.monotonic() + bench.seconds, clients[False], clients[True])


def race_while_learning(bench: Bench) -> list[Batches]:
    """The runtime attaches to each server in turn, and leaves before it has a verdict."""
    races: list[Batches] = [[], []]
    with ExitStack() as stack:
        clients = [start_server(bench, stack, f"memcached-{side}", False) for side in (0, 1)]
        batches_until(0, *clients)
        for side in (0, 1) * math.ceil(bench.seconds / VISIT_SECONDS):
            server = (bench.results / f"memcached-{side}.pid").read_text().strip()
            with subprocess.Popen(
                tiered(bench, BUDGET, [], "--slow=files", "--pid", server)
            ) as tier:
                end = time.monotonic() + VISIT_SECONDS
                races[side] += batches_until(end, clients[1 - side], clients[side])
                tier.terminate()
            if last_stats(bench)["state"] != "learning":
                raise RuntimeError("the runtime reached a verdict within a visit")
    return races


def percentile(values: list[int], share: float) -> int:
    return sorted(values)[int(share * len(values))]


def rows(bench: Bench) -> Iterator[list[str]]:
    if not shutil.which("memcached"):
        yield ["skipped: memcached is not installed"]
        return
    for case in filter(bench.wants, ("learning", "afterwards")):
        is_learning = case == "learning"
        races = (
            race_while_learning(bench) if is_learning else [race(bench, it) for it in (False, True)]
        )
        row = [case]
        for share in PERCENTILES.values():
            pairs = [[[percentile(it, share) for it in batch] for batch in race] for race in races]
            ratios = [[math.log(slower / plain) for plain, slower in race] for race in pairs]
            usual = statistics.median(plain for race in pairs for plain, _ in race)
            row.append(f"{Estimate.of(ratios)} of {usual / 1000:.0f} us")
        stats = last_stats(bench)
        yield [
            *row,
            f"{stats['samples']} samples, {stats['slow_bytes'] >> 20} MiB out, {stats['state']}",
        ]


def run(bench: Bench) -> None:
    print_table(
        "Added to memcached's latency, with 95% intervals. Target: the 99th percentile within 5%.",
        ("When", *PERCENTILES, "In the last run"),
        rows(bench),
    )
