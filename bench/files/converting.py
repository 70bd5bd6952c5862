"""Converting and packing a table in memory."""

import ctypes
import warnings
import weakref
from collections.abc import Iterator
from ctypes import c_int64, c_void_p
from functools import partial

import numpy as np
import torch

import membound as mb
from bench.peers.native import declare
from bench.peers.race import Array, Contender

from .bench import Bench, Cases, ours, peer, require, weights

TORCH_TYPES = {
    "f64": torch.float64,
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "fp8_e4m3": torch.float8_e4m3fn,
    "fp8_e5m2": torch.float8_e5m2,
}
PREPACKS = {"rowwise_u8": "embedding_bag_byte_prepack", "rowwise_u4": "embedding_bag_4bit_prepack"}
GGML_ROWS = {
    ("f32", "f16"): "ggml_cpu_fp32_to_fp16",
    ("f32", "bf16"): "ggml_cpu_fp32_to_bf16",
    ("f32", "q8_0"): "quantize_row_q8_0",
    ("f32", "q4_0"): "quantize_row_q4_0",
    ("f16", "f32"): "ggml_cpu_fp16_to_fp32",
    ("bf16", "f32"): "ggml_cpu_bf16_to_fp32",
    ("q8_0", "f32"): "dequantize_row_q8_0",
    ("q4_0", "f32"): "dequantize_row_q4_0",
}
# The most that a value may change, over the largest magnitude in the table.
TOLERANCE = 0.13
FROM_F32 = "f64 f16 bf16 fp8_e4m3 fp8_e5m2 q8_0 q4_0 rowwise_u8 rowwise_u4 i8 i4 bitplane_i4"
PAIRS = [
    *(("f32", to) for to in FROM_F32.split()),
    *(("bf16", to) for to in ("f32", "f16", "fp8_e4m3", "q8_0", "q4_0", "i8")),
    *((source, "f32") for source in ("f64", "f16", "q8_0", "q4_0")),
]
NARROW = [("f32", to) for to in ("f16", "q8_0", "rowwise_u8", "rowwise_u4", "i8")]

warnings.filterwarnings("ignore", "torch.quantize_per_tensor")  # which is deprecated


def check(values: Array, decoded: Array, who: str) -> None:
    some = slice(None, None, 61)
    error = np.abs(decoded[some] - values[some]).max()
    require(error <= TOLERANCE * np.abs(values[some]).max(), who)


def per_row_i8(values: torch.Tensor) -> torch.Tensor:
    """With the fused kernel where there is one, which is for f32."""
    values = values.float()
    scales = torch.maximum(values.amax(1), -values.amin(1)) / 127
    zeros = torch.zeros(len(values), dtype=torch.int64)
    return torch.quantize_per_channel(values, scales, zeros, 0, torch.qint8)


def torch_peers(values: Array, source: str, to: str) -> Iterator[Contender]:
    if source not in TORCH_TYPES:
        return
    tensor = torch.from_numpy(values).to(TORCH_TYPES[source])
    if to in TORCH_TYPES:
        out = tensor.to(TORCH_TYPES[to])
        check(values, out.float().numpy(), "PyTorch's cast")
        yield peer("PyTorch", out.copy_, tensor)
    elif to in PREPACKS:
        prepack = getattr(torch.ops.quantized, PREPACKS[to])
        check(values, mb.Table(prepack(tensor).numpy(), to).read(), "PyTorch's prepack")
        yield peer("PyTorch", prepack, tensor)
    elif to == "i8":
        check(values, per_row_i8(tensor).dequantize().numpy(), "PyTorch's quantiser")
        yield peer("PyTorch", per_row_i8, tensor)


def ggml_peers(bench: Bench, table: mb.Table, to: str, out_bytes: int) -> Iterator[Contender]:
    """Its functions for rows, which use one thread. Other sources go through f32, in cache."""
    steps = [(table.format, to)]
    if "f32" not in steps[0]:
        steps = [(table.format, "f32"), ("f32", to)]
    if not bench.ggml or bench.threads > 1 or not GGML_ROWS.keys() >= set(steps):
        return
    calls = [declare(bench.ggml, GGML_ROWS[s], None, c_void_p, c_void_p, c_int64) for s in steps]
    rows, width = table.shape
    stored, out = table.stored_rows(), np.zeros((rows, out_bytes // rows), np.uint8)
    together = rows if len(calls) == 1 else min(rows, 128)
    between = np.zeros((together, width), np.float32)
    stops = [
        (stored[row:].ctypes.data, *[between.ctypes.data][: len(calls) - 1], out[row:].ctypes.data)
        for row in range(0, rows, together)
    ]

    def run(_buffers: object) -> None:
        for places in stops:
            for step, call in enumerate(calls):
                call(places[step], places[step + 1], together * width)

    run(None)
    check(table.read(), mb.Table(out, to).read(), "ggml's rows")
    yield peer("ggml", run, (stored, between, out))


def conversion(bench: Bench, source: str, to: str, rows: int, width: int) -> list[Contender]:
    values = weights(rows, width)
    table = mb.Table(values).convert(source)
    result = table.convert(to)
    check(values, result.read(), f"membound's {to}")
    path = bench.folder / "source.safetensors"
    path.unlink(missing_ok=True)
    table.save(path)
    mapped, number = bench.c_table(path), bench.format_number(to)
    c_table, made = c_void_p(), c_void_p()
    bench.convert(mapped, 0, None, ctypes.byref(c_table), None)
    bench.close_table(mapped)
    out = np.zeros(result.nbytes, np.uint8)

    def from_c() -> None:
        """Into the caller's buffer where the format allows, as the peers do."""
        if to in TORCH_TYPES:
            require(bench.read(c_table, 0, rows, number, out.ctypes.data, None) == 0, to)
        else:
            require(bench.convert(c_table, number, None, ctypes.byref(made), None) == 0, to)
            bench.close_table(made)

    weakref.finalize(from_c, bench.close_table, c_table)
    return [
        ours("C", from_c),
        ours("Python", table.convert, to),
        *torch_peers(values, source, to),
        *ggml_peers(bench, table, to, result.nbytes),
        bench.copying(table.nbytes, result.nbytes),
    ]


def packing(bench: Bench, format: str, purpose: str, rows: int, width: int) -> list[Contender]:
    table = mb.Table(weights(rows, width)).convert(format)
    pack = partial(table.pack, "gemv" if purpose == "gemv" else "lookup")
    require(np.array_equal(pack().read(0, 64), table.read(0, 64)), f"packed {format}")
    return [ours("Python", pack), bench.copying(table.nbytes, table.nbytes)]


def cases(bench: Bench) -> Cases:
    large = bench.scaled(32_768)
    for pairs, rows, width in (PAIRS, 64, 768), (PAIRS, large, 768), (NARROW, large * 12, 64):
        for source, to in pairs:
            name = f"convert {source} to {to} {rows}x{width}"
            yield name, partial(conversion, bench, source, to, rows, width)
    for format, purpose in ("q8_0", "gemv"), ("q4_0", "gemv"), ("i8", "gemv"), ("i8", "lookup"):
        for rows in 64, large:
            name = f"pack {format} for {purpose} {rows}x768"
            yield name, partial(packing, bench, format, purpose, rows, 768)
