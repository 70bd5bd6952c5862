"""How the CPU time and the memory of reporting and of profiling grow with the job."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .bench import Bench, output, print_table

USUAL = {"samples": 300_000, "mappings": 1000, "objects": 10_000, "threads": 100, "processes": 100}
SMALL = {"samples": 3000, "mappings": 30, "objects": 100, "threads": 1, "processes": 1}
FORMS = {"Text": [], "JSON": ["--json"], "HTML": ["--html=-"], "CSV": ["--samples"]}
CROWDS = {"mappings": 5000, "allocations": 5000, "threads": 200, "processes": 200}


@dataclass(frozen=True)
class Usage:
    seconds: float
    mib: int  # no less than this process has, which the child is at first

    def __str__(self) -> str:
        return f"{1000 * self.seconds:.0f} ms, {self.mib} MiB"


def usage_of(command: list[str | Path], printed: int = subprocess.DEVNULL) -> Usage:
    with subprocess.Popen(command, stdout=printed) as process:
        _, process.returncode, used = os.wait4(process.pid, 0)
    if process.returncode:
        raise RuntimeError(f"`{' '.join(map(str, command))}` failed")
    return Usage(used.ru_utime + used.ru_stime, used.ru_maxrss >> 10)


def reports(bench: Bench) -> Iterator[list[str]]:
    cases = {"small": SMALL, "usual": USUAL}
    cases |= {f"10x {name}": USUAL | {name: 10 * count} for name, count in USUAL.items()}
    cases["10x all"] = {name: 10 * count for name, count in USUAL.items()}
    trace = bench.trace("growth")
    for case in filter(bench.wants, cases):
        output(bench.build / "trace-maker", trace, *map(str, cases[case].values()))
        usages = (usage_of([bench.membound, "report", trace, *form]) for form in FORMS.values())
        yield [case, *map(str, usages)]


def profile_crowd(bench: Bench, kind: str, count: int) -> str:
    options = ["--quiet", *(["--allocations"] if kind == "allocations" else [])]
    program: list[str | Path] = [bench.workload, "crowd", f"--pattern={kind}", f"--rounds={count}"]
    with tempfile.TemporaryFile() as printed:
        both = usage_of([*bench.profiler("growth", *options), "--", *program], printed.fileno())
        printed.seek(0)
        own = json.load(printed)["cpu_seconds"]
    return f"{1000 * (both.seconds - own):.0f} ms, beside the program's {1000 * own:.0f}"


def run(bench: Bench) -> None:
    print_table("A report's CPU time and peak memory", ["Trace", *FORMS], reports(bench))
    rows = (
        [f"{count:,} {kind}", *(profile_crowd(bench, kind, count * times) for times in (1, 10))]
        for kind, count in CROWDS.items()
        if bench.wants(f"crowd of {kind}")
    )
    print_table("The profiler's CPU time", ["A crowd of", "So many", "Ten times as many"], rows)
