"""Traces whose truth is known, written from docs/traces.md with NumPy."""

import struct
import zlib
from pathlib import Path

import numpy as np

KIB, MIB, GIB, SECOND = 1 << 10, 1 << 20, 1 << 30, 10**9
BASE, BEGAN = 0x7F0000000000, 1000 * SECOND
ORIGINS = ["unknown", "anonymous", "heap", "stack", "file", "symbol", "allocation", "field", "blob"]
WEIGHTS = ["none", "count", "time", "latency"]
LEVELS = {"L1": 1, "L2": 2, "L3": 3, "DRAM": 6}
HAS_LEVELS, HAS_PARTS, HAS_STORES, MISSES_ONLY, UNTIMED = 1, 2, 4, 8, 16
STORE, TLB_MISS, AT_LEAST, NEARBY = 1, 2, 4, 32
HEADER = b"\x89MBTRACE" + struct.pack("<I", 2)

# In the order of a run's fields, with the address last.
SAMPLE = np.dtype(
    [
        (name, np.uint64)
        for name in [
            *("time", "thread", "code", "region", "weight", "level", "length"),
            *("place", "flags", "issue", "translation", "address"),
        ]
    ]
)
SAMPLES_IN_CHUNK = 512


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def chunk(kind, payload):
    rest = struct.pack("<HH", kind, len(payload)) + payload
    return struct.pack("<I", zlib.adler32(rest)) + rest


def statement(kind, numbers, *texts):
    texts = [text.encode() if isinstance(text, str) else text for text in (*texts, "", "")[:3]]
    payload = b"".join(varint(int(number)) for number in [len(numbers), *numbers])
    return chunk(kind, payload + b"\0".join(texts) + b"\0")


def encoded_steps(values):
    """Each as long as the longest, so that they make a matrix."""
    before = np.roll(values, 1)
    before[::SAMPLES_IN_CHUNK] = 0
    steps = (values - before).view(np.int64)
    folded = ((steps << 1) ^ (steps >> 63)).view(np.uint64)
    width = len(varint(int(folded.max())))
    return [
        (folded >> np.uint64(7 * i)).astype(np.uint8) & 127 | (128 if i + 1 < width else 0)
        for i in range(width)
    ]


def sample_chunks(samples):
    columns = [np.full(len(samples), byte, np.uint8) for byte in varint((1 << 11) - 1)]
    runs = np.stack(columns + [c for name in SAMPLE.names for c in encoded_steps(samples[name])], 1)
    starts = range(0, len(runs), SAMPLES_IN_CHUNK)
    return b"".join(chunk(2, runs[at : at + SAMPLES_IN_CHUNK].tobytes()) for at in starts)


