"""Tables in every format, with values worked out by other libraries."""

import subprocess
import sys
import textwrap
from typing import NamedTuple

import gguf
import ml_dtypes
import numpy as np
import torch
from hypothesis import strategies as st

import membound as mb

T = np.array([[1, 2], [3, 4], [5, 6], [-7, -8]], np.float32)

# format: (NumPy's type, PyTorch's)
PLAIN = {
    "f64": (np.float64, torch.float64),
    "f32": (np.float32, torch.float32),
    "f16": (np.float16, torch.float16),
    "bf16": (ml_dtypes.bfloat16, torch.bfloat16),
    "fp8_e4m3": (ml_dtypes.float8_e4m3fn, torch.float8_e4m3fn),
    "fp8_e5m2": (ml_dtypes.float8_e5m2, torch.float8_e5m2),
    "e8m0": (ml_dtypes.float8_e8m0fnu, torch.float8_e8m0fnu),
    "i64": (np.int64, torch.int64),
    "u64": (np.uint64, torch.uint64),
    "i32": (np.int32, torch.int32),
    "u32": (np.uint32, torch.uint32),
    "i16": (np.int16, torch.int16),
    "u16": (np.uint16, torch.uint16),
    "i8": (np.int8, torch.int8),
    "u8": (np.uint8, torch.uint8),
}

# format: where the f16 fields lie in a block; any bytes are valid in the rest
BLOCKS = {
    "q8_0": [0],
    "q4_0": [0],
    "q4_1": [0, 2],
    "q5_0": [0],
    "q5_1": [0, 2],
    "iq4_nl": [0],
    "q4_k": [0, 2],
    "q5_k": [0, 2],
    "q6_k": [208],
}

# format: (PyTorch's packer, its unpacker)
ROWWISE = {
    "rowwise_u8": ("embedding_bag_byte_prepack", "embedding_bag_byte_unpack"),
    "rowwise_u4": ("embedding_bag_4bit_prepack", "embedding_bag_4bit_unpack"),
}

NIBBLES = {"i4": (-8, 8), "u4": (0, 16), "bitplane_i4": (-8, 8), "bitplane_u4": (0, 16)}


def ggml_type(format):
    return gguf.GGMLQuantizationType[format.upper()]


def width_step(format):
    if format in BLOCKS:
        return gguf.GGML_QUANT_SIZES[ggml_type(format)][0]
    return 2 if format == "rowwise_u4" else 1


def plain_values(rng, format, shape):
    dtype = PLAIN[format][0]
    if format == "e8m0":
        return (2.0 ** rng.integers(-4, 5, shape)).astype(dtype)
    if format[0] in "iu":
        return rng.integers(-100 if format[0] == "i" else 0, 100, shape).astype(dtype)
    return rng.standard_normal(shape).astype(dtype)


def block_bytes(rng, format, rows, width):
    values, size = gguf.GGML_QUANT_SIZES[ggml_type(format)]
    blocks = rng.integers(0, 256, (rows * width // values, size), np.uint8)
    for field in BLOCKS[format]:
        scales = rng.uniform(-0.02, 0.02, (len(blocks), 1)).astype(np.float16)
        blocks[:, field : field + 2] = scales.view(np.uint8)
    return blocks.reshape(rows, -1)


class Sample(NamedTuple):
    table: mb.Table
    values: np.ndarray  # float64
    rng: np.random.Generator


def sample(format, rows, width, seed=0):
    rng = np.random.default_rng(seed)
    if format in PLAIN:
        values = plain_values(rng, format, (rows, width))
        table = mb.Table(values)
    elif format in BLOCKS:
        stored = block_bytes(rng, format, rows, width)
        table, values = mb.Table(stored, format), gguf.dequantize(stored, ggml_type(format))
    elif format in ROWWISE:
        pack, unpack = (getattr(torch.ops.quantized, name) for name in ROWWISE[format])
        stored = pack(torch.from_numpy(rng.standard_normal((rows, width), np.float32)))
        table, values = mb.Table(stored, format), unpack(stored).numpy()
    else:
        values = rng.integers(*NIBBLES[format], (rows, width), np.int8)
        table = mb.Table(values).convert(format)
    return Sample(table, values.astype(np.float64), rng)


@st.composite
def samples(draw, format):
    step = width_step(format)
    rows = draw(st.integers(1, 70))
    width = step * draw(st.integers(1, max(2, 140 // step)))
    mb.set_isa(draw(st.sampled_from([None, "scalar"])))
    made = sample(format, rows, width, draw(st.integers(0, 2**32)))
    return made._replace(table=made.table.pack()) if draw(st.booleans()) else made


def assert_close(found, expected, size=1.0):
    """Equal but for float32 rounding in sums whose terms add up to `size` in magnitude."""
    found, expected = np.asarray(found), np.asarray(expected)
    assert found.shape == expected.shape
    np.testing.assert_array_less(np.abs(found - expected), 1e-5 * (size + np.abs(expected)) + 1e-30)


def assert_same(found, expected):
    expected = np.asarray(expected)
    assert tuple(found.shape) == expected.shape
    np.testing.assert_array_equal(found, expected)


def run_python(source, *arguments, status=0):
    """Runs a program in a fresh interpreter, and returns what it printed."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == status, done.stderr
    return done.stdout
