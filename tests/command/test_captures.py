"""Importing perf.data: generated captures against known values and perf, and perf's own."""

import json
import os
import random
import re
import shutil
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import pytest

from bench.profiler import importing
from bench.profiler.captures import (
    ACCESS,
    AMPERE_ONE,
    IBS_TYPE,
    N1,
    ROUND,
    SPE,
    SPE_TYPE,
    UNKNOWN_CORE,
    Capture,
    Event,
    Field,
    Stamp,
    Type,
    arm,
    auxtrace,
    halves,
    machine,
    padded,
    record,
    spe_record,
    spe_start,
    string,
    words,
)

PEBS = Event()
L1_HIT, DRAM_HIT = 0x68100142, 0x1A68101042
HEAP = 0x7F0000000000
needs_perf = pytest.mark.skipif(not shutil.which("perf"), reason="perf is not installed")


def save(data, name="perf.data"):
    Path(name).write_bytes(data if isinstance(data, bytes) else b"".join(data))
    return name


def rows_of(text):
    """Each sample as (time, thread, code, address, weight, level)."""
    rows = [line.split(",") for line in text.splitlines()[1:]]
    return [(*map(int, row[:5]), row[5]) for row in rows]


@pytest.fixture
def samples(membound):
    def run(capture):
        done = membound("report", capture, "--samples")
        assert done.stderr == ""
        return rows_of(done.stdout)

    return run


@pytest.fixture
def summary(membound):
    return lambda capture: json.loads(membound("report", capture, "--json").stdout)


def perf_script(path, *options, weight=True):
    """perf's reading, as (time, thread, code, address, weight)."""
    fields = "tid,time,addr,ip" + (",weight" if weight else "")
    command = ["perf", "script", "-f", "--ns", "-G", "-F", fields, "-i", path, *options]
    rows = []
    for line in subprocess.run(command, capture_output=True, check=True).stdout.splitlines():
        thread, time, address, *latency, code = line.split()
        time = int(time.rstrip(b":").replace(b".", b""))
        rows.append((time, int(thread), int(code, 16), int(address, 16), int(*latency)))
    return rows


def numbers(rows):
    return [row[:5] for row in rows]


def pebs_records(event=PEBS, count=40):
    """Two CPUs' buffers in rounds, and the samples that they hold."""
    rng = random.Random(count)
    wanted = [
        (1000 + 10 * i, 100 + i % 2, 0x401000 + i, HEAP + rng.randrange(1 << 20), 30 + i)
        for i in range(count)
    ]
    records = [event.name(Stamp(1), "app"), event.map(Stamp(2), HEAP, 1 << 20, "//anon")]
    for first in range(0, count, 8):
        for cpu in (1, 0):
            for time, thread, *rest in wanted[first + cpu : first + 8 : 2]:
                records.append(event.sample(Stamp(time, 100, thread, cpu), *rest, DRAM_HIT))
        records.append(ROUND)
    return records, wanted


def spe_records(count=300, cpus=3):
    """Packets that come long after their times, in 25 MHz ticks."""
    rng = random.Random(count)
    records = [spe_start(shift=10, multiplier=40 << 10, zero=5000)]
    wanted = []
    for cpu in reversed(range(cpus)):
        records.append(SPE.name(Stamp(5001, 100, 100 + cpu), "app"))
        packets = b""
        for ticks in range(10 + cpu, 10 + count, cpus):
            code, address = 0x400000 + 4 * ticks, HEAP + rng.randrange(1 << 30)
            if ticks % 7 == 0:
                address |= 0xFFFF << 48
            tagged = address & ~(0xFF << 56) | rng.randrange(256) << 56
            latency = rng.randrange(1, 4096)
            packets += spe_record(ticks, code, tagged, latency, thread=100 + cpu)
            wanted.append((5000 + 40 * ticks, 100 + cpu, code, address, latency))
        records += [auxtrace(packets[:640], cpu), ROUND, auxtrace(packets[640:], cpu, offset=640)]
    return records, sorted(wanted)


