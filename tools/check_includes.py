"""Checks that each folder includes only what it may. Usage: check_includes.py [ROOT]"""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

PUBLIC = "include"
FOUNDATION = ("src/base", "src/platform")

# What each folder may include, besides its own headers and the public ones. The folders tests/
# and bench/ may include anything.
RULES: dict[str, tuple[str, ...]] = {
    PUBLIC: (),
    "src/base": (),
    "src/platform": ("src/base",),
    "src/codec": FOUNDATION,
    "src/files": (*FOUNDATION, "src/codec"),
    "src/kernels": (*FOUNDATION, "src/codec"),
    "src/trace": FOUNDATION,
    "src/dpu": FOUNDATION,
    "src/profile": (*FOUNDATION, "src/trace"),
    "src/placement": (*FOUNDATION, "src/trace"),
    "src/analysis": FOUNDATION,
    "src/planner": (*FOUNDATION, "src/analysis"),
    "src/tier": (*FOUNDATION, "src/profile"),
    "src/report": FOUNDATION,
    "src/layout": (*FOUNDATION, "src/codec", "src/kernels", "src/trace"),
    "src/device": (*FOUNDATION, "src/codec"),
    "src/table": (
        *FOUNDATION,
        "src/codec",
        "src/device",
        "src/files",
        "src/kernels",
        "src/placement",
        "src/trace",
    ),
    "src/engram": (*FOUNDATION, "src/codec", "src/device", "src/files", "src/kernels", "src/table"),
    "backends/cuda": (*FOUNDATION, "src/codec", "src/device", "src/kernels"),
    "backends/dpu": (*FOUNDATION, "src/codec", "src/device"),
    "cli": ("bench/bench.h",),
    "preload": ("src/platform/clock.h", "src/profile/allocation_ring.h"),
    "mpi": ("src/base/options.h",),
    "python": (),
    "examples": (),
}

SEARCH_PATH = (PUBLIC, "src", "bench", ".")
INCLUDE = re.compile(r'\s*#\s*include\s*[<"]([^>"]+)[>"]')


def resolve(root: Path, source: Path, name: str) -> Path | None:
    """The project's file that an #include names, or None for a system header."""
    for folder in (source.parent, *map(Path, SEARCH_PATH)):
        candidate = Path(os.path.normpath(folder / name))
        if (root / candidate).is_file():
            return candidate
    return None


def faults_in(root: Path, source: Path) -> Iterator[str]:
    folder = next((folder for folder in RULES if source.is_relative_to(folder)), None)
    if folder is None:
        yield f"{source}: its folder has no row in the table of {Path(__file__).name}"
        return
    allowed = (folder, PUBLIC, *RULES[folder])
    lines = (root / source).read_text(encoding="utf-8").splitlines()
    for number, line in enumerate(lines, start=1):
        match = INCLUDE.match(line)
        target = resolve(root, source, match[1]) if match else None
        if target and not any(target.is_relative_to(place) for place in allowed):
            yield f"{source}:{number}: {folder} may not include {target}"


def main(root: Path) -> int:
    tops = sorted({Path(folder).parts[0] for folder in RULES})
    paths = [path for top in tops for path in sorted((root / top).rglob("*"))]
    sources = [path for path in paths if path.suffix in (".c", ".h", ".cu", ".cuh")]
    faults = [fault for path in sources for fault in faults_in(root, path.relative_to(root))]
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent.parent))
