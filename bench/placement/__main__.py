"""Scores the placement planner, and times it. Run it with `make bench-placement`."""

import argparse
import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median

from bench.profiler.bench import Bench, output, print_table
from bench.profiler.truth import BLOCK_BYTES, Truth

from .scoring import Scores, budget_blocks, planned

PROGRAMS = {
    "PageRank": ["pagerank"],
    "Connected components": ["components"],
    "Key-value store": ["store", "--scale=20"],
    "LLM decoding": ["decoder"],
    "The same after a prompt": ["decoder", "--prompt=512", "--rounds=128"],
}
MISS_KINDS = {"streamed": "stream", "scattered": "random", "awaited": "chase"}  # and their programs
RING_MIB = (1, 2, 4, 8, 16, 32, 64, 512)
COUNTED_SEED = 1000  # no profiled run has it


def run(bench: Bench, record: str, *command: str | Path) -> Truth:
    return Truth.parse(bench.recorded(f"{record}.jsonl", lambda: output(*command)))


def count(bench: Bench, cache_mib: int, *arguments: str) -> Truth:
    command = (f"{bench.workload}-counted", *arguments, f"--cache={cache_mib << 10}")
    return run(bench, f"{''.join(arguments)}-counted-{cache_mib}", *command)


def usable_cache_mib(bench: Bench) -> int:
    """The largest ring that is chased in under half of memory's time. In a virtual machine that may
    be far less than the cache, which others share."""
    times = {}
    for mib in RING_MIB:
        (phase,) = run(bench, f"ring-{mib}", bench.workload, "ring", f"--kib={mib << 10}").work
        times[mib] = (phase.ended - phase.began) / phase.rounds
    heading = [f"{mib} MiB" for mib in times]
    print_table("A step along a ring", heading, [[f"{ns:.0f} ns" for ns in times.values()]])
    return max((mib for mib in times if times[mib] < times[RING_MIB[-1]] / 2), default=1)


def time_of_a_miss(bench: Bench, cache_mib: int, kind: int, program: str) -> float:
    """From a program that does nothing but miss in that way."""
    plain = run(bench, program, bench.workload, program, "--seconds=1")
    counted = count(bench, cache_mib, program, *plain.replay_options())
    misses = sum(block[kind] for block in counted.work[0].misses)
    return (plain.work[0].ended - plain.work[0].began) / misses


def choose(bench: Bench, arguments: Sequence[str], seed: int, rate: int) -> dict[int, float]:
    name = f"{''.join(arguments)}-{rate}-{seed}"
    profiler = bench.profiler(name, f"--rate={rate}")
    plain = run(bench, name, *profiler, "--", bench.workload, *arguments, f"--seed={seed}")
    budget = f"--fast={budget_blocks(plain) * BLOCK_BYTES}"
    report = json.loads(output(bench.membound, "report", bench.trace(name), "--json", budget))
    return dict(planned(report["placement"]["parts"], plain))


def spread(values: Sequence[float], digits: int) -> str:
    middle, low, high = (f"{100 * pick(values):.{digits}f}" for pick in (median, min, max))
    return f"{middle}% ({low} to {high})" if len(values) > 1 else f"{middle}%"


def score(bench: Bench, options: argparse.Namespace) -> None:
    cache_mib = options.cache or usable_cache_mib(bench)
    miss_ns = [
        time_of_a_miss(bench, cache_mib, kind, program)
        for kind, program in enumerate(MISS_KINDS.values())
    ]
    print_table("The time of a miss", list(MISS_KINDS), [[f"{ns:.1f} ns" for ns in miss_ns]])

    def rows() -> Iterator[list[str]]:
        for title, arguments in PROGRAMS.items():
            if not bench.wants(" ".join(arguments)):
                continue
            counted = count(bench, cache_mib, *arguments, f"--seed={COUNTED_SEED}")
            choices = (choose(bench, arguments, seed, options.rate) for seed in range(options.runs))
            scores = [Scores.of(choice, counted, miss_ns) for choice in choices]
            closed = [one.gap_closed for one in scores if one.gap_closed is not None]
            yield [
                title,
                f"{len(counted.blocks) * BLOCK_BYTES >> 20} MiB",
                f"{scores[0].first_touch:.1%}",
                f"{scores[0].counts:.1%}",
                spread([one.planner for one in scores], 1),
                f"{scores[0].best:.1%}",
                spread(closed, 0) if closed else "no gap",
            ]

    heading = ["Program", "Data", "First touch", "True counts", "Planner", "Best", "Gap closed"]
    title = f"The share of miss time that falls on slow memory, with a cache of {cache_mib} MiB"
    print_table(title, heading, rows())


def time_rounds(bench: Bench, _: argparse.Namespace) -> None:
    def row(blocks: int) -> list[str]:
        lines = output(bench.build / "planner-speed", str(blocks)).splitlines()
        first, *rounds = map(json.loads, lines)
        if rounds[-1]["hot_in_fast"] < 0.99:
            raise RuntimeError(f"with {blocks} blocks, the hot ones did not reach fast memory")
        deciding = [one["decide_ms"] for one in rounds]
        return [
            f"{blocks:,}",
            f"{median(deciding):.1f} ms ({min(deciding):.1f} to {max(deciding):.1f})",
            f"{first['decide_ms']:.1f} ms",
            f"{median(one['observe_ms'] for one in rounds):.2f} ms",
            f"{first['observe_ms']:.1f} ms",
        ]

    heading = ["Blocks", "A decision", "The first", "Observing them all", "The first time"]
    print_table("The CPU time to plan", heading, map(row, (1 << 13, 1 << 20)))


SECTIONS = {"score": score, "speed": time_rounds}


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench.placement", description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)}; default: both")
    add("--only", action="append", default=[], metavar="TEXT", help="programs with it; repeatable")
    add("--runs", type=int, default=3, metavar="N", help="profiled, of each program; default: 3")
    add("--rate", type=int, default=1000, metavar="HZ", help="of sampling; default: 1000")
    add("--cache", type=int, metavar="MIB", help="the last cache's size; default: as measured")
    add("--reuse", action="store_true", help="score earlier recordings, where there are any")
    add("--build", type=Path, default=Path("build"), metavar="DIR", help="membound's build")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"there is no section {min(unknown)}; there are {', '.join(SECTIONS)}")
    if options.runs < 1:
        parser.error("--runs must be 1 or more")
    results = options.build / "placement"
    bench = Bench(options.build, results, only=options.only, reuse=options.reuse)
    if not bench.workload.is_file():
        parser.error(f"there is no {bench.workload}: run `make bench-placement`")
    results.mkdir(exist_ok=True)
    try:
        for name in options.sections or SECTIONS:
            SECTIONS[name](bench, options)
    except (OSError, RuntimeError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