def stored_zstd(data):
    """A frame of blocks that are not compressed, left open as perf leaves it."""
    blocks = [data[i : i + 100] for i in range(0, len(data), 100)]
    header = b"\x28\xb5\x2f\xfd\x00\x00"
    return header + b"".join((len(block) << 3).to_bytes(3, "little") + block for block in blocks)


def compressed(records, kind):
    stream = stored_zstd(b"".join(records))
    pieces = [stream[i : i + 301] for i in range(0, len(stream), 301)]
    if kind == Type.COMPRESSED_2:
        pieces = [padded(words(len(piece)) + piece) for piece in pieces]
    return [record(kind, piece) for piece in pieces]


BARE = Field.IP | Field.TID | Field.TIME | Field.ADDR | Field.WEIGHT | Field.DATA_SRC
EVERYTHING = Field(sum(Field)) & ~Field.WEIGHT
LAYOUTS = [ACCESS, BARE, BARE | Field.ID | Field.PERIOD | Field.CALLCHAIN, EVERYTHING]


@pytest.mark.parametrize("form", [Capture.file, Capture.pipe])
def test_any_layout_gives_its_samples_in_order_of_time(samples, form):
    rng = random.Random(5)
    for fields in LAYOUTS + [Field(rng.getrandbits(17)) & EVERYTHING | BARE for _ in range(3)]:
        event = Event(fields=fields)
        records, wanted = pebs_records(event)
        assert samples(save(form(Capture([event]), records))) == [(*w, "DRAM") for w in wanted]


@pytest.mark.parametrize("form", [Capture.file, Capture.pipe])
def test_spe_packets_are_merged_by_time(samples, form):
    records, wanted = spe_records(count=6000)  # so that packets span the reader's buffer
    assert numbers(samples(save(form(Capture([SPE], arm()), records)))) == wanted


@needs_perf
def test_perf_reads_the_generated_captures_as_we_do(samples):
    for fields in LAYOUTS:
        event = Event(fields=fields)
        path = save(Capture([event]).file(pebs_records(event)[0]))
        assert numbers(samples(path)) == perf_script(path) != []
    path = save(Capture([SPE], arm()).file(spe_records()[0]))
    assert numbers(samples(path)) == sorted(perf_script(path, "--itrace=M")) != []


@pytest.mark.parametrize("fields", [Field.IDENTIFIER, Field.ID])
def test_only_memory_events_are_read_among_several(samples, summary, fields):
    loads = Event(fields=BARE | fields, id=7)
    stores = replace(loads, config=0x82D0, id=8)
    others = Field.IP | Field.TID | Field.TIME | fields if fields == Field.IDENTIFIER else None
    clock = Event(type=1, config=0, fields=others or loads.fields, id=9, precise=0)
    records = [
        clock.name(Stamp(1), "app"),
        stores.sample(Stamp(30), 3, 0x3000, 0, 0x144),
        clock.sample(Stamp(20), 2, 0x2000),
        loads.sample(Stamp(10), 1, 0x1000, 55, L1_HIT),
    ]
    path = save(Capture([clock, loads, stores]).file(records))
    assert samples(path) == [(10, 100, 1, 0x1000, 55, "L1"), (30, 100, 3, 0x3000, 0, "L1")]
    assert summary(path)["source"] == "pebs"


def data_source(flags=0, number=0, snoop=0, remote=0, hops=0, snoop_more=0):
    return (
        2 | flags << 5 | snoop << 19 | number << 33 | remote << 37 | snoop_more << 38 | hops << 43
    )


