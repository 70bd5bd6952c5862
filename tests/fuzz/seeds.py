"""The inputs that each target starts from: the command's output, and that of the tests' writers."""

import io
import json
import re
import struct
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np

from bench.profiler import captures as perf
from bench.profiler.captures import Capture, Event, Field, Stamp, Type, halves, words
from tests import engram_models
from tests import synthetic_traces as traces

ROOT = Path(__file__).resolve().parents[2]
VALUES = np.linspace(-2, 2, 512, dtype=np.float32).reshape(2, 256)
HEAP = 0x7F0000000000


class Command:
    """Runs membound on one input, and gives the file that it writes."""

    def __init__(self, program, folder):
        self.program, self.folder = program, Path(folder)

    def __call__(self, verb, source, data, target, *options):
        (self.folder / source).write_bytes(data)
        (self.folder / target).unlink(missing_ok=True)
        arguments = [self.program, *verb.split(), source, "-o", target, *options]
        done = subprocess.run(arguments, cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return (self.folder / target).read_bytes()


def npy_file(array, version=(1, 0)):
    out = io.BytesIO()
    np.lib.format.write_array(out, array, version)
    return out.getvalue()


def safetensors_file(tensors, metadata=None):
    """Each tensor is its type, its shape and its number of bytes."""
    header, end = {"__metadata__": metadata} if metadata else {}, 0
    for name, (dtype, shape, size) in tensors.items():
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end := end + size]}
    text = json.dumps(header, separators=(",", ":")).encode()
    return words(len(text)) + text + bytes(i % 61 + 1 for i in range(end))


def gguf_text(text):
    return words(len(text.encode())) + text.encode()


def gguf_file(keys, tensors):
    """Each tensor is its type's number and its axes, and gets 32 bytes."""
    header = b"GGUF" + halves(3) + words(len(tensors), len(keys))
    header += b"".join(gguf_text(key) + value for key, value in keys.items())
    for i, (name, (kind, *axes)) in enumerate(tensors.items()):
        header += gguf_text(name) + halves(len(axes)) + words(*axes) + halves(kind) + words(32 * i)
    return perf.padded(header, 32) + bytes(range(32)) * len(tensors)


NUMBER_KINDS = dict(zip([*range(8), 10, 11, 12], "BbHhIif?Qqd", strict=True))
EVERY_KEY = {f"n{k}": struct.pack(f"<I{code}", k, 1) for k, code in NUMBER_KINDS.items()} | {
    "general.architecture": halves(8) + gguf_text("llama"),
    "general.alignment": halves(4, 32),
    "words": halves(9, 8) + words(2) + gguf_text("a") + gguf_text("é"),
    "nested": halves(9, 9) + words(2) + (halves(6) + words(1) + struct.pack("<f", 0.1)) * 2,
    "odd": halves(9, 12) + words(2) + struct.pack("<dd", np.inf, np.nan),
    "large": halves(10) + words(2**64 - 1),
}
TYPED = gguf_file(EVERY_KEY, {"blk.0.attn_q.weight": (0, 4, 2), "output_norm.weight": (1, 16)})
SCALED = {"x.weight": ("F8_E4M3", [4, 4], 16), "x.weight_scale_inv": ("F32", [2, 2], 16)}
PIECES = {f"table.shard_{i}.weight": ("I8", [2, 4], 8) for i in range(2)}


def converted(run, ending):
    """Formats that the container has, those that need a record, and scales of each shape."""
    for name in ["bf16", "fp8_e4m3", "i4", "q4_0", "q8_0", "rowwise_u4", "bitplane_i4"]:
        yield run("convert", "a.npy", npy_file(VALUES[:, :32]), f"b.{ending}", "--to", name)
    yield run("convert", "a.gguf", TYPED, f"b.{ending}", "--to", "f16")


def safetensors(run):
    yield from converted(run, "safetensors")
    small = npy_file(VALUES[:, :8])
    yield run("convert", "a.npy", small, "b.safetensors", "--to", "i8", "--pack", "disk")
    yield safetensors_file(SCALED, {"format": "pt", "é": "\n\U0001f600"})
    text = b'{"__metadata__":null, "t":{"new":[{"a":-1e3},true,"b"],"dtype":"U8","shape":[],'
    yield words(len(text) + 22) + text + b'"data_offsets":[0,1]}}\1'
    yield safetensors_file(PIECES | {"table.weight_scale": ("F16", [4], 8)})
    yield safetensors_file({"a": ("BOOL", [], 1), "b": ("C64", [1], 8), "c": ("I64", [0, 3], 0)})
    yield safetensors_file({"x.qweight": ("I32", [2, 1], 8), "x.qzeros": ("U8", [2, 1, 2], 4)})


