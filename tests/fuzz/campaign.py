"""Runs the fuzz targets. docs/testing.md describes them.

python -m tests.fuzz.campaign BUILD [--seconds N | --runs N] [TARGET...]
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.fuzz import seeds

# Targets write a file for each input, which is quickest in memory.
SCRATCH = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None


def write_seeds(target, command, folder, scratch):
    """Returns the options that give libFuzzer the seeds, in a fixed order, and the dictionary."""
    make, sources = seeds.TARGETS[target]
    inputs = list(make(seeds.Command(command, scratch)))
    paths = [folder / f"seed-{i}" for i in range(len(inputs))]
    for path, data in zip(paths, inputs, strict=True):
        path.write_bytes(data)
    (folder / "seeds").write_text(",".join(map(str, paths)))
    (folder / "dictionary").write_text(seeds.dictionary(sources))
    longest = max(512, 256 + max(map(len, inputs)))
    return [f"-seed_inputs=@{folder}/seeds", f"-dict={folder}/dictionary", f"-max_len={longest}"]


def fuzz(target, given):
    folder = given.build / "tests/fuzz" / target
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=SCRATCH) as scratch:
        options = write_seeds(target, given.build / "membound", folder, scratch)
        options += [f"-artifact_prefix={folder}/", "-print_final_stats=1", "-close_fd_mask=2"]
        if given.runs:
            options += ["-seed=1", f"-runs={given.runs}", "-keep_seed=1"]
            options += ["-use_cmp=0"]  # which would bring the scratch folder's name into inputs
        else:
            options += [f"-max_total_time={given.seconds}", "-timeout=100"]
            options += ["-entropic_scale_per_exec_time=1", str(folder / "corpus")]
        done = subprocess.run(
            [folder.with_name("fuzz"), f"--target={target}", *options],
            env=os.environ | {"TMPDIR": scratch, "DEBUGINFOD_URLS": ""},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
    (folder / "log").write_text(done.stdout)
    if done.returncode != 0:
        print(f"{target} failed:\n{done.stdout[-8000:]}", flush=True)
        print(f"To repeat it: {folder.parent}/fuzz --target={target} FILE", flush=True)
        return False
    runs, kept = re.findall(r"#(\d+)\s+DONE.* corp: (\d+)", done.stdout)[-1]
    print(f"{target}: no fault in {int(runs):,} inputs, of which {kept} were kept", flush=True)
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=lambda path: Path(path).resolve(), help="with sanitizers")
    parser.add_argument("targets", nargs="*", help=f"by default all: {', '.join(seeds.TARGETS)}")
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    parser.add_argument("--runs", type=int, help="try so many inputs, the same ones each time")
    given = parser.parse_intermixed_args()
    if unknown := set(given.targets) - set(seeds.TARGETS):
        parser.error(f"there is no target {min(unknown)}; there are {', '.join(seeds.TARGETS)}")
    if given.runs and not (given.build / "tests/fuzz/fuzz").exists():
        print("skipped: fuzzing needs libFuzzer, which comes with clang's run-time libraries")
        return
    with ThreadPoolExecutor(int(os.environ.get("JOBS", "1"))) as pool:
        passed = list(pool.map(lambda target: fuzz(target, given), given.targets or seeds.TARGETS))
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