def test_data_sources_of_intel_and_amd(samples):
    hit, miss, l3, modified = 2, 4, 0x40, 0x10
    cases = {  # as arch/x86/events/intel/ds.c and amd/ibs.c make them
        L1_HIT: "L1",
        data_source(hit | 0x10, 0xC): "L1",
        data_source(hit | 0x20): "L2",
        data_source(hit, 0x5): "L2",
        data_source(hit | l3, 3): "L3",
        data_source(hit | l3, 3, snoop=modified): "peer core",
        data_source(hit | l3, 3, snoop_more=1): "peer core",
        data_source(miss | l3, 3): "",
        data_source(hit | 0x80): "DRAM",
        data_source(hit | 0x100): "remote",
        data_source(hit, 0xD, remote=1): "remote",
        data_source(hit, 0xB, snoop=modified, remote=1): "remote",
        data_source(hit, 0xE, remote=1): "far memory",
        data_source(hit | 0x2000, 0xF): "I/O",
        data_source(hit | l3 | 0x400, 0xB, hops=1): "L3",
        data_source(hit | 0x400, 0xB, remote=1, hops=1): "peer cluster",
        data_source(hit | 0x800, 0xB, remote=1, hops=2): "remote",
        data_source(0, 0x9): "far memory",
        data_source(1, 0xF): "",
    }
    records = [PEBS.sample(Stamp(1 + i), 1, HEAP, 9, word) for i, word in enumerate(cases)]
    assert [row[5] for row in samples(save(Capture([PEBS]).file(records)))] == [*cases.values()]


def test_ibs_is_named_and_keeps_only_accesses(samples, summary):
    event = Event(type=IBS_TYPE, config=1 << 19, precise=0)
    records = [event.sample(Stamp(1), 1, 0, 0, 1), event.sample(Stamp(2), 2, HEAP, 300, DRAM_HIT)]
    for features in (
        machine("x86_64", "AuthenticAMD,25,17,1"),
        {16: halves(1, IBS_TYPE) + string("ibs_op")},
    ):
        path = save(Capture([event], features).file(records))
        assert samples(path) == [(2, 100, 2, HEAP, 300, "DRAM")]
        assert summary(path)["source"] == "ibs"


NEOVERSE_LEVELS = {
    0x0: "L1",
    0x8: "L2",
    0x9: "peer core",
    0xA: "peer core",
    0xB: "L3",
    0xC: "peer cluster",
    0xD: "remote",
    0xE: "DRAM",
}
AMPERE_LEVELS = {0x8: "L1", 0x9: "L2", 0x0: "peer core", 0x3: "L3", 0x5: "remote", 0x7: "DRAM"}
HIP12_LEVELS = {0: "peer core", 3: "L3", 8: "DRAM", 9: "remote", 13: "I/O", 16: "L2", 18: "L1"}
V3, HIP12 = 0x410FD840, 0x480FD060
CORES = {N1: NEOVERSE_LEVELS, V3: NEOVERSE_LEVELS, AMPERE_ONE: AMPERE_LEVELS, HIP12: HIP12_LEVELS}


@pytest.mark.parametrize(("midr", "levels"), CORES.items())
def test_spe_sources_follow_the_core(samples, midr, levels):
    packets = b"".join(spe_record(1 + i, 4, HEAP, source=code) for i, code in enumerate(levels))
    path = save(Capture([SPE], arm(midr)).file([spe_start(), auxtrace(packets)]))
    assert [row[5] for row in samples(path)] == [*levels.values()]


def test_each_cpu_may_be_another_core_and_an_unknown_one_goes_by_events(samples):
    cores = [N1, AMPERE_ONE, UNKNOWN_CORE]
    cpus = b"".join(words(0x1010, cpu, 3, midr, SPE_TYPE, 256) for cpu, midr in enumerate(cores))
    records = [spe_start(), record(Type.AUXTRACE_INFO, words(4, 2, 4, SPE_TYPE, 3) + cpus)]
    records += [auxtrace(spe_record(1 + cpu, 4, HEAP, source=8), cpu) for cpu in (0, 1)]
    for time, events in enumerate([0x6, 0xE, 0x10E, 0x30E, 0x70E], start=10):
        records.append(auxtrace(spe_record(time, 4, HEAP, source=8, events=events), 2))
    levels = [row[5] for row in samples(save(Capture([SPE], arm()).file(records)))]
    assert levels == ["L2", "L1", "L1", "", "L3", "DRAM", "remote"]