class Trace:
    """Times are in seconds from the start of the run."""

    def __init__(self, source="timer", weight="time", traits=HAS_STORES, command="./app", seed=1):
        self.rng = np.random.default_rng(seed)
        self.statements = [statement(4, [WEIGHTS.index(weight), traits], source, "", command)]
        self.timed = not traits & UNTIMED
        self.weight = 10**6 if weight == "time" else 1
        self.starts, self.sizes, self.places, self.parts = {0: 0}, {}, 0, []
        self.free = BASE

    def region(self, name, size, origin="anonymous", *, start=None, resident=True, **facts):
        """`facts` are process, parent, born, died, row_bytes and cell."""
        number = len(self.starts)
        if start is None:
            start, self.free = self.free, self.free + (size // (2 * MIB) + 2) * 2 * MIB
        self.starts[number], self.sizes[number] = start, size
        times = [BEGAN + facts[key] * SECOND if key in facts else 0 for key in ("born", "died")]
        held = 0 if resident is None else 1 + (size if resident is True else resident)
        numbers = [number, "row_bytes" in facts, start, size, facts.get("row_bytes", 1)]
        numbers += [ORIGINS.index(origin), facts.get("process", 7), facts.get("parent", 0)]
        self.statements.append(statement(1, [*numbers, *times, held, facts.get("cell", 0)], name))
        return number

    def place(self, function, file="", line=0, binary=""):
        self.places += 1
        self.statements.append(statement(5, [self.places, line], function, file, binary))
        return self.places

    def thread(self, thread, name):
        self.statements.append(statement(6, [thread], name))

    def add(self, region, offsets, seconds=0, **fields):
        part = np.zeros(len(offsets), SAMPLE)
        part["address"] = np.asarray(offsets, np.uint64) + np.uint64(self.starts[region])
        part["time"] = BEGAN + np.asarray(seconds) * SECOND if self.timed else 0
        usual = {
            "region": region,
            "length": 1,
            "thread": 7,
            "code": 0x401000,
            "weight": self.weight,
        }
        for name, values in (usual | fields).items():
            part[name] = values
        self.parts.append(part)

    def scatter(self, region, count, within=None, during=(0, 30), **fields):
        """Samples at random offsets and times."""
        low, high = within or (0, self.sizes[region])
        offsets = self.rng.integers(low // 8, high // 8, count) * 8
        self.add(region, offsets, self.rng.uniform(*during, count), **fields)

    def fields(self, region, count, record_bytes, offsets, shares=None):
        """Samples in random records, with an instruction for each field."""
        records = self.rng.integers(0, self.sizes[region] // record_bytes, count)
        chosen = self.rng.choice(offsets, count, p=shares)
        seconds = self.rng.uniform(0, 30, count)
        self.add(region, records * record_bytes + chosen, seconds, code=0x402000 + chosen)

    def sweep(self, region, count, passes, during=(0, 30), backward=False, **fields):
        progress = self.rng.random(count)
        position = (-progress if backward else progress) * passes % 1
        offsets = (position * self.sizes[region]).astype(np.uint64) // 8 * 8
        self.add(region, offsets, np.interp(progress, (0, 1), during), **fields)

    @property
    def samples(self):
        samples = np.concatenate([np.zeros(0, SAMPLE), *self.parts])
        return samples[np.argsort(samples["time"], kind="stable")]

    def save(self, path="made.trace", samples=None):
        samples = self.samples if samples is None else samples
        body = sample_chunks(samples) if len(samples) else b""
        Path(path).write_bytes(HEADER + b"".join(self.statements) + body + chunk(3, b""))
        return path


def rich():
    """A little of everything that a hardware sampler gives."""
    trace = Trace("spe", "latency", HAS_LEVELS | HAS_PARTS, "./rank --graph web.el")
    for thread, name in enumerate(["main", "worker 1", "worker 2"], 7):
        trace.thread(thread, name)

    def accesses(count, function, line, from_memory):
        rng = trace.rng
        level = rng.choice(
            [2, 3, 6], count, p=[0.7 * (1 - from_memory), 0.3 * (1 - from_memory), from_memory]
        )
        weight = (np.choose(level // 3, [14, 60, 280]) * rng.lognormal(0, 0.4, count)).astype(int)
        return {
            "level": level,
            "weight": weight + 1,
            "issue": weight // 10,
            "translation": rng.choice([1, 40], count, p=[0.9, 0.1]),
            "thread": rng.integers(7, 10, count),
            "place": trace.place(function, "src/rank.c", line, "/opt/rank"),
            "code": 0x401000 + line,
        }

    heap = trace.region("[heap]", 4 * MIB, "heap")
    trace.scatter(heap, 6000, (MIB, MIB + 64 * KIB), **accesses(6000, "push", 31, 0.05))
    scores = trace.region("new_scores (rank.c:58)", 256 * MIB, "allocation")
    trace.scatter(scores, 9000, (0, 16 * MIB), (6, 30), **accesses(9000, "pull", 102, 0.6))
    trace.scatter(scores, 3000, during=(6, 30), **accesses(3000, "pull", 104, 0.9))
    edges = trace.region("/data/web.el", 2 * GIB, "file")
    trace.sweep(edges, 9000, 8, **accesses(9000, "next_edge", 77, 0.3))
    parser = trace.region("read_graph (rank.c:12)", 512 * MIB, "allocation")
    trace.scatter(parser, 3000, during=(0, 6), **accesses(3000, "parse", 20, 0.5))
    trace.region("/data/archive.bin", 20 * GIB, "file")
    return trace


def records():
    """An array of structs, set up all over and then used in three fields."""
    trace = Trace()
    pages = trace.region("main (rank.c:22)", 256 * MIB, "allocation", start=BASE + 16)
    trace.fields(pages, 2000, 128, [108, 116, 124], [0.1, 0.7, 0.2])
    trace.scatter(pages, 80, during=(0, 1))
    return trace


def layout():
    """Two threads' counts of three fields, and the heat of a blob by 48 bytes."""
    trace = Trace("layout", "count", HAS_STORES | UNTIMED, "")
    for name, counts in {"pos.x": [900, 100], "mass": [40, 0], "id": [0, 0]}.items():
        field = trace.region(f"particle.{name}", 1, "field", start=0, resident=None)
        for thread in (7, 8):
            for flags, count in enumerate(counts):
                if count:
                    trace.add(field, [0], weight=count * thread, flags=flags, thread=thread, code=0)
    blob = trace.region("particle blob 0", 48 * 64, "blob", start=0, resident=None, cell=48)
    trace.add(blob, np.arange(16) * 48, weight=800, code=0)
    trace.add(blob, np.arange(16, 32) * 48, weight=100, thread=8, code=0)
    return trace


HOSTILE = b'</script><img src=x onerror="window.pwned=1"><!--\x1b[2J\xff\xe2\x80\xae"\\&amp;%s\n'


def hostile(regions=3, repeats=1):
    name = (HOSTILE * repeats)[:4096]
    trace = Trace(name, command=name)
    trace.thread(7, name)
    places = [trace.place(name, name, line, name) for line in range(1, 6)]
    for i in range(regions):
        region = trace.region(name, MIB, ["file", "allocation", "symbol"][i % 3])
        count = max(10, 600 // regions)
        trace.scatter(region, count, place=np.resize(places, count))
    return trace
