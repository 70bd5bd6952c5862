"""The command beside a NumPy script: whole processes, from .npy files to a .npy file."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from .data import BIAS, Work
from .race import Array, Contender, python_loop
from .results import OURS

# For each operation: the command, its options with their files, and the same in NumPy.
JOBS = {
    "gather": ("gather", {"ids": "ids"}, "table.take(ids, 0)"),
    "bag": ("bag", {"ids": "ids"}, "table.take(ids, 0).sum(1)"),
    "gated_mean": (
        "engram",
        {"ids": "ids", "hidden": "x", "gate": "gate"},
        f"x + table.take(ids, 0).mean(1) / (1 + np.exp(-np.vecdot(x, gate)[:, None] - {BIAS}))",
    ),
    "gemv": ("gemv", {"x": "x"}, "x @ table.T"),
}


def contenders(work: Work, command: Path, threads: int) -> Iterator[Contender]:
    data = work.data

    def save_table() -> Path:
        folder = Path(data.enter_context(tempfile.TemporaryDirectory(prefix="membound-peers-")))
        np.save(folder / "table.npy", data.stored.view(np.float32))
        return folder

    folder = data.once("folder", save_table)
    verb, options, formula = JOBS[work.case.operation]
    ours = [str(command), verb, "table.npy", "-o", "out.npy", "--threads", str(threads)]
    script = ["import numpy as np", "table = np.load('table.npy', 'r')"]
    for option, name in options.items():
        np.save(folder / name, {"ids": work.ids[0], "x": work.x, "gate": work.gate}[name])
        ours += [f"--{option}", f"{name}.npy"]
        script.append(f"{name} = np.load('{name}.npy')")
    script.append(f"np.save('out.npy', {formula})")
    environment = os.environ | {"OPENBLAS_NUM_THREADS": str(threads)}
    start = partial(subprocess.run, cwd=folder, env=environment, check=True)

    def answer(arguments: list[str]) -> Array:
        (folder / "out.npy").unlink(missing_ok=True)
        start(arguments)
        return np.asarray(np.load(folder / "out.npy"))

    for family, name, arguments in (
        (OURS, "membound command", ours),
        ("NumPy", "NumPy script", [sys.executable, "-c", "\n".join(script)]),
    ):
        contender = python_loop(family, name, "process", start, [(arguments,)], pool=name)
        contender.answer = partial(answer, arguments)
        yield contender
