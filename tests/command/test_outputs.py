"""Printed numbers, output files, --stats, progress, and runs that are cut short."""

import json
import os
import pty
import resource
import signal
import subprocess
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file


def folder_contents():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def start(membound, *arguments, **options):
    return subprocess.Popen([membound.path, *map(str, arguments)], env=membound.env, **options)


@pytest.mark.parametrize(("floats", "bits"), [(np.float32, np.uint32), (np.float64, np.uint64)])
def test_floats_print_as_the_shortest_text_that_reads_back(membound, npy, rng, floats, bits):
    limits = np.finfo(floats)
    twos = np.ldexp(1.0, np.arange(limits.minexp - limits.nmant, limits.maxexp))
    tens = [float(f"1e{n}") for n in range(int(np.log10(twos[0])), int(np.log10(limits.max)) + 1)]
    edges = np.concatenate([twos, tens]).astype(floats)
    values = np.concatenate(
        [
            *(edges, np.nextafter(edges, floats(0)), np.nextafter(edges, limits.max), [limits.max]),
            rng.integers(0, np.iinfo(bits).max, 20_000, bits).view(floats),
            rng.standard_normal(5000, floats),
            rng.standard_normal(5000).astype(np.float16).astype(floats),
        ]
    )
    values = values[np.isfinite(values)]
    words = membound("gather", npy("values", [values], floats), "--ids", "0").stdout.split()
    for word, value in zip(words, values, strict=True):
        assert Decimal(word) == Decimal(np.format_float_scientific(value, unique=True))


@pytest.mark.parametrize(
    ("dtype", "text"),
    [
        ("f4", "0 -0 1 -1.5 0.1 100 16777216 1.3421773e+08 0.0001 1e-05 1e-45 3e+38 nan -inf"),
        ("f8", "0.30000000000000004 123456789012345 1e+23 5e-324 1.7976931348623157e+308"),
        ("i8", "-9223372036854775808 0 9223372036854775807"),
        ("u8", "18446744073709551615"),
    ],
)
def test_spelling_of_numbers(membound, npy, dtype, text):
    table = npy("table", np.array([text.split()]).astype(dtype))
    assert membound("gather", table, "--ids", "0").stdout == text + "\n"


def test_printing_narrow_types(membound, small):
    for dtype in ("f16", "bf16", "i8", "i32"):
        assert membound("gather", small, "--ids", "3", "--dtype", dtype).stdout == "-7 -8\n"


def test_printing_in_many_steps(membound, npy, rng):
    table, ids = np.arange(7 * 999).reshape(7, 999), rng.integers(0, 7, 1200)
    lines = [" ".join(map(str, row)) for row in table]
    done = membound("gather", npy("table", table), "--ids", npy("ids", ids))
    assert done.stdout.splitlines() == [lines[row] for row in ids]


def test_printing_never_holds_the_whole_result(membound, npy, sparse):
    table, ids = sparse("wide.npy", (1, 2**20)), npy("ids", np.zeros(2**20, np.int8))
    with start(membound, "gather", table, "--ids", ids, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"0 " * (2**20 - 1) + b"0\n"  # of 4 TiB of rows
        process.stdout.close()
    assert process.returncode == -signal.SIGPIPE


def test_other_containers(membound, small):
    membound("gather", small, "--ids", "1", "-o", "rows.safetensors")
    assert load_file("rows.safetensors")["result"].tolist() == [[3, 4]]
    assert ".npy" in membound.fails("gather", small, "--ids", "1", "-o", "rows.txt")
    assert not Path("rows.txt").exists()


@pytest.mark.parametrize("option", ["-o", "--stats"])
@pytest.mark.parametrize("target", ["small.npy", "./ids.npy", "w.npy", "soft.npy", "hard.npy"])
def test_an_output_may_not_be_an_input(membound, npy, small, option, target):
    inputs = ("--ids", npy("ids", [0, 1]), "--weights", npy("w", [1.0, 2.0]))
    os.symlink(small, "soft.npy")
    os.link("ids.npy", "hard.npy")
    before = folder_contents()
    assert "would overwrite the input" in membound.fails("bag", small, *inputs, option, target)
    assert folder_contents() == before


def test_an_output_may_not_be_standard_input(membound, npy, small):
    with open(npy("x", [1.0, 2.0])) as x:
        message = membound.fails("gemv", small, "--x", "-", "-o", "x.npy", input=None, stdin=x)
    assert "would overwrite the input given as --x" in message


@pytest.mark.parametrize("target", ["b.safetensors", "model.safetensors.index.json"])
def test_an_output_may_not_be_a_shard(membound, target):
    for name in "ab":
        save_file({name: np.ones((1, 2), np.float32)}, f"{name}.safetensors")
    shards = {"weight_map": {"a": "a.safetensors", "b": "b.safetensors"}}
    Path("model.safetensors.index.json").write_text(json.dumps(shards))
    before = folder_contents()
    for run in ("convert --to f16 -o", "gather --tensor a --ids 0 --stats"):
        assert "would overwrite the input" in membound.fails(*run.split(), target, ".")
    assert folder_contents() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o a.npy --stats ./a.npy", "both name a.npy"),
        ("-o absent/a.npy", "absent/a.npy: No such file"),
        ("-o a.npy --stats absent/s.json", "absent/s.json: No such file"),
        ("--stats .", "Is a directory"),
    ],
)
def test_unwritable_outputs_are_refused_before_work(membound, small, options, message):
    assert message in membound.fails("gather", small, "--ids", "0", *options.split())
    assert os.listdir() == [small]


