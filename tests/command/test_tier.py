"""`membound tier` on this machine. tests/guests has the tiers that it may lack."""

import contextlib
import json
import os
import pty
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from waiting import PATIENCE, wait_until

BLOCK = 2 << 20
QUICK = ("--interval", 0.03, "--rate", 4000, "--move-rate", "4G")


@pytest.fixture(scope="module")
def dry(membound):
    """The start of a command line for a dry run."""
    words = ["tier", "--dry-run", *QUICK]
    tried = membound(*words, "--fast", "1G", "true", check=False)
    if tried.returncode == 1:
        pytest.skip(tried.stderr)
    return words


@pytest.fixture
def paging(membound, dry):
    words = ["tier", "--slow", "files", *QUICK]
    tried = membound(*words, "--fast", "1G", "true", check=False)
    if tried.returncode == 1:
        assert "cannot page out" in tried.stderr or "takes Linux" in tried.stderr
        pytest.skip(tried.stderr)
    return words


def statuses():
    text = Path("log").read_text() if Path("log").exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]


@pytest.fixture
def run_until(membound, start):
    """Tiers a program that works until there is a file `ended`, which a status calls for."""

    def run(condition, words, *program):
        files = ("--status", "log", "--json", "--stats", "stats.json")
        running = start(membound.path, *words, *files, *program, env=membound.env)
        wait_until(lambda: running.poll() is not None or any(map(condition, statuses())))
        Path("ended").touch()
        printed, said = running.communicate(timeout=PATIENCE)
        assert running.returncode == 0, said
        return printed.splitlines(), said, json.loads(Path("stats.json").read_text())

    return run


def test_a_dry_run_advises_and_moves_nothing(run_until, dry, tenant):
    # The shell outlives its child, whose memory is what the advice is about.
    program = ("sh", "-c", f"{tenant} small 16 until=ended; sleep 0.2")

    def is_placed(now):
        return now["slow_bytes"] >= max(10 * BLOCK, 16 * BLOCK - now["fast_bytes"])

    printed, said, stats = run_until(is_placed, [*dry, "--fast", "9M"], *program)
    assert printed == ["FFF" + 13 * "f", "intact"]
    assert re.search(r"move \S+ MiB of the 3[12].\d MiB in \[anonymous\]", said)
    largest = stats["mappings"][0]
    assert largest["end"] - largest["start"] == 16 * BLOCK
    # The last look may have come just before it had filled its last block.
    assert 15 * BLOCK < largest["fast_bytes"] + largest["slow_bytes"] <= 16 * BLOCK
    assert (stats["dry_run"], stats["demoted_bytes"]) == (True, 0)


def test_only_pages_that_exist_count_and_freed_ones_are_forgotten(membound, start, dry):
    script = """if True:
        import mmap, sys
        room = mmap.mmap(-1, 4 << 30, mmap.MAP_PRIVATE | 0x4000)  # MAP_NORESERVE
        for step in ("fill", "discard", "fill", "unmap"):
            input()
            if step == "fill":
                for start in range(0, 4 << 30, 1 << 30):
                    room[start : start + (16 << 20)] = b"x" * (16 << 20)
            else:
                room.madvise(mmap.MADV_DONTNEED) if step == "discard" else room.close()
        input()"""
    words = (*dry, "--fast", "1G", "--status", "log", "--json")
    running = start(membound.path, *words, sys.executable, "-c", script, env=membound.env)

    def holds(least, most):
        return statuses() and least << 20 < statuses()[-1]["fast_bytes"] < most << 20

    for bounds in [(0, 40), (64, 104), (0, 40), (64, 104), (0, 40)]:
        wait_until(lambda bounds=bounds: holds(*bounds))
        print(file=running.stdin, flush=True)
    assert running.wait(PATIENCE) == 0