def gguf(run):
    yield from converted(run, "gguf")
    yield TYPED
    yield gguf_file({}, {"a": (99, 5), "b": (39, 32), "c": (24, 2, 2, 2, 2, 2), "d": (0, 0)})
    yield gguf_file({}, {"k": (12, 256, 1)}) + bytes(256)


def npy(run):
    yield run("convert", "a.npy", npy_file(VALUES[:, :4]), "b.npy", "--to", "f16")
    cube = np.arange(24).reshape(2, 3, 4)
    for i, kind in enumerate(["<i8", ">f4", "u1", "?", ">u2", "c8", "U2", "<M8[s]", "f8"]):
        yield npy_file(cube.astype(kind, order="CF"[i % 2]), (1 + i % 3, 0))
    for array in [np.float32(1), np.zeros((0, 3)), np.zeros(2, "V2"), np.zeros(1, "i4,f4")]:
        yield npy_file(np.asarray(array))


def joined(files):
    return b"".join(b"\n==> " + name.encode() + b"\n" + data for name, data in files.items())


def folder(_):
    config = json.dumps({"quantization_config": {"weight_block_size": [2, 2]}}).encode()
    for tensors in (SCALED, PIECES):
        homes = {name: f"model-0000{i}-of-00002.safetensors" for i, name in enumerate(tensors, 1)}
        shards = {home: safetensors_file({name: tensors[name]}) for name, home in homes.items()}
        index = {"model.safetensors.index.json": json.dumps({"weight_map": homes}).encode()}
        for files in (index | shards, shards | index, shards):
            yield joined({"config.json": config} | files)
            yield joined({"config.json": config + b" "} | files)
    totals = {"split.count": halves(4, 2), "split.tensors.count": halves(5, 2)}
    parts = {
        f"m-0000{i + 1}-of-00002.gguf": gguf_file(totals | {"split.no": halves(4, i)}, {n: (0, 8)})
        for i, n in enumerate("ab")
    }
    yield from (joined(parts), joined(parts) + b" ")


def engram(run):
    path = run.folder / "model"
    small = [engram_models.qwen(1, 32, 2, 2), engram_models.v41(1, 32), engram_models.demo(2, 3)]
    for model in small:
        model.config.get("text_config", {})["engram_compressed_vocab_size"] = 25  # as in models.c
        engram_models.write_safetensors(path, model.tensors)
        config = json.dumps(model.config).encode()
        yield joined({"config.json": config, "model.safetensors": path.read_bytes()})
    for model in small[:2]:
        yield joined({"model.gguf": model.save_gguf(path, "Q4_0").read_bytes()})


def process(_):
    chase = bytes.fromhex("488d34f7 488b36 4883c008 f348a4 50 75f0 8b4487fc 4801c8")
    arm64 = halves(0x8B010C02, 0xF9400443, 0xA8C17BFD, 0xB8607821, 0x54FFFF81, 0x91002000)
    maps = b"7f0000000000-7f0000021000 r-xp 00001000 fd:01 1234    /lib/a b.so (deleted)"
    return [data * 2 + bytes(extra) for data in (chase, arm64) for extra in range(4)] + [maps]


def ids(_):
    table = np.arange(6).reshape(2, 3)
    texts = [repr(table.astype(np.int32)), str(table), json.dumps(table.tolist()), repr(table / 7)]
    texts += ["1,2,3\r\n4,5\r\n", '\ufeffid;"weight"\n"1";2.5e-3 # note\n\n3\t4;;\n', "1,234\n999"]
    texts += ["tensor([1., nan, -inf], device='cuda:0')", "[np.int64(3), (4, 5)]", "#N/A 1 ..."]
    texts += ["3.000e+00", "9223372036854775807", "1.17549435e-38", "0.1", "1.5 GiB", "2.000"]
    return [(text + " " * spaces).encode() for text in texts for spaces in (0, 1)]


def layout(_):
    texts = [*json.loads((ROOT / "tests/data/layout-texts.json").read_text()).values()]
    texts += [
        "pos, tag[0] aosoa=8; id soa bits=20 saturate; mass as=f16 bytesplit; * aos",
        "*.x, hits[*].time count heatmap=64; * aosoa=3 bits=7 float=e5m6 keep-sign",
        "id map=mine; mass codec=log as=u8; pos single-blob=a; * float=e3m0 truncate one",
        "* aos bits=5 float=e4m3 byteswap",
    ]
    return [text.encode() for text in texts]


