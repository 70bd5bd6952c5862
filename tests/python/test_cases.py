"""Faults that people have met in similar software, each with its right answer."""

import json
import struct

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import membound as mb

from .support import T, assert_same


@pytest.fixture(params=["f32", "f16", "bf16", "i8", "i4"])
def table(request):
    return mb.Table(T).convert(request.param)


@pytest.mark.parametrize(
    ("mode", "first"), [("sum", [4, 6]), ("mean", [2, 3]), ("max", [3, 4])], ids=str
)
def test_empty_bags(table, mode, first):
    assert_same(table.bag([0, 1, 3], [0, 2, 2, 3], mode), [first, [0, 0], [-7, -8], [0, 0]])


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_the_last_offset_ends_the_last_bag(table, mode):
    assert_same(table.bag([0, 1, 2], [0, 1, 2], mode, include_last_offset=True), T[:2])


def test_padding_is_not_counted_in_a_mean(table):
    assert_same(table.bag([0, 1, 2, 1, 1], [0, 3], "mean", padding_id=1), [[3, 4], [0, 0]])


def test_a_negative_id_does_not_wrap(table):
    with pytest.raises(IndexError, match=r"-1\b.*position 1\b|position 1\b.*-1\b"):
        table.bag([0, -1])


@pytest.mark.parametrize("id", [4, 2**32 + 1])
def test_an_id_past_the_end(table, id):
    with pytest.raises(IndexError, match=str(id)):
        table.gather(np.array([id]))


@pytest.mark.parametrize("arange", [np.arange, torch.arange])
def test_a_strided_table(arange):
    table = mb.Table((arange(12) * 1.0).reshape(3, 4)[:, :3])
    assert_same(table.bag([0, 1, 2], [0, 2], "mean"), [[2, 3, 4], [8, 9, 10]])


def test_integer_products_do_not_saturate():
    assert_same(mb.Table(np.uint8([[255, 255]])).gemv(np.int8([127, 127])), [64_770])
    lowest = np.full((1, 32), -128, np.int8)
    assert_same(mb.Table(lowest).gemv(lowest[0]), [524_288])
    assert_same(mb.Table(lowest).pack().gemv(lowest[0]), [524_288])


@pytest.mark.parametrize("rows", [1, 33, 96])
@pytest.mark.parametrize("format", ["f32", "f16", "i8", "q8_0", "q4_0"])
def test_every_output_is_written(rows, format):
    plain = mb.Table(np.ones((rows, 1024), np.float32)).convert(format)
    for table in (plain, plain.pack()):
        out = np.full(rows, np.nan, np.float32)
        table.gemv(np.ones(1024, np.float32), out=out)
        np.testing.assert_allclose(out, 1024, rtol=1e-3)  # q8_0 keeps 1/127 as f16


@pytest.mark.parametrize("format", ["q8_0", "q4_0", "rowwise_u8", "rowwise_u4", "i8", "i4"])
def test_a_block_of_zeros(format):
    zeros = np.zeros((2, 32), np.float32)
    scaling = "row" if format[0] == "i" else None
    assert_same(mb.Table(zeros).convert(format, scaling).read(), zeros)


def test_e8m0_end_codes():
    found = mb.Table(bytes([0, 127, 134, 255]), "e8m0").read().ravel()
    assert_same(found, [2.0**-127, 1, 128, np.nan])


def test_e4m3_nan():
    found = mb.Table(bytes.fromhex("0001387e7f80ff"), "fp8_e4m3").read().ravel()
    assert_same(found, [0, 2.0**-9, 1, 448, np.nan, 0, np.nan])
    assert np.signbit(found[5])


def test_unaligned_safetensors_data(tmp_path):
    entry = {"dtype": "F32", "shape": [4, 2], "data_offsets": [0, 32]}
    header = json.dumps({"t": entry}, separators=(",", ":")).ljust(57).encode()
    assert len(header) == 57
    (tmp_path / "t.safetensors").write_bytes(struct.pack("<Q", 57) + header + T.tobytes())
    assert_same(mb.open(tmp_path / "t.safetensors").gather(range(4)), T)


def test_a_separate_scale_is_applied_unasked(tmp_path):
    path = tmp_path / "t.safetensors"
    weight = torch.tensor([[0x38, 0x40]], dtype=torch.uint8).view(torch.float8_e4m3fn)
    save_file({"weight": weight, "weight_scale": torch.tensor([0.5], dtype=torch.bfloat16)}, path)
    assert_same(mb.open(path, "weight").gather(0), [0.5, 1])
    assert_same(mb.open(path, "weight", scale="").gather(0), [1, 2])
    assert mb.tensors(path)["weight"].scale == "weight_scale"


def test_the_last_of_65536_rows():
    block = np.frombuffer(np.float16(1).tobytes() + bytes([1] * 32), np.uint8)
    assert np.all(mb.Table(np.tile(block, (65_536, 1)), "q8_0").gather(np.arange(65_536)) == 1)