def test_spe_threads_come_from_switches_without_context_packets(samples):
    out = 1 << 13
    packets = b"".join(spe_record(time, 4, HEAP, thread=None) for time in (5, 15, 25, 35))
    records = [
        spe_start(),
        auxtrace(packets, cpu=1, thread=100),
        SPE.other(Type.ITRACE_START, Stamp(10, 100, 101, cpu=1), halves(100, 101)),
        SPE.other(Type.SWITCH, Stamp(12, 100, 109, cpu=0)),
        SPE.other(Type.SWITCH, Stamp(19, 100, 101, cpu=1), misc=out),
        SPE.other(Type.SWITCH, Stamp(20, 100, 102, cpu=1)),
        SPE.other(Type.SWITCH_CPU_WIDE, Stamp(30, 100, 102, cpu=1), halves(200, 203), out),
    ]
    threads = [row[1] for row in samples(save(Capture([SPE], arm()).file(records)))]
    assert threads == [100, 101, 102, 203]


def test_spe_without_timestamps_is_read_without_times(samples):
    packets = b"".join(spe_record(None, 4, HEAP + i, thread=None) for i in range(3))
    path = save(Capture([SPE], arm()).file([spe_start(), auxtrace(packets, cpu=-1, thread=7)]))
    assert samples(path) == [(0, 7, 4, HEAP + i, 100, "DRAM") for i in range(3)]


def test_late_packets_fall_in_the_mappings_of_their_time(summary):
    records = [
        spe_start(),
        SPE.name(Stamp(1), "first", exec=True),
        SPE.map(Stamp(2), HEAP, 4096, "/first"),
        SPE.task(Type.FORK, Stamp(3, 200, 200), parent=100),
        SPE.name(Stamp(20), "second", exec=True),
        SPE.map(Stamp(21), HEAP, 4096, "/second"),
        SPE.task(Type.EXIT, Stamp(40), parent=1),
        ROUND,
        ROUND,
        auxtrace(spe_record(10, 4, HEAP, 100) + spe_record(30, 4, HEAP, 300)),
        auxtrace(spe_record(35, 4, HEAP, 600, thread=200), cpu=1),
    ]
    shares = {"/first": 0, "/second": 0}
    for region in summary(save(Capture([SPE], arm()).file(records)))["regions"]:
        shares[region["name"]] += region["cost_share"]
    assert shares == pytest.approx({"/first": 0.7, "/second": 0.3})


def test_losses_are_counted_once(summary):
    records = [
        *pebs_records()[0],
        PEBS.other(Type.LOST, Stamp(5000), words(1, 20)),
        PEBS.other(Type.LOST_SAMPLES, Stamp(5001), words(300)),
        PEBS.other(Type.AUX, Stamp(5002), words(0, 64, 0)),
        PEBS.other(Type.AUX, Stamp(5003), words(0, 64, 1 | 8)),
        PEBS.other(Type.LOST_SAMPLES, Stamp(0), words(24)),  # perf's total, with the first 20
    ]
    assert summary(save(Capture([PEBS]).file(records)))["lost"] == 325


@pytest.mark.parametrize("kind", [Type.COMPRESSED, Type.COMPRESSED_2])
def test_records_may_span_compressed_records(samples, kind):
    records, wanted = pebs_records()
    assert numbers(samples(save(Capture([PEBS]).file(compressed(records, kind))))) == wanted


@pytest.mark.parametrize("form", [Capture.file, Capture.pipe])
def test_standard_input_and_fifos(membound, samples, form, tmp_path):
    records, wanted = spe_records()
    data = Path(save(form(Capture([SPE], arm()), records))).read_bytes()
    done = membound("report", "-", "--samples", input=data, env={"TMPDIR": str(tmp_path)})
    assert numbers(rows_of(done.stdout)) == wanted
    os.mkfifo("fifo")
    threading.Thread(target=Path("fifo").write_bytes, args=[data], daemon=True).start()
    assert numbers(samples("fifo")) == wanted
    assert sorted(os.listdir()) == ["fifo", "perf.data"]


