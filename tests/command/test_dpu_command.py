"""membound dpu asm|disasm|run, against NumPy and readelf."""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

SUM = Path(__file__).parents[2] / "examples" / "sum.s"
ECHO = ".section .dpu_host; io: .zero 16; odd: .zero 6; .text; stop"


def source(text, name="k.s"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    return name


def test_readelf_agrees(membound):
    membound("dpu", "asm", SUM, "--tasklets", 11, "-o", "sum.dpu")
    done = subprocess.run(
        ["readelf", "--wide", "--all", "--string-dump=.dpu.attributes", "sum.dpu"],
        capture_output=True,
        text=True,
        check=True,
        env={"LC_ALL": "C", "PATH": "/usr/bin:/bin"},
    )
    assert done.stderr == ""
    # readelf gives this number to another maker.
    assert int.from_bytes(Path("sum.dpu").read_bytes()[18:20], "little") == 245
    host = re.search(r"\[ *(\d+)\] \.data\.__sys_host +PROGBITS", done.stdout)[1]
    for pattern in (
        r"Class: +ELF32",
        r"Type: +EXEC",
        r"Entry point address: +0x80000000",
        r"Flags: +0x2800000",
        r"LOAD +0x\w+ 0x80000000 0x80000000 0x000e0 0x000e0 R E",
        rf"0000000c +4 OBJECT +LOCAL +DEFAULT +{host} total",
        r"08000000 0x2000000 OBJECT .* values",
        r"0a000000 .* __sys_used_mram_end",
        r"f00000c8 +1 OBJECT .* lock",
        r"0000000b +0 NOTYPE +GLOBAL +DEFAULT +ABS NR_TASKLETS",
        r"upmem\n.*v1B",
    ):
        assert re.search(pattern, done.stdout, re.DOTALL), pattern


def test_a_disassembly_runs_the_same(membound, npy, rng):
    values = rng.integers(-(2**31), 2**31, (3, 5000), np.int32)
    membound("dpu", "asm", SUM, "-o", "sum.dpu")
    source(membound("dpu", "disasm", "sum.dpu", "--listing").stdout)
    line = f"--dpus 3 --scatter values={npy('v', values)} --set count=5000 --get total --json"
    first, second = (
        json.loads(membound("dpu", "run", name, *line.split(), "--pedantic").stdout)
        for name in ("sum.dpu", "k.s")
    )
    assert first["outputs"][0]["values"] == values.sum(1, np.int32, keepdims=True).tolist()
    assert first.pop("host_seconds") > 0 < second.pop("host_seconds")
    assert first == second
    assert (first["modelled"], first["hazard_rule"], first["tasklets"]) == (True, "H0", 16)
    assert sum(row["cycles"] for row in first["profile"]) == first["total"]["cycles"]
    assert first["total"]["dma_read_bytes"] == 3 * 20 * 1024
    assert min(first["modelled_seconds"].values()) > 0


def test_text_and_stats(membound):
    line = "--set count=3 --set values=1,2,-7 --get total --tasklets 20 --chip v1A --profile"
    done = membound("dpu", "run", SUM, *line.split(), "--hazard-rule", "H2", "--stats", "s.json")
    stats = json.loads(Path("s.json").read_text())
    assert done.stdout.splitlines()[:3] == [
        "total: -4",
        "Modelled, not measured: 1 v1A DPU at 350 MHz, 20 tasklets, hazard rule H2",
        f"  cycles        {stats['cycles']}",
    ]
    assert done.stdout.endswith("  finish\n")


def test_types_offsets_and_files(membound, npy):
    Path("in.bin").write_bytes(b"ab")
    line = (
        f"--set io={npy('x', [-2, 3], np.int16)} --set io+4:f32=1.5 --set io+8:u8=- "
        "--set io+14:raw=in.bin --get io:i16:2 --get io+4:f32:1 --get io:u8=o.npy "
        "--get io:raw=o.bin"
    )
    done = membound("dpu", "run", source(ECHO), *line.split(), input="255 1\r\n")
    assert done.stdout.splitlines()[:2] == ["io: -2 3", "io: 1.5"]
    wanted = b"\xfe\xff\3\0\0\0\xc0\x3f\xff\1\0\0\0\0ab"
    assert np.load("o.npy").tobytes() == Path("o.bin").read_bytes() == wanted


def test_json_keeps_every_digit(membound, npy):
    for values, format, wanted in [
        (
            np.float32([1.2345678e-20, -np.inf, np.nan, -3]),
            "f32",
            [1.2345678e-20, "-inf", "nan", -3],
        ),
        (np.float64([np.pi, 1e300]), "f64", [np.pi, 1e300]),
        (np.uint64([2**64 - 1, 0]), "u64", [2**64 - 1, 0]),
    ]:
        line = f"--dpus 2 --set io={npy('x', values)} --get io:{format} --get odd:i16 --json"
        outputs = json.loads(membound("dpu", "run", source(ECHO), *line.split()).stdout)["outputs"]
        assert [each["values"] for each in outputs] == [[wanted] * 2, [[0, 0, 0]] * 2]


def test_includes_defines_and_several_sources(membound):
    source('.include "deeper.inc"', "lib/macros.inc")
    source(".macro put value; sw zero, out, \\value; .endm", "lib/deeper.inc")
    source('.include "lib/macros.inc"; put A + B; stop')
    source(".globl out; .section .dpu_host; out: .long 0", "data.s")
    done = membound("dpu", "run", "k.s", "data.s", "-D", "A=0x10", "-DB", "--get", "out")
    assert done.stdout.startswith("out: 17\n")
    assert "would overwrite the input lib/deeper.inc" in membound.fails(
        "dpu", "asm", "k.s", "data.s", "-DA", "-DB", "-o", "lib/deeper.inc"
    )
    assert Path("lib/deeper.inc").read_text().startswith(".macro")


def test_names_from_a_file_stay_text(membound):
    membound("dpu", "asm", source("NAME_HERE: nop; jump .+1; stop"), "-o", "k.dpu")
    Path("k.dpu").write_bytes(Path("k.dpu").read_bytes().replace(b"NAME_HERE", b"\x1b[2J\n;\xff:x"))
    for line in ("disasm k.dpu", "run k.dpu --profile", "run k.dpu --json"):
        assert "\x1b" not in membound("dpu", *line.split()).stdout
    membound("dpu", "disasm", "k.dpu", "-o", "again.s")
    membound("dpu", "run", "again.s")


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("asm bad.s -o out", 1, "bad.s:2: unknown instruction 'frob'"),
        ("asm missing.s -o out", 1, "cannot open missing.s"),
        ("asm k.s -o k.s", 1, "would overwrite the input k.s"),
        ("asm k.s -o out -D N=1.5", 2, "--define takes NAME or NAME=N"),
        ("asm k.s -o out --tasklets 17", 2, "a v1B DPU has 16 threads"),
        ("disasm k.s", 1, "k.s: not an ELF file"),
        ("run spin.s --stats out", 1, "deadlock: thread 0 spinning forever at spin"),
        ("run k.s --set io", 2, "--set takes SYMBOL"),
        ("run k.s --get io:q4_0", 2, "neither raw nor a format"),
        ("run k.s --get oi", 1, "no symbol 'oi'"),
        ("run k.s --get odd", 1, "2 values of i32 from byte 0 cannot fit its 6 bytes"),
        ("run k.s --set io=-", 1, "standard input holds no values"),
        ("run k.s --set io:i8=128", 1, "128"),
        ("run k.s --set io+8=1,2,3", 1, "cannot fit its 16 bytes"),
        ("run k.s --dpus 2 --scatter io=1,2,3", 1, "cannot be shared among 2 DPUs"),
        ("run k.s --get io:raw=out --stats out", 1, "two outputs both name out"),
    ],
)
def test_refusals(membound, line, status, message):
    source(ECHO)
    source("nop\nfrob r0", "bad.s")
    source("spin: jump spin", "spin.s")
    assert message in membound.fails("dpu", *line.split(), status=status)
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("k.s --dpus 8193", "8192"),
        ("k.s --dpus 8192", "out of memory"),  # of addresses
        ("k.s --set __sys_used_mram_end:raw=/dev/zero", "longer than the 67108864 bytes"),
        ("k.s --get __sys_used_mram_end:i64:8388609", "cannot fit its 67108864 bytes"),
        ("count.s --cycle-limit 100000", "still running at the limit of 100000 cycles"),
    ],
)
def test_limits_are_refused_under_a_cap(membound, unsanitized, line, message):
    source(ECHO)
    source("count: add r0, r0, 1, true, count", "count.s")
    capped = f'ulimit -v 1000000 -t 20; exec "$0" dpu run --threads 1 {line}'
    done = subprocess.run(["bash", "-c", capped, membound.path], capture_output=True, text=True)
    assert done.returncode in (1, 2) and message in done.stderr


def test_data_that_would_exhaust_the_machine_is_refused(membound):
    if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") > 64 << 30:
        pytest.skip("this machine might hold 256 GiB")
    with open("zeros.bin", "wb") as file:
        file.truncate(32 << 20)
    line = ["--dpus", 8192, "--set", "__sys_used_mram_end:raw=zeros.bin"]
    assert "out of memory" in membound.fails("dpu", "run", source(ECHO), *line)