def test_guard_regions_are_not_taken_for_swap(run_until, paging):
    script = """if True:
        import contextlib, mmap, os, time
        guarded = mmap.mmap(-1, 8 << 20, mmap.MAP_PRIVATE)
        with contextlib.suppress(OSError):  # before Linux 6.13
            guarded.madvise(102)  # MADV_GUARD_INSTALL
        data = b"x" * (32 << 20)
        while not os.path.exists("ended"):
            time.sleep(0.01)"""
    words = [*paging, "--fast", "1G"]
    run_until(lambda now: now["fast_bytes"] > 32 << 20, words, sys.executable, "-c", script)
    if Path("/proc/swaps").read_text().count("\n") > 1:
        pytest.skip("this machine has swap")
    assert max(now["slow_bytes"] for now in statuses()) == 0


def test_idle_pages_go_back_to_their_file(membound, paging, tenant):
    system = subprocess.check_output(["stat", "-fc", "%T", "."], text=True).strip()
    if system not in ("ext2/ext3", "xfs"):
        pytest.skip(f"the test's folder is on {system}")
    words = (*paging, "--fast", "9M", "--strict", "--stats", "stats.json")
    letters, verdict = membound(*words, tenant, "./data", 12, "out=7").stdout.splitlines()
    assert letters.startswith("FFF") and letters.count("s") >= 7 and verdict == "intact"


def test_memory_that_cannot_move_is_reported_once(run_until, paging, tenant):
    printed, said, stats = run_until(
        # By then the few pages of its files have been tried too, and some have stayed.
        lambda now: now["fixed_bytes"] >= 8 * BLOCK and now["rounds"] >= 30,
        [*paging, "--fast", "4M", "--quiet"],
        *(tenant, "small", 8, "until=ended"),
    )
    assert printed == ["FFF" + 5 * "f", "intact"]
    assert said == f"membound: {stats['hindrance']}\n" and "needs swap" in said


def test_a_program_that_often_sleeps_is_sampled_in_bursts(membound, run_until, dry):
    if membound("profile", "--sampler=timer", "-o", os.devnull, "true", check=False).returncode:
        pytest.skip("perf events are forbidden")
    if Path("/proc/self/schedstat").read_text().startswith("0 "):
        pytest.skip("this kernel does not count turns on a CPU")
    # Its child starts between bursts, most likely, and must be found all the same.
    script = """if True:
        import os, time
        def nap(until):
            while not os.path.exists(until):
                time.sleep(0.001)
        nap("resting")
        child = os.fork()
        nap("ended")
        child and os.wait()"""

    def has_both(now):
        if now["sampled_share"] < 1:
            Path("resting").touch()
        return now["processes"] == 2

    run_until(has_both, [*dry, "--fast", "1G", "--sampler=timer"], sys.executable, "-c", script)


def test_what_was_written_to_a_private_mapping_needs_swap(run_until, paging):
    script = """if True:
        import mmap, os, time
        with open("data", "w+b") as file:
            file.truncate(64 << 20)
            copy = mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE)
        copy[::4096] = b"x" * 16384
        while not os.path.exists("ended"):
            time.sleep(0.01)
        print(copy[::4096].count(b"x"), flush=True)
        os._exit(0)"""
    printed, said, _ = run_until(
        lambda now: now["fixed_bytes"] >= 64 << 20,
        [*paging, "--fast", "4M", "--quiet"],
        *(sys.executable, "-c", script),
    )
    assert printed == ["16384"] and "needs swap" in said


def test_streams_and_the_exit_status_pass_through(membound, start, dry):
    script = "cat; echo complaint >&2; ls /proc/$$/fd; exit 7"
    words = (*dry, "--fast", "1G", "--quiet", "--status", "log", "--stats", "stats.json")
    running = start(membound.path, *words, "sh", "-c", script, env=membound.env)
    printed, said = running.communicate("given\n", timeout=PATIENCE)
    assert (printed.split(), said) == (["given", "0", "1", "2"], "complaint\n")
    assert running.returncode == 7
    assert json.loads(Path("stats.json").read_text())["budget_bytes"] == 1 << 30


