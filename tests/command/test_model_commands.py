"""info and convert, and the options that choose and describe a table."""

import json
import os
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors import safe_open
from safetensors.numpy import load_file, save_file


@pytest.fixture
def model(rng):
    tensors = {
        "embed.weight": rng.standard_normal((10, 64), np.float32),
        "head.weight": rng.standard_normal((6, 32)).astype(np.float16),
        "norm.weight": np.ones(64, np.float32),
    }
    save_file(tensors, "model.safetensors", {"format": "pt"})
    return tensors


def write_safetensors(header, data, padded_to=0):
    text = json.dumps(header, separators=(",", ":")).encode().ljust(padded_to)
    Path("raw.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)
    return "raw.safetensors"


def test_info_on_the_machine(membound):
    facts = json.loads(membound("info", "--json").stdout)
    assert 1 <= facts["cpus"] <= len(os.sched_getaffinity(0))
    assert {"name": "q4_0", "writable": True} in facts["formats"]
    assert facts["isa"] in {kernel["isa"] for kernel in facts["kernels"] if kernel["available"]}
    assert "instruction set  scalar\n" in membound("info", env={"MEMBOUND_ISA": "scalar"}).stdout


def test_info_on_a_file(membound, model):
    facts = json.loads(membound("info", "model.safetensors", "--json").stdout)
    assert (facts["container"], facts["metadata"]) == ("safetensors", {"format": "pt"})
    listed = {tensor["name"]: (tensor["shape"], tensor["bytes"]) for tensor in facts["tensors"]}
    assert listed == {name: (list(array.shape), array.nbytes) for name, array in model.items()}
    lines = [line.split() for line in membound("info", "model.safetensors").stdout.splitlines()]
    assert ["embed.weight", "f32", "10", "x", "64", "2.5", "KiB"] in lines
    assert ["format", "=", "pt"] in lines


def test_info_on_a_table(membound, npy):
    arguments = ("info", npy("raw", np.zeros((3, 36), np.uint8)), "--format", "q4_0")
    facts = json.loads(membound(*arguments, "--json").stdout)
    assert (facts["format"], facts["shape"], facts["row_bytes"]) == ("q4_0", [3, 64], 36)
    assert "3 x 64" in membound(*arguments).stdout


def test_names_stay_text(membound):
    name = 'é"\\\n\x1b[2J\u009b\u202e%s'
    save_file({name: np.ones(1), "other": np.ones(1)}, "odd.safetensors", {name: name})
    as_json = membound("info", "odd.safetensors", "--json").stdout
    assert name in [tensor["name"] for tensor in json.loads(as_json)["tensors"]]
    assert json.loads(as_json)["metadata"] == {name: name}
    listing = membound("info", "odd.safetensors").stdout
    assert len(listing.splitlines()) == 5
    refusal = membound.fails("gather", "odd.safetensors", "--ids", "0")
    assert all(text.replace("\n", "").isprintable() for text in (as_json, listing, refusal))

    path = os.fsdecode(b"\xff.safetensors")
    os.rename("odd.safetensors", path)
    tensors = json.loads(membound("info", path, "--json").stdout)["tensors"]
    assert tensors[0]["path"].endswith("\\xff.safetensors")


def test_a_missing_tensor_lists_near_names(membound, model):
    run = ("gather", "model.safetensors", "--ids", "0")
    assert "embed.weight" in membound.fails(*run, "--tensor", "embd.weight")
    assert "head.weight" in membound.fails(*run)


@pytest.mark.parametrize("command", ["info", "gather --ids 0", "convert --to f16 -o out.gguf"])
def test_bad_files(membound, model, command):
    def refusal(path):
        message = membound.fails(*command.split(), path)
        assert path in message
        assert not Path("out.gguf").exists()
        return message

    assert "No such file" in refusal("absent.gguf")
    os.truncate("model.safetensors", os.path.getsize("model.safetensors") - 1)
    refusal("model.safetensors")
    lying = {"w": {"dtype": "F32", "shape": [1000, 2], "data_offsets": [0, 8]}}
    assert "8000" in refusal(write_safetensors(lying, bytes(8)))


def test_unknown_type(membound):
    header = {"w": {"dtype": "F13", "shape": [1], "data_offsets": [0, 2]}}
    assert "F13" in membound.fails("gather", write_safetensors(header, bytes(2)), "--ids", "0")


def test_unaligned_data(printed):
    header = {"w": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}}
    path = write_safetensors(header, np.float32([1.5, -2]).tobytes(), padded_to=57)
    assert os.path.getsize(path) == 65 + 8
    assert printed("gather", path, "--ids", "0 1") == [[1.5], [-2]]


@pytest.mark.parametrize(
    ("name", "codes", "values"),
    [
        ("e8m0", "007f86ff", [2.0**-127, 1, 128, np.nan]),
        ("fp8_e4m3", "0001387e7f80ff", [0, 2.0**-9, 1, 448, np.nan, -0.0, np.nan]),
    ],
)
def test_end_codes(printed, npy, name, codes, values):
    raw = npy("raw", list(bytes.fromhex(codes)), np.uint8)
    [row] = printed("gather", raw, "--format", name, "--width", len(values), "--ids", "0")
    assert repr(np.float32(row).tolist()) == repr(np.float32(values).tolist())


def test_scales(membound, printed):
    tensors = {
        "weight": np.uint8([[0x38, 0x40]]).view(ml_dtypes.float8_e4m3fn),
        "weight_scale": np.array([0.5], ml_dtypes.bfloat16),
        "other": np.float32([[10, 100]]),
    }
    save_file(tensors, "fp8.safetensors")
    run = ("gather", "fp8.safetensors", "--tensor", "weight", "--ids", "0")
    assert printed(*run) == [[0.5, 1]]
    assert printed(*run, "--scale", "none") == [[1, 2]]
    assert printed(*run, "--scale", "other") == [[10, 200]]
    assert "scaled by weight_scale" in membound("info", "fp8.safetensors").stdout


