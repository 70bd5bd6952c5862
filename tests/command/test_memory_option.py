"""--memory, and tables that are packed for disk."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

MIB = 2**20


def disk_stats(membound, *arguments):
    return json.loads(membound(*arguments, "--stats", "/dev/stderr").stderr)["disk"]


@pytest.mark.parametrize(
    ("typed", "size"),
    [
        ("2G", 2**31),
        ("2gib", 2**31),
        ("2Gi", 2**31),
        ("2 GB", 2 * 10**9),
        ("1.1GB", 11 * 10**8),
        (".5g", 2**29),
        ("512M", 2**29),
        ("900k", 900 * 1024),
        ("1T", 2**40),
        ("2e6", 2 * 10**6),
        ("3000000B", 3 * 10**6),
    ],
)
def test_sizes(membound, small, typed, size):
    assert disk_stats(membound, "gather", small, "--ids", 0, "--memory", typed)["memory"] == size


@pytest.mark.parametrize(
    "typed",
    ["0", "-1G", "1,5G", "G", "2X", "2GG", "2E", "0x10", "nan", "1e30", "5%", "1.2.3M", "0.1"],
)
def test_what_is_no_size(membound, small, typed):
    message = membound.fails("gather", small, "--ids", 0, f"--memory={typed}", status=2)
    assert f"such as 512M or 1.5G, not '{typed}'" in message


def test_statistics(membound, small):
    run = ("bag", small, "--ids", "0 1 -1\n1", "--padding-id", -1)
    assert disk_stats(membound, *run) is None
    stats = disk_stats(membound, *run, "--memory", "1M")
    assert stats["lookups"] == 3
    assert min(stats["hot_rows"], stats["reads"], stats["read_bytes"]) > 0
    assert disk_stats(membound, *run, "--memory", "1M", "--no-hot-tier")["hot_rows"] == 0
    assert "too small" in membound.fails(*run, "--memory", 2)


@pytest.mark.parametrize(
    "run",
    [
        ("gather", "--ids", "3 0 3"),
        ("engram", "--ids", "0 1", "--hidden", "1 2", "--gate", "0 1"),
        ("gemv", "--x", "1 2"),
    ],
)
def test_a_cap_changes_no_result(printed, small, run):
    assert printed(*run, small, "--memory", "1M") == printed(*run, small)


@pytest.mark.parametrize("how", ["fixed", "offsets", "last offset"])
def test_bags_that_are_made_in_parts(membound, saved, npy, rng, how):
    table = npy("table", rng.standard_normal((50, 4096)), np.float32)
    ids = rng.integers(-1, 50, (2, 300, 3) if how == "fixed" else 1800)
    run = ["bag", table, "--ids", npy("ids", ids), "--padding-id", -1, "--mode", "mean"]
    run += ["--weights", npy("weights", rng.random(ids.shape))]
    if how != "fixed":
        offsets = np.sort(np.append(0, rng.integers(0, 1700, 600)))
        run += ["--offsets", npy("offsets", offsets)]
        run += ["--include-last-offset"] * (how == "last offset")
    assert np.array_equal(saved(*run, "--memory", "4M"), saved(*run))
    if how != "fixed":
        offsets[-1] = -5
        npy("offsets", offsets)
        assert "offset -5 at position 600" in membound.fails(*run, "--memory", "4M")


def peak_bytes(membound, *arguments):
    """Measured from a small process, since a child starts with its parent's peak."""
    code = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    line = [sys.executable, "-S", "-c", code, membound.path, *map(str, arguments)]
    return 1024 * int(subprocess.check_output(line).split()[-1])


@pytest.mark.parametrize("command", ["gather", "bag"])
def test_resident_memory_stays_under_the_cap(membound, sparse, npy, rng, command):
    if b"__asan_init" in membound.path.read_bytes():
        pytest.skip("a sanitizer takes memory of its own")
    table = sparse("huge.npy", (50_000_000, 1024))
    ids = npy("ids", rng.integers(0, 50_000_000, (20_000, 1)))
    run = (command, table, "--ids", ids, "--memory", "16M", "-o", "out.npy")
    assert peak_bytes(membound, *run) < (16 + 16) * MIB
    assert os.path.getsize("out.npy") > 20_000 * 4096
    os.remove("out.npy")


@pytest.mark.parametrize("to", [(), ("--to", "q8_0"), ("--to", "i8", "--block", 32)])
def test_packing_for_disk_keeps_the_values(membound, saved, rng, to):
    values = rng.integers(-100, 100, (70, 96), np.int8)
    save_file({"w": values, "w_scale": rng.random((70, 1), np.float32)}, "in.safetensors")
    summary = membound("convert", "in.safetensors", *to, "--pack", "disk", "-o", "disk.safetensors")
    assert "packed for disk" in summary.stdout
    assert load_file("disk.safetensors")["w"].shape == (70, 128)
    membound("convert", "in.safetensors", "--tensor", "w", *(to or ("--to", "f32")), "-o", "a.gguf")
    expected = saved("gather", "a.gguf", "--ids", "69 0 7")
    found = saved("gather", "disk.safetensors", "--ids", "69 0 7", "--memory", "1M")
    assert np.array_equal(found, expected)


def test_packing_for_disk_needs_safetensors(membound, small):
    assert ".safetensors" in membound.fails("convert", small, "--pack", "disk", "-o", "a.npy")
    assert not Path("a.npy").exists()
