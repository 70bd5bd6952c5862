"""Running one case under one fault."""

import json
import os
import re
import select
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PATIENCE = 120
SANITIZER_OPTIONS = "exitcode=99:verify_asan_link_order=0:detect_leaks=0:handle_sigbus=0"

# Runs a program on a disk of $1 bytes that only it can see, and copies the files there and back.
ON_SMALL_DISK = """
mount -t tmpfs -o size=$1 none ../disk && cp -r . ../disk && cd ../disk || exit 77
shift; env "$@"; rm -f ../work/*; cp -r . ../work"""
IN_OWN_MOUNTS = ["unshare", "--map-root-user", "--mount"]


@cache
def may_mount():
    trial = [*IN_OWN_MOUNTS, "mount", "-t", "tmpfs", "none", str(ROOT / "docs")]
    return shutil.which("unshare") and not subprocess.run(trial, capture_output=True).returncode


@dataclass(frozen=True)
class Call:
    name: str
    needs: str
    stack: tuple  # our frames from the innermost, each as FILE+OFFSET
    route: str  # a digest of the way from those to the call, through other libraries


@dataclass
class Run:
    status: int
    stdout: bytes
    stderr: str
    files: dict
    calls: list  # all of them in a survey, and otherwise the one that was spoilt
    left: list  # of ("memory", FILE+OFFSET) and the like


@cache
def function_at(frame):
    path, offset = frame.rsplit("+", 1)
    found = subprocess.run(["addr2line", "-fpse", path, offset], capture_output=True, text=True)
    return re.sub(r" at (\?\?|\S*):[?0]$", "", found.stdout.strip()) or frame


class Server:
    """A process that runs a fork of itself for each line that it is given."""

    def __init__(self, command, folder, env):
        pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
        self.process = subprocess.Popen(command, cwd=folder, env=env, process_group=0, **pipes)

    def ask(self, line):
        """Returns the fork's exit status."""
        os.write(self.process.stdin.fileno(), f"{line}\n".encode())
        if not select.select([self.process.stdout], [], [], PATIENCE)[0]:
            os.killpg(self.process.pid, signal.SIGKILL)
            sys.exit(f"{shlex.join(map(str, self.process.args))} hung under: {line}")
        return int(self.process.stdout.readline())

    def close(self):
        self.process.communicate()


class Bench:
    """A copy of the inputs, with a folder to run in. For one thread."""

    def __init__(self, build, inputs, home):
        self.build, self.inputs, self.home = build, inputs, home
        shutil.copytree(inputs, home)
        self.folder, self.log = home / "work", home / "log"
        self.streams = [home / "stdout", home / "stderr"]
        self.folder.mkdir()
        (home / "disk").mkdir()
        self.server, self.served = None, None
        self.env = os.environ | {
            "LD_PRELOAD": str(build / "tests/faults/libinject.so"),
            "LD_BIND_NOW": "1",  # once, and not in each fork
            "MALLOC_PERTURB_": "165",  # so that a use after free shows without a sanitizer
            "OMP_NUM_THREADS": "1",
            "ASAN_OPTIONS": SANITIZER_OPTIONS,
            "UBSAN_OPTIONS": "exitcode=99",
        }

    def close(self):
        if self.server:
            self.server.close()
        self.server, self.served = None, None

    def command(self, case):
        if case.line:
            return [self.build / "membound", *shlex.split(case.line)]
        return [self.build / "tests/faults/scenarios", case.name.removeprefix("c/")]

    def run(self, case, fault, old_files):
        """Runs the case where `old_files` are, with a fault such as "fail malloc 3"."""
        for path in self.folder.iterdir():
            path.unlink()
        for name, contents in old_files.items():
            (self.folder / name).write_bytes(contents)
        self.log.write_text("")
        status = (self.in_python if case.is_python else self.in_program)(case, fault)
        stdout, stderr = (path.read_bytes() for path in self.streams)
        if fault.startswith(("empty", "trim")):
            shutil.copyfile(self.inputs / case.maps, self.home / case.maps)
        files = {path.name: path.read_bytes() for path in self.folder.iterdir()}
        return Run(status, stdout, stderr.decode(errors="replace"), files, *self.read_log(case))

    def start_program(self, case, disk_bytes=None):
        (self.home / "stdin").write_bytes(
            (self.home / case.stdin).read_bytes() if case.stdin else b""
        )
        places = {"LOG": self.log, "HOME": self.home, "VICTIM": self.home / case.maps}
        env = self.env | case.env | {f"FAULT_{key}": str(path) for key, path in places.items()}
        command = self.command(case)
        if disk_bytes:
            on_disk = [*IN_OWN_MOUNTS, "sh", "-c", ON_SMALL_DISK, "sh", disk_bytes]
            command = [*on_disk, f"LD_PRELOAD={env.pop('LD_PRELOAD')}", *command]
        return Server(command, self.folder, env)

    def in_program(self, case, fault):
        if fault.startswith("fill"):
            with closing(self.start_program(case, fault.split()[-1])) as server:
                return server.ask(fault)
        if self.served != case.name:
            self.close()
            self.server, self.served = self.start_program(case), case.name
        return self.server.ask(fault)

    def crowd(self, program, rounds):
        command = [self.build / "tests/faults" / program, str(rounds)]
        env = os.environ | {"TSAN_OPTIONS": "halt_on_error=1", "OMP_WAIT_POLICY": "passive"}
        if program.startswith("race"):
            # ThreadSanitizer cannot start under the widest randomisation of addresses. Nor does it
            # see liburing unmap a ring, so it would take the next ring there for the same one.
            command, env = ["setarch", "-R", *command], env | {"MEMBOUND_READS": "threads"}
        return subprocess.run(command, cwd=self.folder, env=env, timeout=10 * PATIENCE).returncode

    def start_python(self):
        env = self.env | {
            "LD_BIND_NOW": "",
            "PYTHONPATH": str(self.build / "python"),
            "PYTHONMALLOC": "malloc",
        }
        env |= {"OPENBLAS_NUM_THREADS": "1", "PYTHONHASHSEED": "0"}
        if "MEMBOUND_SANITIZE:BOOL=ON" in (self.build / "CMakeCache.txt").read_text():
            runtime = subprocess.check_output(["cc", "-print-file-name=libasan.so"], text=True)
            env["LD_PRELOAD"] += f" {runtime.strip()} libstdc++.so.6"
        return Server([sys.executable, "-m", "tests.faults.python_scenarios"], ROOT, env)

    def in_python(self, case, fault):
        if self.served != "python":
            self.close()
            self.server, self.served = self.start_python(), "python"
        request = {"scenario": case.name.removeprefix("python/"), "streams": self.streams}
        request |= {"fault": fault, "log": self.log, "victim": self.home / case.maps}
        request |= {"folder": self.folder, "inputs": self.home}
        return self.server.ask(json.dumps(request, default=str))

    def read_log(self, case):
        program = f"{self.build}/{'membound' if case.line else 'tests/faults/scenarios'}"

        def located(frame):
            return program + frame if frame.startswith("+") else frame

        calls, left = [], []
        for line in self.log.read_text().splitlines():
            kind, *words = line.split(" ", 3 if line.startswith("call") else 2)
            if kind == "call":
                *frames, route = words[2].split("\t")
                calls.append(Call(words[0], words[1], tuple(map(located, frames)), route))
            elif kind == "left":
                left.append((words[0], *(located(site.strip()) for site in words[1:])))
        return calls, left