def test_scale_block(printed):
    tensors = {"w": np.ones((4, 4), np.int8), "s": np.float32([[1, 2], [3, 4]])}
    save_file(tensors, "tiles.safetensors")
    run = ("gather", "tiles.safetensors", "--tensor", "w", "--scale", "s", "--ids", "2")
    assert printed(*run, "--scale-block", "2x3") == [[3, 3, 3, 4]]
    assert printed(*run, "--scale-block", "3x2") == [[1, 1, 2, 2]]


def test_convert_keeps_every_tensor_and_the_metadata(membound, model):
    done = membound("convert", "model.safetensors", "--to", "q8_0", "-o", "out.safetensors")
    assert done.stdout.startswith("out.safetensors: converted 2 tensors to q8_0 and kept 1; ")
    assert done.stdout.count("\n") == 1
    result = load_file("out.safetensors")
    assert result.keys() == model.keys()
    values = gguf.dequantize(result["head.weight"], gguf.GGMLQuantizationType.Q8_0)
    assert_allclose(values, model["head.weight"], atol=0.02)
    assert_array_equal(result["norm.weight"], model["norm.weight"], strict=True)
    assert safe_open("out.safetensors", "np").metadata()["format"] == "pt"


def test_convert_one_tensor(membound, saved, model):
    run = ("convert", "model.safetensors", "--tensor", "embed.weight", "--to", "q8_0")
    assert "converted 10 x 64 values from f32 to q8_0" in membound(*run, "-o", "out.gguf").stdout
    [tensor] = gguf.GGUFReader("out.gguf").tensors
    values = gguf.dequantize(tensor.data, tensor.tensor_type)
    assert tensor.name == "embed.weight"
    assert_allclose(values, model["embed.weight"], atol=0.02)
    assert_array_equal(saved("gather", "out.gguf", "--ids", list(range(10))), values)


@pytest.mark.parametrize("metadata", [None, {"format": "pt"}])
@pytest.mark.parametrize("shape", [(6,), (2, 3)])
def test_convert_a_lone_tensor(membound, saved, metadata, shape):
    values = np.arange(6, dtype=np.float32).reshape(shape)
    save_file({"lone": values}, "lone.safetensors", metadata)
    for output in ("out.safetensors", "out.npy"):
        membound("convert", "lone.safetensors", "--to", "f16", "-o", output)
    assert_array_equal(load_file("out.safetensors")["lone"], np.float16(values), strict=True)
    assert_array_equal(np.load("out.npy"), np.float16(values), strict=True)
    kept = safe_open("out.safetensors", "np").metadata() or {}
    assert kept.items() >= (metadata or {}).items()
    assert "32" in membound.fails("convert", "lone.safetensors", "--to", "q4_0", "-o", "q.gguf")


def test_convert_raw_bytes(membound, npy, rng):
    kind = gguf.GGMLQuantizationType.Q4_0
    blocks = gguf.quantize(rng.standard_normal((3, 64), np.float32), kind)
    raw = ("--format", "q4_0", "--width", 64)
    membound("convert", npy("raw", blocks.ravel()), *raw, "--to", "f32", "-o", "out.npy")
    assert_array_equal(np.load("out.npy"), gguf.dequantize(blocks, kind))


@pytest.mark.parametrize(
    ("options", "block"),
    [("--scaling table", [4, 64]), ("--scaling block", [1, 32]), ("--block 16", [1, 16])],
)
def test_convert_scaling(membound, saved, npy, rng, options, block):
    values = rng.standard_normal((4, 64), np.float32)
    membound("convert", npy("t", values), "--to", "i8", *options.split(), "-o", "q.safetensors")
    facts = json.loads(membound("info", "q.safetensors", "--format", "i8", "--json").stdout)
    assert facts["scale"]["block"] == block
    assert_allclose(saved("gather", "q.safetensors", "--ids", "0 1 2 3"), values, atol=0.02)


@pytest.mark.parametrize("name", ["q8_0", "q4_0", "i8", "i4", "rowwise_u8", "rowwise_u4"])
def test_zeros_stay_zeros(membound, printed, npy, name):
    zeros = npy("zeros", np.zeros((1, 32), np.float32))
    scaling = ["--scaling", "row"] if name in ("i8", "i4") else []
    membound("convert", zeros, "--to", name, *scaling, "-o", "q.safetensors")
    assert printed("gather", "q.safetensors", "--ids", "0") == [[0] * 32]


def test_more_rows_than_16_bits_count(membound, saved, npy):
    block = np.frombuffer(np.float16(1).tobytes() + b"\1" * 32, np.uint8)
    table = npy("ones", np.tile(block, (65_536, 1)))
    result = saved("gather", table, "--format", "q8_0", "--ids", npy("ids", range(65_536)))
    assert_array_equal(result, np.ones((65_536, 32), np.float32), strict=True)


def test_a_table_past_4_gib(printed, sparse):
    path = sparse("huge.npy", (2**30 + 2, 2))
    np.load(path, mmap_mode="r+")[-1] = [1, 2]
    assert printed("gather", path, "--ids", f"1 {2**30 + 1}") == [[0, 0], [1, 2]]


def test_convert_without_a_format_changes_the_container(membound, printed, small):
    assert "copied 1 tensor" in membound("convert", small, "-o", "copy.gguf").stdout
    assert printed("gather", "copy.gguf", "--ids", 3) == [[-7, -8]]
