"""Input past a parser's limit is refused, under a cap on memory and on CPU time."""

import subprocess
from pathlib import Path

import pytest

from bench.profiler.captures import SPE, Capture, Event, auxtrace, halves, spe_start, words
from tests.synthetic_traces import HEADER, statement

GGUF = b"GGUF" + halves(3)


def safetensors(text):
    return words(len(text)) + text


def gguf_key(value):
    return GGUF + words(0, 1, 1) + b"k" + value


def npy(text):
    return b"\x93NUMPY\2\0" + halves(len(text)) + text


# By what the message says: the file's name, its start, and its size if zeros follow.
CASES = {
    "limit is 100000000": ("a.safetensors", words(10**8 + 1) + b"{", 2**30),
    "greatest depth": ("a.safetensors", safetensors(b'{"t":' + b"[" * 10**5), 0),
    # As a tree, these would take more than the cap.
    "has no dtype": ("a.safetensors", safetensors(b'{"t":[' + b"{}," * 10**7 + b"0]}"), 0),
    "100000 axes": (
        "a.safetensors",
        safetensors(b'{"t":{"dtype":"U8","shape":[' + b"1," * 99999 + b"1]}}"),
        0,
    ),
    "claims 4000001 tensors": ("a.gguf", GGUF + words(4000001, 0), 2**28),
    "1000001 keys": ("a.gguf", GGUF + words(0, 1000001), 2**28),
    "limit of 268435456": ("a.gguf", gguf_key(halves(8) + words(2**28)), 2**29),
    "more than 16 deep": ("a.gguf", gguf_key(halves(9) + (halves(9) + words(1)) * 99), 0),
    "limit is 1048576": ("a.npy", npy(b" " * (2**20 + 1)), 0),
    "more than 16 axes": ("a.npy", npy(b"{'shape': (" + b"1," * 17 + b")}"), 0),
    "impossible region": ("a.trace", HEADER + statement(1, [2**20 + 1], "name"), 0),
    "broken number or name": ("a.trace", HEADER + statement(1, [1], "n" * 4097), 0),
    "more than 4096 events": ("a.data", b"".join(Capture([Event()] * 4097).pipe([])), 0),
    "last can be 16383": ("a.data", Capture([SPE]).file([spe_start(), auxtrace(b"\1", 2**14)]), 0),
    "its header has": ("a.data", b"PERFILE2" + words(104, 144, 104, 2**30, 104, 8), 2**31),
    "too many statements": ("a.s", b".rept 1 << 40\n.endr\n", 0),
    "more than 256 deep": ("a.s", b".macro m\nm\n.endm\nm\n", 0),
    "more than 64 deep": ("a.s", b".pushsection .data\n" * 65, 0),
    "at most 1024 bytes": ("a.s", b"n" * 1025 + b": stop\n", 0),
    "limit of 256 MiB": ("a.s", b"", 2**32),
}
COMMANDS = {".trace": "report", ".data": "report", ".s": "dpu asm -o a.dpu"}


@pytest.mark.parametrize("cause", CASES)
def test_input_past_a_limit_is_refused(membound, unsanitized, cause):
    name, start, size = CASES[cause]
    with open(name, "wb") as file:
        file.write(start)
        file.truncate(size or len(start))
    command = COMMANDS.get(Path(name).suffix, "info")
    capped = f'ulimit -v 1500000 -t 20; OMP_NUM_THREADS=1 exec "$0" {command} {name}'
    done = subprocess.run(["bash", "-c", capped, membound.path], capture_output=True, text=True)
    assert done.returncode == 1
    assert cause in done.stderr
