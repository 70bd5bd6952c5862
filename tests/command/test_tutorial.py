"""The tutorial's commands as it gives them, on fewer pages, and its ranks against NumPy's."""

import os
import re
import subprocess

import numpy as np
import pytest
from layout_support import ROOT, run, sanitizer_flags

PAGES = 3000


def best_page():
    mixed = np.arange(1, 8 * PAGES + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    high = (mixed ^ mixed >> 31) * np.uint64(0xD6E8FEB86659FD93) >> 32
    sources = ((high * high >> 32) * PAGES >> 32).astype(int).reshape(PAGES, 8)
    links_out = np.bincount(sources.ravel(), minlength=PAGES)
    rank = np.full(PAGES, 1 / PAGES)
    for _ in range(10):
        rank = 0.15 / PAGES + 0.85 * (rank[sources] / links_out[sources]).sum(axis=1)
    return rank.argmax(), rank.max()


def test_the_tutorial(membound, tmp_path):
    if sanitizer_flags(membound):
        pytest.skip("it runs once, with the plain command")
    for name in ("examples", "include"):
        (tmp_path / name).symlink_to(ROOT / name)
    (tmp_path / "build").mkdir()
    (tmp_path / "build" / "membound").symlink_to(membound.path)
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "tutorial.md").read_text(), re.S)
    script = re.sub(r"(\./plain|\./laid_out)$", rf"\1 {PAGES}", "".join(blocks), flags=re.M)
    # Tuning has tests of its own; here it only has to accept the line and build the program.
    script = script.replace("--run '{} 500000'", f"--run '{{}} {PAGES}' --only --layout '* soa'")
    environment = {name: value for name, value in os.environ.items() if name != "MEMBOUND_TRACE"}
    said = run("bash", "-ec", script, env=environment, stdin=subprocess.DEVNULL).stdout

    page, rank = best_page()
    answers = re.findall(r"best: https://example.org/(\d+), with rank (\S+)", said)
    assert len(answers) == 4 and len(set(answers)) == 1
    assert (int(answers[0][0]), float(answers[0][1])) == (page, pytest.approx(rank, rel=1e-4))
    assert "best: * soa" in said