def test_a_second_thread_changes_nothing(membound):
    path = save(importing.CAPTURE.pipe(importing.records(100000)))
    alone = membound("report", path, "--json", env={"OMP_NUM_THREADS": "1"}).stdout
    assert json.loads(alone)["samples"] == 100000
    assert membound("report", path, "--json").stdout == alone
    with open("/dev/full", "w") as full:
        assert "cannot write" in membound.fails("report", path, "--samples", stdout=full)


def test_a_recording_that_was_killed_is_read_up_to_the_cut(membound):
    records, wanted = pebs_records()
    unfinished = Capture([PEBS], {}).file(records)
    unfinished = unfinished[:48] + words(0) + unfinished[56:]
    for data in (unfinished, b"".join(Capture([PEBS]).pipe(records))):
        done = membound("report", save(data[:-20]), "--samples")
        assert numbers(rows_of(done.stdout)) == wanted[:-2] + wanted[-1:]
        assert "up to the cut" in done.stderr


def test_a_finished_file_that_was_cut_is_refused(membound):
    data = Capture([SPE], arm()).file(spe_records()[0])
    for size in (8, 50, 150, 300, len(data) // 2, len(data) - 150, len(data) - 1):
        message = membound.fails("report", save(data[:size]), "--samples")
        assert "truncated" in message
        assert "Copy it again" in message


CYCLES = Event(type=0, config=0, fields=Field.IP | Field.TID | Field.TIME, precise=0)
DWARF = replace(CYCLES, fields=BARE | Field.REGS_USER | Field.STACK_USER)
NO_ADDRESSES = "no memory samples.*perf mem record"
REFUSED = {
    "is empty": b"",
    "neither a trace nor": b"\x7fELF" + bytes(200),
    "big-endian": b"2ELIFREP" + bytes(200),
    "zcat": b"\x1f\x8b\x08" + bytes(200),
    "perf inject": Capture([PEBS], {24: words(1)}).file([ROUND]),
    NO_ADDRESSES: Capture([CYCLES]).file([CYCLES.sample(Stamp(1), 4, 0)]),
    f"({NO_ADDRESSES})": Capture([DWARF]).file([DWARF.sample(Stamp(1), 4, 0)]),
    "damaged.*size 0": Capture([PEBS]).file([halves(9, 0)]),
    "damaged.*too short": Capture([PEBS]).file([record(Type.SAMPLE, words(1, 2, 3, 4, 5, 6))]),
    "damaged.*overruns": Capture([SPE]).file([spe_start(), auxtrace(bytes(64))[:-8]]),
    "damaged.*do not decode": Capture([PEBS]).file([record(Type.COMPRESSED, bytes(range(64)))]),
    "damaged.*not made of packets": Capture([SPE]).file(
        [spe_start(), auxtrace(random.Random(1).randbytes(20000))]
    ),
    "truncated before": b"".join(Capture([PEBS]).pipe([]))[:100],
}


@pytest.mark.parametrize("pattern", REFUSED)
def test_refusals_name_the_cause(membound, pattern):
    message = membound.fails("report", save(REFUSED[pattern]), "--json")
    assert re.search(f"perf.data.*{pattern}", message), message


def test_no_damage_makes_it_crash(membound):
    """MEMBOUND_TEST_MUTATIONS asks for a longer run."""
    pebs = pebs_records(Event(fields=EVERYTHING), count=4)[0]
    spe = spe_records(count=12)[0]
    two_events = Capture([Event(fields=EVERYTHING), Event(id=2)])
    seeds = [
        two_events.file(pebs),
        b"".join(two_events.pipe(compressed(pebs, Type.COMPRESSED_2))),
        Capture([SPE], machine("aarch64", hex(N1), ["perf", "--", "app"])).file(spe),
        b"".join(Capture([SPE], arm()).pipe(spe)),
    ]
    rng = random.Random(2718)
    outcomes = set()
    for i in range(int(os.environ.get("MEMBOUND_TEST_MUTATIONS", "24"))):
        data = bytearray(seeds[i % len(seeds)])
        for _ in range(rng.choice([1, 2, 8])):
            at, size = rng.randrange(8, len(data)), rng.choice([1, 1, 2, 8])
            data[at : at + size] = rng.choice([rng.randbytes(size), bytes(size), b"\xff" * size])
        done = membound("report", save(bytes(data)), "--json", check=False, timeout=20)
        outcomes.add(done.returncode)
    assert outcomes == {0, 1}


def test_reference_captures(samples, shared_data):
    rows = samples(shared_data / "generated" / "spe-neoverse.perf.data")
    assert rows[0] == (1000, 100, 0x400000, 0xAAAA02265B1F, 100, "L1")
    assert [row[5] for row in rows] == [*NEOVERSE_LEVELS.values()]
    rows = samples(shared_data / "public" / "perf" / "pebs.perf.data")
    assert rows[0] == (13166196585610, 20144, 0xFFFFFFFFA4470D46, 0x55FFBA5CDA08, 225, "L1")
    assert " ".join(row[5] for row in rows) == "L1 L1 L1 L1 L1 L2 L3 L3 L3 L1 L3 L1 L1 L1"


@needs_perf
def test_reference_captures_beside_perf(samples, shared_data):
    pebs = shared_data / "public" / "perf" / "pebs.perf.data"
    assert numbers(samples(pebs)) == perf_script(pebs)
    packets = (shared_data / "public" / "perf" / "spe-records.raw").read_bytes()
    spe = save(Capture([SPE], arm()).file([spe_start(), auxtrace(packets)]))
    assert numbers(samples(spe)) == sorted(perf_script(spe, "--itrace=M")) != []


def perf_record(*options, output="perf.data", program="b'x' * (1 << 22)"):
    command = ["perf", "record", "-N", "--no-bpf-event", *options, "-o", output, "--"]
    done = subprocess.run([*command, sys.executable, "-Sc", program], capture_output=True)
    if done.returncode != 0:
        pytest.skip(f"perf cannot record here: {done.stderr.decode()}")
    return save(done.stdout) if output == "-" else output


@needs_perf
@pytest.mark.parametrize(("options", "output"), [([], "perf.data"), ([], "-"), (["-z"], "z.data")])
def test_what_perf_records_here(samples, summary, options, output):
    path = perf_record("-e", "page-faults:u", "-c", "1", "-d", *options, output=output)
    assert numbers(samples(path)) == perf_script(path, weight=False) != []
    found = summary(path)
    assert found["source"] == "faults"
    assert found["tiering"]["pays"] is None
    assert {region["longest_idle_share"] for region in found["regions"]} == {None}


@needs_perf
def test_a_clock_with_registers_is_a_timer_but_one_for_unwinding_is_not(membound, summary):
    clock = ["-e", "task-clock:u", "-c", "200000", "-d"]
    found = summary(perf_record(*clock, "--user-regs", program="sorted(range(300000), key=str)"))
    assert found["source"] == "timer"
    assert found["samples"] > 0
    assert found["command"] == f"{sys.executable} -Sc sorted(range(300000), key=str)"
    path = perf_record(*clock, "--call-graph", "dwarf,64")
    assert "no memory samples" in membound.fails("report", path)


@needs_perf
def test_a_file_with_another_build_id_gives_no_names(membound):
    path = Path(perf_record("-e", "page-faults:u", "-c", "1", "-d"))
    assert '"Py' in membound("report", path, "--json").stdout
    listed = subprocess.run(["perf", "buildid-list", "-i", path], capture_output=True, check=True)
    data = path.read_bytes()
    for line in listed.stdout.decode().splitlines():
        build_id = bytes.fromhex(line.split()[0])
        data = data.replace(build_id, build_id[::-1])
    assert '"Py' not in membound("report", save(data), "--json").stdout