def test_a_signal_goes_to_the_program(membound, start, dry):
    running = start(membound.path, *dry, "--fast", "1G", "sh", "-c", "echo; exec cat")
    running.stdout.readline()
    running.terminate()
    assert running.wait(PATIENCE) == -signal.SIGTERM


def test_the_program_outlives_a_killed_runtime(membound, start, dry):
    running = start(membound.path, *dry, "--fast", "1G", "sh", "-c", "echo; exec cat")
    running.stdout.readline()
    running.kill()
    running.wait(PATIENCE)
    assert running.communicate("still here", timeout=PATIENCE)[0] == "still here"


@pytest.mark.parametrize("ending", ["exit", "interrupt"])
def test_attaching_draws_one_line_on_a_terminal(membound, start, dry, ending):
    served = start("cat")
    child, terminal = pty.fork()
    if not child:
        words = [membound.path, *dry, "--fast", "1G", "--pid", served.pid]
        os.execve(membound.path, list(map(str, words)), membound.env)
    shown = b""
    with open(terminal, "r+b", buffering=0) as screen:
        while shown.count(b"\x1b[K") < 2 and b"\n" not in shown:
            shown += screen.read(4096)
        if b"ptrace_scope" in shown:
            pytest.skip("Yama forbids attaching")
        assert b"\n" not in shown and b"(dry run) fast " in shown
        screen.write(b"\x03") if ending == "interrupt" else served.kill()
        with contextlib.suppress(OSError):
            while screen.read(4096):
                pass
        assert os.waitpid(child, 0)[1] == 0
    assert ending == "exit" or served.communicate("alive")[0] == "alive"


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("-n touch ran", 2, "needs --fast"),
        ("--fast 1G", 2, "either a program to run"),
        ("--fast 1G --pid 1 touch ran", 2, "either a program to run"),
        ("--fast much touch ran", 2, "is a size"),
        ("--fast 1G --interval 0 touch ran", 2, "--interval is from"),
        ("--fast 1G --block 3M touch ran", 2, "power of two"),
        ("--fast 1G --max-slowdown -1 touch ran", 2, "0 or more"),
        ("--fast 1G --strict --max-slowdown 1 touch ran", 2, "does not go with"),
        ("--fast 1G --slow swap --node 1 touch ran", 2, "does not go with"),
        ("--fast 1G --status x --stats x touch ran", 2, "cannot both"),
        ("--fast 1G --stats /dev/stdout touch ran", 2, "the program's"),
        ("--fast 1G -n --stats no/x touch ran", 1, "cannot write no/x"),
        ("--fast 1G -n --status no/x touch ran", 1, "cannot write no/x"),
        ("--fast 1G -n --slow-ns 50 touch ran", 1, "must be above"),
        ("--fast 1G --node 9999 touch ran", 1, "there is no slow tier"),
        ("--fast 1G -n --pid 2147483647", 1, "there is no process"),
    ],
)
def test_a_mistake_runs_nothing(membound, line, status, message):
    assert message in membound.fails("tier", *line.split(), status=status)
    assert not Path("ran").exists()


def test_a_status_that_cannot_be_written_stops_nothing(membound, start, dry):
    running = start(membound.path, *dry, "--fast", "1G", "--status", "/dev/full", "cat")
    assert "goes on without it: No space" in running.stderr.readline()
    assert running.communicate("given", timeout=PATIENCE)[0] == "given"
    assert running.returncode == 0


def test_the_example_in_the_help_runs_anywhere(membound, dry):
    Path("app").symlink_to(shutil.which("true"))
    example = re.search(r"^  membound (tier .*)", membound("help", "tier").stdout, re.M)[1]
    assert "membound: " in membound(*example.split()).stderr