def trace(run):
    lookups = traces.Trace("lookups", "count")
    lookups.add(lookups.region("rows", 99, "unknown", start=0, row_bytes=64), [1, 2, 98], code=0)
    nested = traces.Trace()
    heap = nested.region("[heap]", traces.GIB, "heap", born=1)
    inner = nested.region("new", traces.MIB, "allocation", start=traces.BASE, parent=heap, died=9)
    nested.scatter(inner, 8, flags=[0, 1, 2, 4, 8, 16, 32, 0])
    nested.sweep(heap, 320, 2)
    for made in (traces.rich(), traces.layout(), traces.hostile(), lookups, nested):
        samples = made.samples
        few = samples[:: 1 + len(samples) // 40]
        yield Path(made.save(run.folder / "made.trace", few)).read_bytes()
    yield Path(nested.save(run.folder / "made.trace")).read_bytes()
    yield traces.HEADER + traces.chunk(2, bytes([64, 6, 2, 2, 2]))  # a run of three, left open


def spe(_):
    loads = [perf.spe_record(9 + i, 4, HEAP + i, source=8 + i, thread=100) for i in range(4)]
    bare = [perf.spe_record(None, 4, 2**64 - 8, thread=None, events=1 << i) for i in range(2, 6)]
    return [b"".join(loads), b"".join(bare) + b"\x20\x00", b"".join(loads)[20:] + b"\x21\x98\1\0\1"]


def life(event):
    """A process that maps memory, forks, runs another program and ends."""
    return [
        event.name(Stamp(1), "app", exec=True),
        event.map(Stamp(2), HEAP, 1 << 20, "//anon"),
        event.map(Stamp(3), 0x400000, 4096, "/no/app", protection=5),
        event.task(Type.FORK, Stamp(4, 200, 200), parent=100),
        event.sample(Stamp(5, 200, 200), 0x400010, HEAP + 8, 30, 0x1A68101042),
        perf.ROUND,
        event.map(Stamp(6), HEAP + 4096, 4096, "[heap]"),
        event.sample(Stamp(7), 0x400010, HEAP + 4096, 9, 0x68100144),
        event.other(Type.LOST, Stamp(8), words(1, 20)),
        event.other(Type.LOST_SAMPLES, Stamp(8), words(3)),
        perf.ROUND,
        event.task(Type.EXIT, Stamp(40), parent=1),
    ]


def perf_data(_):
    access, everything = Event(), Event(fields=Field(sum(Field)) & ~Field.WEIGHT, id=2)
    timer = Event(type=1, config=1, fields=perf.STAMP | Field.ADDR | Field.REGS_USER, precise=0)
    faults = Event(type=1, config=2, fields=Field.IP | Field.TID | Field.ADDR, precise=0)
    build_id = halves(100) + bytes(range(24)) + perf.padded(b"/no/app\0")
    amd = perf.machine("x86_64", "AuthenticAMD,25,17,1", ["perf", "--", "app"])
    amd |= {2: perf.record(67, build_id), 16: halves(1, perf.IBS_TYPE) + perf.string("ibs_op")}
    plain = b"".join(life(access))
    stored = b"\x28\xb5\x2f\xfd\0\0" + (len(plain) << 3).to_bytes(3, "little") + plain
    packed = [
        perf.record(Type.COMPRESSED, stored[:99]),
        perf.record(Type.COMPRESSED_2, perf.padded(words(len(stored) - 99) + stored[99:])),
    ]
    cores = words(4, 2, 4, perf.SPE_TYPE, 1, 0x1010, 0, 3, perf.AMPERE_ONE, perf.SPE_TYPE, 256)
    packets = [
        perf.spe_start(),
        perf.record(Type.AUXTRACE_INFO, cores),
        *life(perf.SPE)[:4],
        perf.SPE.other(Type.ITRACE_START, Stamp(5), halves(100, 101)),
        perf.SPE.other(Type.SWITCH, Stamp(10)),
        perf.SPE.other(Type.SWITCH_CPU_WIDE, Stamp(11), halves(200, 200), 1 << 13),
        perf.SPE.other(Type.AUX, Stamp(12), words(0, 64, 1)),
        *(perf.auxtrace(data[:128], cpu) for cpu, data in enumerate(spe(_)[:2])),
    ]
    for capture, records in [
        (Capture([access, everything]), life(everything)),
        (Capture([replace(access, type=perf.IBS_TYPE)], amd), life(access)),
        (Capture([access]), packed),
        (Capture([timer]), life(timer)),
        (Capture([faults]), life(faults)),
        (Capture([perf.SPE], perf.arm()), packets),
    ]:
        yield from (capture.file(records), b"".join(capture.pipe(records)))


DIRECTIVES = r""".include "common.s"
.macro put a, b=2
.L\@: .byte \a, \b
.endm
.globl far; .weak near
.data
text: .asciz "a\n\x41\101"; put 1, b='c'
.p2align 3
table: .long text + 4, far, (4 << 2 | shared) % 5 + ~0b1; .size table, . - table
.irp n, 1, 2
.ifc \n, 1; .short \n; .elseif 1; .fill 2, 4, \n; .else; .error "no"; .endif
.endr
.pushsection .mram, "aw", @progbits; stored: .quad 1; .zero 8, 255; .popsection
.text
near: .rept 2; move hi(d4), table; .endr
1: ld d(2), zero, table /* a pair */; twice nop
call r23, far; ldma r4, r(2), 0; jnz r0, 1b; stop
"""


def dpu_assembly(_):
    kernels = ROOT / "backends/dpu/kernels"
    whole = re.sub(r" *//.*", "", (ROOT / "examples/sum.s").read_text())
    yield whole.encode()
    yield (DIRECTIVES + "\f.globl far\nfar: jump r23\n").encode()
    yield (kernels / "mulsi3.s").read_bytes()
    yield (kernels / "common.s").read_bytes() + b"entry_point 2\nboot_next_thread\nstop\n"
    yield b"add r0, r1, 1, z, .+1\nlsl_add.s d2, r0, r1, 3\nsw r0, 8, r1\nmul_step d0, r2, d0, 1\n"


def dpu_elf(run):
    whole, *_ = dpu_assembly(run)
    data = b".data\nx: .long 1\n.section .mram\ny: .quad 2\n.text\nlw r0, zero, x\nstop\n"
    yield run("dpu asm", "a.s", whole, "a.dpu")
    yield run("dpu asm", "a.s", data, "a.dpu", "--chip", "v1A")


MODEL = ["files/records.c", "files/siblings.c", "files/metadata.c", "codec/formats.h"]

# Each target's seeds, and the files under src/ whose strings make its dictionary.
TARGETS = {
    "safetensors": (safetensors, [*MODEL, "files/safetensors.c", "files/selection.c"]),
    "gguf": (gguf, [*MODEL, "files/gguf*"]),
    "npy": (npy, ["files/npy.c", "files/container.c"]),
    "ids": (ids, ["../cli/io/text*.c", "../cli/io/number.c"]),
    "layout": (layout, ["layout/rules.c", "layout/scalars.c", "../tests/fuzz/layout.c"]),
    "trace": (trace, ["report/words.c"]),
    "perf": (perf_data, ["profile/perf_header.c", "profile/space.c"]),
    "spe": (spe, []),
    "dpu-assembly": (dpu_assembly, ["dpu/*.c"]),
    "dpu-elf": (dpu_elf, ["dpu/program.h", "dpu/disassemble.c"]),
    "folder": (folder, ["files/load.c", "files/folder.*", "files/names.*", "files/gguf.h"]),
    "engram": (engram, ["engram/families.c"]),
    "process": (process, []),
}
EDGES = [0, 1, 255, 65536, 2**31 - 1, 2**31, 2**32, 2**62, 2**63 - 1, 2**63, 2**64 - 1]


def dictionary(patterns):
    """In libFuzzer's form: the parser's own words, and the numbers at which types end."""
    source = "".join(path.read_text() for p in patterns for path in (ROOT / "src").glob(p))
    source = re.sub(r"#include.*|/\*[\s\S]*?\*/|'\\?.'", "", source)
    strings = re.findall(r'"((?:[^"\\\n]|\\.)*)"', source)
    entries = {text.encode() for text in strings if re.fullmatch(r"[^ %\\]{1,32}", text)}
    for edge in EDGES:
        entries |= {str(edge).encode(), words(edge), traces.varint(edge)}
    return "".join('"' + "".join(f"\\x{b:02x}" for b in e) + '"\n' for e in sorted(entries))
