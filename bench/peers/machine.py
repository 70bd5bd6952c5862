"""What Linux says about this machine and this process."""

import os
import sys
import threading
import time
from pathlib import Path

# Where bench/peers/install builds them.
GGML, IK = Path(sys.prefix, "ggml/bin/libggml-cpu.so"), Path(sys.prefix, "ik/bin/libggml.so")


def fields(path: str) -> dict[str, str]:
    pairs = (line.partition(":") for line in Path(path).read_text().splitlines())
    return {key.strip(): value.strip() for key, _, value in pairs}


def cpu_features() -> set[str]:
    cpu = fields("/proc/cpuinfo")
    return set(cpu.get("flags", cpu.get("Features", "")).split())


def memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def huge_page_share() -> float:
    """How much of this process's own memory, every peer's included, lies on huge pages."""
    memory = fields("/proc/self/smaps_rollup")
    return int(memory["AnonHugePages"].split()[0]) / int(memory["Anonymous"].split()[0])


def others_seconds() -> float:
    """The CPU time that has gone to other processes and, in a virtual machine, to other guests."""
    ticks = [int(count) for count in Path("/proc/stat").read_text().split()[1:9]]
    idle, waiting = ticks[3:5]
    return (sum(ticks) - idle - waiting) / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])


def others_are_running() -> bool:
    for task in Path("/proc/self/task").iterdir():
        try:
            state = (task / "stat").read_text().rpartition(")")[2].split()[0]
        except (FileNotFoundError, ProcessLookupError):  # the thread has just ended
            continue
        if state == "R" and int(task.name) != threading.get_native_id():
            return True
    return False


def wait_for_idle_threads() -> None:
    """Thread pools spin for a while after their work, and would take a core from the next one."""
    deadline = time.monotonic() + 5
    while others_are_running():
        if time.monotonic() > deadline:
            raise RuntimeError("a thread pool never stops spinning: is OMP_WAIT_POLICY set?")
