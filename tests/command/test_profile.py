"""membound profile, on programs whose arrays are known."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from waiting import PATIENCE, wait_until

TRACE = Path("membound.trace")


@pytest.fixture(scope="session")
def subject(tmp_path_factory):
    program = tmp_path_factory.mktemp("subject") / "subject"
    source = Path(__file__).parent / "programs" / "subject.c"
    subprocess.run(
        ["cc", "-O2", "-g", "-D_GNU_SOURCE", "-pthread", source, "-o", program], check=True
    )
    return program


@pytest.fixture(params=["timer", "ptrace"])
def profile(request, membound):
    """The start of a command line that profiles with one sampler."""
    words = ["profile", "--sampler", request.param]
    tried = membound(*words, "-o", os.devnull, "true", check=False)
    if tried.returncode == 1:
        pytest.skip(tried.stderr)
    return words


@pytest.fixture
def report(membound):
    return lambda: json.loads(membound("report", "--json").stdout)


def arrays(printed):
    return [(name, *map(int, rest)) for name, *rest in map(str.split, printed.splitlines())]


def samples_in(membound, thread, start, end):
    lines = membound("report", "--samples", check=False).stdout.splitlines()[1:]
    rows = np.array([line.split(",")[1:4] for line in lines], np.uint64).reshape(-1, 3)
    return np.count_nonzero((rows[:, 0] == thread) & (rows[:, 2] >= start) & (rows[:, 2] < end))


def costliest_at(found, start, end):
    touching = [it for it in found["objects"] if it["start"] < end and start < it["end"]]
    return max(touching, key=lambda it: it["cost_share"])


def state_of(process):
    return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2][0]


def await_samples(membound, array):
    wait_until(lambda: samples_in(membound, *array[1:]) >= 30)


def lead(membound, running):
    """Keeps the subject on each array until the trace shows it. Gives those, and what was said."""
    worked = []
    for line in running.stdout:
        worked += arrays(line)
        await_samples(membound, worked[-1])
        print(file=running.stdin, flush=True)
    said = running.communicate(timeout=PATIENCE)[1]
    assert running.returncode == 0, said
    return worked, said


def test_threads_children_and_exec_are_followed(membound, profile, subject, start, report):
    worked, said = lead(membound, start(membound.path, *profile, subject, "family"))
    assert f"samples from {profile[-1]} (1000 Hz), 0 lost" in said
    assert [name for name, *_ in worked] == ["thread", "child", "exec"]
    assert (report()["source"], TRACE.stat().st_mode & 0o777) == (profile[-1], 0o600)


def test_a_process_is_followed_after_its_first_thread_ends(
    membound, profile, subject, start, report
):
    (array,), _ = lead(membound, start(membound.path, *profile, subject, "leave"))
    assert costliest_at(report(), *array[2:])["cost_share"] > 0.5


def test_data_and_code_are_named(membound, profile, subject, start, report):
    worked, _ = lead(membound, start(membound.path, *profile, "--allocations", subject, "kinds"))
    found = report()
    static, allocated, remapped = (costliest_at(found, *array[2:]) for array in worked)
    assert (static["name"], static["origin"]) == ("static_table", "symbol")
    assert (static["start"], static["end"]) == worked[0][2:]
    assert allocated["name"].startswith("make_table (subject.c:")
    assert (allocated["start"], allocated["end"]) == worked[1][2:]
    assert remapped["origin"] == "anonymous"
    for data in (static, allocated, remapped):
        site = next(site for site in data["sites"] if site["function"] == "hop")  # inlined
        assert "table[state" in Path(site["file"]).read_text().splitlines()[site["line"] - 1]


@pytest.mark.parametrize("profile", ["ptrace"], indirect=True)
def test_an_inlined_container_is_named_by_the_line_that_made_it(membound, profile, start, report):
    source = """#include <vector>
        extern "C" long read(int, void *, unsigned long);
        int main() {
            std::vector<char> letters(1 << 21);
            return read(0, letters.data(), 1) < 0;
        }"""
    Path("app.cpp").write_text(source)
    subprocess.run(["c++", "-O2", "-g", "app.cpp", "-o", "app"], check=True)
    # With its output closed, which must not disturb the profiler's own descriptors.
    running = start(
        "sh", "-c", 'exec "$@" >&-', "sh", membound.path, *profile, "--allocations", "./app"
    )
    wait_until(lambda: "main (" in membound("report", "--json", check=False).stdout)
    running.communicate(timeout=PATIENCE)
    assert "main (app.cpp:4)" in [it["name"] for it in report()["objects"]]


def test_hostile_names_of_a_live_program_stay_text(membound, profile, subject, start, report):
    name = '<b>\x1b[2J\n) R"%s'  # short enough to be its thread's name too
    shutil.copy(subject, name)
    lead(membound, start(membound.path, *profile, f"./{name}", "exec", "\n"))
    found, shown = report(), name.replace("\x1b", "\\x1b").replace("\n", "\\x0a")
    assert found["command"] == f"./{shown} exec \\x0a"
    assert shown in [thread["name"] for thread in found["threads"]]
    site = next(site for site in found["sites"] if site["function"] == "hop")
    assert site["binary"].endswith(shown)
    assert all(line.isprintable() for line in membound("report").stdout.split("\n"))


def test_a_buffer_that_is_made_again_and_again_is_not_many(
    membound, profile, subject, start, report
):
    lead(membound, start(membound.path, *profile, "--allocations", subject, "temporaries"))
    made = [it for it in report()["objects"] if it["name"].startswith("make_table")]
    assert 1 <= len(made) <= 3
    assert sum(it["cost_share"] for it in made) > 0.8


def test_streams_arguments_and_status_pass_through(membound, profile, start):
    script = 'cat; echo "$@" >&2; ls /proc/$$/fd; grep -E "^Sig(Ign|Blk)" /proc/self/status; exit 7'
    command = ["sh", "-c", script, "sh", "--help", "-o", ""]
    plain, profiled = start(*command), start(membound.path, *profile, "-q", *command)
    assert profiled.communicate("typed\n") == plain.communicate("typed\n")
    assert profiled.returncode == 7


def test_closing_a_stream_is_seen_at_once(membound, profile, start):
    running = start(membound.path, *profile, "--", "sh", "-c", "exec >&-; read line")
    assert running.stdout.read() == ""
    assert running.poll() is None


def test_a_fatal_signal_comes_back_and_the_trace_is_whole(membound, profile, start):
    running = start(membound.path, *profile, "--", "sh", "-c", "kill -USR2 $$")
    assert running.wait(PATIENCE) == -signal.SIGUSR2
    assert "cut" not in membound("report", "--samples").stderr


@pytest.mark.parametrize("to_group", [False, True])
def test_a_signal_reaches_the_program(membound, profile, start, to_group):
    # Python would never run the handler of a signal that came just before an endless wait.
    script = (
        "import os, select, signal; signal.signal(15, lambda *_: os._exit(9)); print(flush=True)\n"
        "while not select.select([0], [], [], 0.05)[0]: pass"
    )
    command = [membound.path, *profile, "--", sys.executable, "-S", "-c", script]
    running = start(*command, start_new_session=True)
    running.stdout.readline()
    (os.killpg if to_group else os.kill)(running.pid, signal.SIGTERM)
    assert running.wait(PATIENCE) == 9


def test_the_program_can_be_stopped_and_continued(membound, profile, subject, start):
    running = start(membound.path, *profile, subject, "serve")
    process = arrays(running.stdout.readline())[0][1]
    os.kill(process, signal.SIGSTOP)
    wait_until(lambda: all(time.sleep(0.005) or state_of(process) in "tT" for _ in range(10)))
    os.kill(process, signal.SIGCONT)
    assert running.communicate(timeout=PATIENCE)[0] == "finished\n"


def test_waits_are_not_broken_off(membound, profile, subject):
    if os.uname().machine != "x86_64" and profile[-1] == "ptrace":
        pytest.skip("only x86-64 can restart them")
    membound(*profile, "--rate", 10000, subject, "waits")


def test_the_program_outlives_a_killed_profiler(membound, profile, subject, start):
    running = start(membound.path, *profile, "--allocations", subject, "serve")
    ((_, *array),) = arrays(running.stdout.readline())
    wait_until(lambda: samples_in(membound, *array) >= 10)
    running.kill()
    running.wait()
    wait_until(lambda: "TracerPid:\t0\n" in Path(f"/proc/{array[0]}/status").read_text())
    assert running.communicate(timeout=PATIENCE)[0] == "finished\n"
    assert samples_in(membound, *array) >= 10


@pytest.mark.parametrize("ending", ["seconds", "interrupt", "exit"])
def test_attaching(membound, profile, subject, start, report, ending):
    served = start(subject, "serve")
    ((_, *array),) = arrays(served.stdout.readline())
    limit = ["--seconds", 0.1] if ending == "seconds" else []
    attached = start(membound.path, *profile, "--pid", served.pid, *limit)
    wait_until(lambda: attached.poll() is not None or samples_in(membound, *array) >= 10)
    if attached.poll() and "ptrace_scope" in attached.stderr.read():
        pytest.skip("Yama forbids attaching")
    if ending == "interrupt":
        attached.send_signal(signal.SIGINT)
    if ending != "exit":
        assert attached.wait(PATIENCE) == 0
    assert served.communicate(timeout=PATIENCE)[0] == "finished\n"
    assert attached.wait(PATIENCE) == 0
    assert ending == "seconds" or samples_in(membound, *array) >= 10
    assert report()["command"] == f"{subject} serve"


def test_attaching_finds_the_children_that_are_running(membound, profile, subject, start):
    parent = start("sh", "-c", f"{subject} serve; true")
    ((_, *array),) = arrays(parent.stdout.readline())
    attached = start(membound.path, *profile, "--pid", parent.pid)
    wait_until(lambda: attached.poll() is not None or samples_in(membound, *array) >= 10)
    if attached.poll() and "ptrace_scope" in attached.stderr.read():
        pytest.skip("Yama forbids attaching")
    assert samples_in(membound, *array) >= 10


@pytest.mark.parametrize("profile", ["timer"], indirect=True)
def test_the_examples_in_the_help_run(membound, profile, start):
    Path("app").symlink_to(shutil.which("true"))
    examples = re.findall(r"^  membound profile (.*)", membound("help", "profile").stdout, re.M)
    assert examples
    for line in examples:
        served = start("cat")
        line = re.sub(r"--pid \d+ --seconds \d+", f"--pid {served.pid} --seconds 0.01", line)
        said = membound(*profile, *line.split(), check=False).stderr
        assert "see them with: membound report" in said or "ptrace_scope" in said


def test_forbidden_perf_events_lead_to_ptrace(membound, subject, start):
    running = start(subject, "no-perf", membound.path, "profile", subject, "work")
    assert "samples from ptrace" in lead(membound, running)[1]


def test_with_no_sampler_the_program_is_not_run(membound, subject, start):
    running = start(
        subject,
        "no-ptrace",
        membound.path,
        "profile",
        "touch",
        "ran",
        env={"PATH": os.environ["PATH"], "ASAN_OPTIONS": "detect_leaks=0"},
    )
    said = running.communicate(timeout=PATIENCE)[1]
    assert (running.returncode, os.listdir()) == (1, [])
    assert all(word in said for word in ["no sampler works", "perf", "container"])


def test_a_full_disk_does_not_end_the_program(membound, profile, subject, start):
    running = start(membound.path, *profile, "-o", "/dev/full", subject, "serve")
    assert "No space left" in running.stderr.readline()
    assert running.communicate(timeout=PATIENCE)[0].endswith("finished\n")
    assert running.returncode == 1


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("absent", 1, "cannot run absent, which is not on PATH"),
        ("my-script", 1, "put ./ before it"),
        ("./my-script", 1, "interpreter is missing"),
        ("./notes.txt", 1, "chmod +x"),
        ("-o notes.txt touch ran", 1, "is not a trace"),
        ("-o no/such touch ran", 1, "cannot write no/such"),
        ("--pid 2147483647", 1, "there is no process"),
        ("", 2, "either a program"),
        ("--", 2, "either a program"),
        ("--pid 1 -- true", 2, "either a program"),
        ("--pid 1 --allocations", 2, "does not go with --pid"),
        ("--seconds 0 true", 2, "more than 0"),
        ("--rate 0 true", 2, "from 1 to 100000"),
        ("--sampler timre true", 2, "did you mean 'timer'"),
    ],
)
def test_a_mistake_spoils_nothing(membound, line, status, message):
    files = {"membound.trace": b"\x89MBTRACE old", "notes.txt": b"x", "my-script": b"#!/no/shell\n"}
    for name, content in files.items():
        Path(name).write_bytes(content)
    os.chmod("my-script", 0o700)
    assert message in membound.fails("profile", *line.split(), status=status)
    assert {name: Path(name).read_bytes() for name in os.listdir()} == files


def test_rebuilt_addresses_are_those_that_single_stepping_finds(membound):
    stepper = membound.path.parent / "stepper"
    if not stepper.exists():
        pytest.skip("the stepper is built with the tests, on x86-64")
    script = "while True: sorted({str(i * 7919 % 10007): i for i in range(5000)})"
    done = subprocess.run(
        [stepper, "120", sys.executable, "-S", "-c", script], capture_output=True, check=True
    )
    counts = json.loads(done.stderr)
    assert counts["steps"] > 2000
    assert counts["exact"] >= 0.8 * counts["covered"] > 0


@pytest.mark.parametrize("profile", ["ptrace"], indirect=True)
def test_stripped_code_goes_by_its_address_in_the_file(membound, profile, subject, start, report):
    subprocess.run(["strip", "-o", "stripped", subject], check=True)
    lead(membound, start(membound.path, *profile, "./stripped", "kinds"))
    site = next(site for site in report()["sites"] if site["binary"].endswith("stripped"))
    looked_up = ["addr2line", "-f", "-e", subject, site["function"].removeprefix("+")]
    assert subprocess.check_output(looked_up, text=True).startswith("hop")
