"""Runs every verb of the command at a usual size, and at ten times that along one axis at a time.
Fails if CPU time or peak memory grows much faster than the input."""

import argparse
import contextlib
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from .cases import CASES, Case

ROOT = Path(__file__).resolve().parents[2]
# Ten times the input may cost so much more: caches are outgrown, and sorting has its logarithm.
MOST_GROWTH = 16
# A process inherits the peak memory of the one that starts it, so a small one has to.
STARTER = """import os, sys
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
child = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, usage = os.wait4(child, 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
sys.exit(status != 0)"""


class Cost(NamedTuple):
    seconds: float
    mebibytes: float


def measure(command: Path, case: Case, size: int, repeats: int) -> Cost:
    with tempfile.TemporaryDirectory(prefix="membound-growth-") as folder, contextlib.chdir(folder):
        line = [sys.executable, "-IS", "-c", STARTER, str(command), *shlex.split(case.make(size))]
        costs = []
        for _ in range(repeats):
            done = subprocess.run(line, capture_output=True, text=True)
            if done.returncode:
                raise SystemExit(f"{case.verb}, with {size} {case.axis}: {done.stderr}")
            costs.append(Cost(*map(float, done.stdout.split())))
        return min(costs)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.growth", description=__doc__)
    add = parser.add_argument
    add("--only", action="append", metavar="WORDS", help="cases with all these words; repeatable")
    add("--repeats", type=int, default=3, metavar="N", help="runs, of which the least counts")
    add("--scale", type=float, default=1, metavar="F", help="multiplies the usual sizes")
    add("--build", type=Path, default=ROOT / "build", metavar="DIR", help="membound's build")
    given = parser.parse_args()
    command = given.build.resolve() / "membound"
    # A thread that waits for another spins, and would count that as work.
    os.environ.update(MEMBOUND=str(command), OMP_WAIT_POLICY="passive")
    print("| Command | Axis | Usual size | CPU ms | At ten times | Peak MiB | At ten times |")
    print("|---" * 7 + "|")
    too_fast = []
    for case in CASES:
        name = f"{case.verb} {case.axis}"
        if not any(set(words.split()) <= set(name.split()) for words in given.only or [""]):
            continue
        size = max(round(case.size * given.scale), 1)
        usual, large = (measure(command, case, n, max(given.repeats, 1)) for n in (size, 10 * size))
        growth = large.seconds / usual.seconds, large.mebibytes / usual.mebibytes
        print(
            f"| `{case.verb}` | {case.axis} | {size:,} | {usual.seconds * 1e3:.0f} | "
            f"{growth[0]:.1f}x | {usual.mebibytes:.0f} | {growth[1]:.1f}x |",
            flush=True,
        )
        if max(growth) > MOST_GROWTH:
            too_fast.append(name)
    if too_fast:
        print(f"\nOver {MOST_GROWTH}x: {'; '.join(too_fast)}")
    return bool(too_fast)


if __name__ == "__main__":
    sys.exit(main())
