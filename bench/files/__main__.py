"""Times opening, converting, packing, saving and the command's text, beside peers and the limit."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from bench.peers.__main__ import MALLOC

ROOT = Path(__file__).resolve().parents[2]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.files", description=__doc__)
    add = parser.add_argument
    add("--only", action="append", metavar="WORDS", help="cases with all these words; repeatable")
    add("--threads", type=int, default=1, metavar="N", help="default: 1")
    add("--rounds", type=int, default=5, metavar="N", help="samples of each contender; default: 5")
    add("--model", type=Path, metavar="FILE", help="a .safetensors file to convert whole")
    add("--smoke", action="store_true", help="tiny sizes, to try the harness")
    add("--build", type=Path, default=ROOT / "build", metavar="DIR", help="membound's build")
    given = parser.parse_args()
    if given.threads < 1 or given.rounds < 2:
        parser.error("give at least 1 thread and 2 rounds")
    if MALLOC not in (tunables := os.environ.get("GLIBC_TUNABLES", "")):  # read at start-up only
        os.environ["GLIBC_TUNABLES"] = f"{tunables}:{MALLOC}".lstrip(":")
        os.execv(sys.executable, sys.orig_argv)
    os.environ["GLIBC_TUNABLES"] = tunables.replace(MALLOC, "")  # the command gets the defaults
    sys.path.insert(0, str(given.build.resolve() / "python"))
    from . import converting, opening, saving, text
    from .bench import HEADING, Bench

    with tempfile.TemporaryDirectory(prefix="membound-files-") as folder:
        bench = Bench(given.build.resolve(), Path(folder), given.threads, given.smoke, given.model)
        print(HEADING)
        for group in opening, converting, saving, text:
            for name, make in group.cases(bench):
                if any(set(words.split()) <= set(name.split()) for words in given.only or [""]):
                    print(bench.row(name, make(), given.rounds), flush=True)


if __name__ == "__main__":
    main()
