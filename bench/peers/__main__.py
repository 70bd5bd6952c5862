"""Times membound beside its peers. Run it from the repository: python -m bench.peers"""

import argparse
import os
import sys
from pathlib import Path

from . import chart, report
from .cases import Case, all_cases
from .machine import GGML, IK
from .results import OURS, Run
from .targets import TARGETS

# Every library's memory then comes from one heap of huge pages that is never given back, so that
# neither weights nor temporaries cost a peer page faults.
MALLOC = f"glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold={1 << 40}"


def parse_options() -> tuple[argparse.Namespace, list[Case]]:
    parser = argparse.ArgumentParser("python -m bench.peers", description=__doc__)
    add = parser.add_argument
    add("--only", action="append", metavar="WORDS", help="cases with all these words; repeatable")
    add("--targets", action="store_true", help="only the cases that a target covers")
    add("--list", action="store_true", help="print the cases' names and stop")
    add("--threads", type=int, nargs="+", metavar="N", help="default: 1 2")
    add("--rounds", type=int, default=9, metavar="N", help="samples of each contender; default: 9")
    add("--smoke", action="store_true", help="tiny sizes, to try the harness")
    add("--json", type=Path, metavar="FILE", help="save the results")
    add("--chart", type=Path, metavar="FILE", help="draw them as SVG")
    add("--load", type=Path, metavar="FILE", help="report saved results, and measure nothing")
    add("--build", type=Path, default=Path("build/bench"), metavar="DIR", help="membound's build")
    add("--ggml", type=Path, default=GGML, metavar="FILE", help="ggml's libggml-cpu.so")
    add("--ik", type=Path, default=IK, metavar="FILE", help="ik_llama.cpp's libggml.so")
    options = parser.parse_args()

    options.threads = sorted(set(options.threads or (1, min(2, len(os.sched_getaffinity(0))))))
    if options.threads[0] < 1 or options.rounds < 2:
        parser.error("give at least 1 thread and 2 rounds")
    for path in (options.json, options.chart):
        if path and not path.parent.is_dir():
            parser.error(f"there is no folder {path.parent}")
    if options.load and not options.load.is_file():
        parser.error(f"there is no file {options.load}")
    if not (options.list or options.load or (options.build / "libmembound_peers.so").is_file()):
        parser.error(f"{options.build} has no libmembound_peers.so: run `make bench`")
    cases = [case for case in all_cases() if case.matches(options.only or [""])]
    if options.targets:
        cases = [case for case in cases if any(target.covers(case) for target in TARGETS)]
    if not cases:
        parser.error("no case has all those words; --list shows their names")
    return options, list(dict.fromkeys(map(Case.shrunk, cases))) if options.smoke else cases


def measure(options: argparse.Namespace, cases: list[Case]) -> Run:
    if MALLOC not in (tunables := os.environ.get("GLIBC_TUNABLES", "")):  # read at start-up only
        os.environ["GLIBC_TUNABLES"] = f"{tunables}:{MALLOC}".lstrip(":")
        os.execv(sys.executable, sys.orig_argv)
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # no workers in the background
    build = options.build.resolve()
    sys.path.insert(0, str(build / "python"))
    from .harness import Harness

    harness = Harness(build, options.ggml, options.ik, options.rounds)
    run = Run(harness.setting)
    if options.smoke:
        run.setting["sizes"] = "tiny, so the times mean nothing"
    print(report.heading())
    for result in harness.measure(cases, options.threads):
        run.add(result)
        print(*report.details(result), sep="\n", flush=True)
    return run


def main() -> int:
    options, cases = parse_options()
    if options.list:
        print(*(case.name for case in cases), sep="\n")
        return 0
    run = Run.load(options.load) if options.load else measure(options, cases)
    if options.json:
        run.save(options.json)
    if options.chart:
        options.chart.write_text(chart.draw(run))
    print(*report.summary(run), sep="\n")
    return any(name.startswith(OURS) for result in run.results for name in result.wrong)


if __name__ == "__main__":
    sys.exit(main())