@pytest.mark.parametrize("run", ["--version", "help", "info --json", "gather small.npy --ids 0"])
def test_a_failed_write_to_standard_output(membound, small, run):
    with open("/dev/full", "w") as full:
        message = membound.fails(*run.split(), stdout=full)
    assert message == "membound: cannot write to standard output: No space left on device\n"


@pytest.mark.parametrize(
    "run",
    [
        "gather small.npy --ids 0 -o old.npy",
        "convert small.npy --to f64 -o old.npy",
        "gather small.npy --ids [] --stats old.npy",
    ],
)
def test_a_full_disk_spoils_nothing(membound, npy, small, run):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (16, 16))

    npy("old", [1])
    before = folder_contents()
    message = membound.fails(*run.split(), preexec_fn=limit_file_size)
    assert "old.npy" in message
    assert "File too large" in message
    assert folder_contents() == before


def test_a_failed_conversion_spoils_nothing(membound, npy):
    run = ("convert", npy("table", [[1, 7e4]]), "--to", "f16", "-o", npy("old", [1]))
    before = folder_contents()
    assert "70000" in membound.fails(*run)
    assert folder_contents() == before


@pytest.mark.parametrize("bytes_cut", [4, 30_000])
@pytest.mark.parametrize("run", ["gather --ids", "bag -o out.npy --ids", "gemv --x"])
def test_a_file_that_shrinks(membound, npy, run, bytes_cut):
    table = npy("table", np.ones((10_000, 1), np.float32))
    os.mkfifo("pipe")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with start(membound, *run.split(), "pipe", table, **pipes) as process:
        with open("pipe", "w") as numbers:  # the command opens this after the table
            os.truncate(table, os.path.getsize(table) - bytes_cut)
            numbers.write("9999")
        output, message = process.communicate()
    assert (process.returncode, output) == (1, "")
    assert "table.npy" in message
    assert not Path("out.npy").exists()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_progress_on_a_terminal_and_a_signal_that_leaves_no_file(membound, sparse, ending):
    table = sparse("huge.npy", (2**22, 2**10))
    terminal, attached = pty.openpty()
    run = ("convert", table, "--to", "q4_0", "--threads", 1, "-o", "out.gguf")

    def default_signals():  # a background job inherits an ignored SIGINT
        signal.signal(ending, signal.SIG_DFL)

    with start(membound, *run, stderr=attached, preexec_fn=default_signals) as process:
        os.close(attached)
        shown = b""
        while b"%" not in shown:
            shown += os.read(terminal, 100)
        process.send_signal(ending)
    os.close(terminal)
    assert shown.startswith(b"\rconvert: ")
    assert process.returncode == -ending
    assert os.listdir() == ["huge.npy"]


def test_stats(membound, small):
    run = ("bag", small, "--ids", "0 1 -1\n3", "--padding-id", -1, "--threads", 3)
    done = membound(*run, "--stats", "stats.json", env={"MEMBOUND_ISA": "scalar"})
    assert (done.stdout, done.stderr) == ("4 6\n-7 -8\n", "")
    stats = json.loads(Path("stats.json").read_text())
    expected = {"command": "bag", "threads": 3, "isa": "scalar", "bytes_moved": 24 + 32 + 16}
    expected |= {"table_bytes": 24, "input_bytes": 32, "output_bytes": 16}
    assert stats.items() >= expected.items()
    assert stats["table"]["shape"] == [4, 2]
    assert stats.keys() >= {"seconds", "total_seconds", "bytes_per_second"}


def test_stats_are_added_to_a_stream(membound, small):
    with open("log", "w") as log:
        membound("gather", small, "--ids", "0", "--stats", "/dev/stdout", stdout=log)
        log.write("later")
    rows, stats = Path("log").read_text().removesuffix("later").split("\n", 1)
    assert (rows, json.loads(stats)["output_bytes"]) == ("1 2", 8)


def test_results_do_not_depend_on_threads(saved, npy, rng):
    run = ("gemv", npy("t", rng.standard_normal((1000, 600), np.float32)), "--x", "0.3 " * 600)
    assert saved(*run, "--threads", 1).tobytes() == saved(*run, "--threads", 3).tobytes()
