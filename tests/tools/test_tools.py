"""The scripts behind the Makefile."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[2] / "tools"


@pytest.mark.parametrize(
    ("source", "include", "fault"),
    [
        ("src/files/a.c", '"codec/codec.h"', ""),
        ("src/files/a.c", "<stdio.h>", ""),
        ("cli/a.c", "<bench.h>", ""),
        ("cli/a.c", "<membound/table.h>", ""),
        ("src/codec/a.c", '"table/table.h"', ":1: src/codec may not include src/table/table.h"),
        ("src/kernels/avx2/a.c", '"../../table/table.h"', "may not include src/table/table.h"),
        ("cli/a.c", "<codec/codec.h>", "cli may not include src/codec/codec.h"),
        ("cli/a.c", '"timer.h"', "cli may not include bench/timer.h"),
        ("src/novel/a.c", "<stdio.h>", "has no row in the table"),
    ],
)
def test_include_directions(tmp_path, source, include, fault):
    headers = "src/codec/codec.h src/table/table.h bench/bench.h bench/timer.h"
    files = dict.fromkeys([*headers.split(), "include/membound/table.h"], "")
    for name, text in {**files, source: f"#include {include}\n"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    command = [sys.executable, TOOLS / "check_includes.py", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == bool(fault)
    assert fault in done.stderr


@pytest.fixture
def install(tmp_path):
    """Runs install-packages on a mock system that lacks only ninja, with a given apt-get."""

    def script(name, body):
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)

    for name in ("bash", "sh", "env", "mktemp", "rm", "cat", "cp", "flock"):
        os.symlink(shutil.which(name), tmp_path / name)
    script("cc", "cat")
    script("cmake", "")
    script("sudo", 'shift; exec "$@"')

    def run(apt_get, *arguments):
        script("apt-get", apt_get)
        return subprocess.run(
            [TOOLS / "install-packages", *arguments, "build"],
            **{"stdin": subprocess.DEVNULL, "capture_output": True, "text": True},
            env={"PATH": str(tmp_path)},
            cwd=tmp_path,
        )

    return run


def test_installs_only_what_is_missing_and_only_once(install):
    apt_get = 'echo "$@"; [ "$1" = update ] || cp cmake ninja'
    done = install(apt_get)
    assert done.returncode == 0
    assert done.stdout == "update\ninstall -y --no-install-recommends ninja-build\n"
    again = install(apt_get)
    assert (again.returncode, again.stdout, again.stderr) == (0, "", "")


@pytest.mark.parametrize(("apt_get", "options"), [("exit 100", []), ("echo ran", ["--check"])])
def test_prints_the_command_where_it_may_not_install(install, apt_get, options):
    done = install(apt_get, *options)
    assert (done.returncode, done.stdout) == (1, "")
    assert "apt-get install -y --no-install-recommends ninja-build" in done.stderr


def test_several_jobs_get_one_command(install):
    said = install("", "--check", "arm64").stderr
    assert said.count("apt-get install") == 1 and "ninja-build qemu-user" in said
    assert install("", "armv7").returncode == 2
