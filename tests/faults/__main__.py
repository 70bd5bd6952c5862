"""Spoils calls in turn, prints the counts, and fails if any run was wrong."""

import argparse
import fnmatch
import os
import queue
import re
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .cases import CASES
from .runs import ROOT, Bench, function_at, may_mount
from .verdicts import aged, judge

TRANSFERS = ("read", "pread", "write", "pwrite")
ACTIONS = ("fail", "exhaust", "shorten", "interrupt", "kill", "empty", "trim", "fill")
PAGE = os.sysconf("SC_PAGE_SIZE")


def actions_for(case, call, clean):
    yield "fail"
    if call.name != "close":
        yield "exhaust"
    if call.name in TRANSFERS:
        yield "shorten"
    if call.name in (*TRANSFERS, "io_uring_submit_and_wait", "fallocate", "fdatasync"):
        yield "interrupt"
    if call.needs == "output" and clean.files:
        yield "kill"
    if case.maps:
        yield from ("empty", "trim")


def place_of(case, call, action, quick):
    """Faults in one place test the same code."""
    if action in ("empty", "trim"):
        return case.name, call.stack[-4:] if quick else call.stack[-6:]
    if quick:
        return call.name, call.stack[: 2 if action == "fail" else 1]
    return call.name, call.stack, call.route if action == "fail" else ""


def faults_of(case, clean, options, tried):
    """`tried` counts the faults so far by their place in the code."""
    numbers, repeats = Counter(), 1 if case.slow else options.repeats
    for call in clean.calls:
        numbers[call.name] += 1
        for action in actions_for(case, call, clean):
            place = place_of(case, call, action, options.quick)
            tried[action, place] += 1
            if action in options.actions and tried[action, place] <= repeats:
                yield f"{action} {call.name} {numbers[call.name]}"


def full_disks(case, old_files, options):
    """Disks that hold the old files, with room for ever more of the new ones."""
    pages = sum(-(-len(contents) // PAGE) for contents in old_files.values())
    if pages and "fill" in options.actions and may_mount() and not case.is_python:
        for free in range(0, pages, pages // 2 + 1 if options.quick else 1):
            yield f"fill disk {(pages + free) * PAGE}"


class Sweep:
    def __init__(self, options, scratch, in_memory):
        self.options, self.benches = options, queue.LifoQueue()
        self.counts, self.tried, self.findings = Counter(), Counter(), defaultdict(list)
        inputs = self.inputs = scratch / "inputs"
        inputs.mkdir()
        make = [sys.executable, "-m", "tests.faults.inputs", options.build / "membound"]
        subprocess.run(make, cwd=inputs, env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True)
        for number in range(options.jobs):
            self.benches.put(Bench(options.build, inputs, in_memory / str(number)))

    def close(self):
        while not self.benches.empty():
            self.benches.get().close()

    def run(self, case, fault, old_files):
        bench = self.benches.get()
        try:
            return bench.run(case, fault, old_files)
        finally:
            self.benches.put(bench)

    def note(self, problem, case, fault, run):
        stack = run.calls[0].stack[:4] if run.calls else ()
        message = re.sub("[0-9]+|'.*'|[^ ]*[./][^ ]+", "", run.stderr.partition("\n")[0])
        self.findings[problem, message or stack[:1]].append((case.name, fault, stack, run.stderr))

    def sweep(self, case, pool):
        old_files = aged(self.run(case, "none", {}).files)
        clean = self.run(case, "survey", old_files)
        if clean.status != case.refused:
            return self.note(f"its status is {clean.status} with no fault", case, "none", clean)
        faults = [*faults_of(case, clean, self.options, self.tried)]
        faults += full_disks(case, old_files, self.options)
        faults = [self.options.fault] if self.options.fault else faults
        runs = pool.map(lambda fault: self.run(case, fault, old_files), faults)
        for fault, run in zip(faults, runs, strict=True):
            action = fault.split()[0]
            if not run.calls and action != "fill":
                continue  # with threads or sampling, that call may not come again
            self.counts[action] += 1
            for problem in judge(case, action, run, clean, old_files):
                self.note(problem, case, fault, run)
        if self.options.verbose:
            left = [" from ".join([what, *map(function_at, site)]) for what, *site in clean.left]
            print(f"{case.name}: {len(clean.calls)} calls, {len(faults)} faults; keeps", *set(left))

    def crowd(self, program):
        bench = Bench(self.options.build, self.inputs, self.inputs.with_name(program))
        if bench.crowd(program, 2 if self.options.quick else 50):
            sys.exit(f"{program} failed")

    def report(self):
        if not may_mount():
            print("skipped: full disks, since this user may not mount one")
        for (problem, _), found in self.findings.items():
            name, fault, stack, stderr = found[0]
            print(f"\n{problem}, in {len(found)} runs such as: {name} --fault '{fault}'")
            print("    at", " < ".join(map(function_at, stack)))
            for line in stderr.splitlines()[: 40 if self.options.fault else 2]:
                print("   ", line)
        counts = ", ".join(f"{self.counts[action]} {action}" for action in ACTIONS)
        print(f"{self.counts.total()} faults ({counts}): {len(self.findings)} findings")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument("cases", nargs="*", default=["*"], help="patterns, such as 'gather/*'")
    parser.add_argument("--build", type=lambda path: Path(path).resolve(), default=ROOT / "build")
    parser.add_argument("--quick", action="store_true", help="the subset that `make test` runs")
    parser.add_argument("--races", action="store_true", help="also run under ThreadSanitizer")
    parser.add_argument("--repeats", type=int, help="the most faults for one stack of callers")
    parser.add_argument("--actions", type=lambda text: text.split(","), default=ACTIONS)
    parser.add_argument("--fault", help="only this one, such as 'fail malloc 12'")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    options.repeats = options.repeats or (1 if options.quick else sys.maxsize)
    memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with (
        tempfile.TemporaryDirectory() as scratch,
        tempfile.TemporaryDirectory(dir=memory) as in_memory,
        ThreadPoolExecutor(options.jobs) as pool,
    ):
        sweep = Sweep(options, Path(scratch), Path(in_memory))
        for case in CASES:
            wanted = any(fnmatch.fnmatch(case.name, pattern) for pattern in options.cases)
            if wanted and not (options.quick and case.slow and case.name not in options.cases):
                sweep.sweep(case, pool)
        if options.cases in (["*"], ["crowd"]):
            sweep.crowd("crowd")
        if options.races:
            sweep.crowd("race_crowd")
        sweep.close()
    sweep.report()
    return bool(sweep.findings)


sys.exit(main())
