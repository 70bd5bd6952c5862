"""The containers' own packages read what membound writes, and membound reads what they write."""

import json
from pathlib import Path

import pytest

np = pytest.importorskip("numpy")
gguf = pytest.importorskip("gguf")
safetensors = pytest.importorskip("safetensors")
safetensors_numpy = pytest.importorskip("safetensors.numpy")

Kind = gguf.GGMLQuantizationType
Value = gguf.GGUFValueType
NUMPY_TYPES = ["f8", "f4", "f2", "i8", "u8", "i4", "u4", "i2", "u2", "i1", "u1"]


def weights(*shape):
    return np.random.default_rng(shape).standard_normal(shape, dtype=np.float32)


@pytest.fixture
def read_all(membound, tmp_path):
    """Every row of a table, as membound decodes it."""

    def read(path, rows, *options):
        ids = " ".join(map(str, range(rows)))
        membound("gather", path, *options, "--ids", "-", "-o", tmp_path / "rows.npy", input=ids)
        return np.load(tmp_path / "rows.npy")

    return read


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def fields_of(reader):
    return {
        name: (field.types, field.contents())
        for name, field in reader.fields.items()
        if not name.startswith("GGUF.")
    }


@pytest.mark.parametrize("code", NUMPY_TYPES)
def test_npy_in_every_order_and_version(read_all, tmp_path, code):
    values = np.arange(24).reshape(4, 3, 2)
    for byte_order, order, version in [("<", "C", 1), (">", "C", 2), ("<", "F", 3), (">", "F", 1)]:
        with open(tmp_path / "a.npy", "wb") as file:
            array = np.array(values, dtype=byte_order + code, order=order)
            np.lib.format.write_array(file, array, version=(version, 0))
        np.testing.assert_array_equal(read_all(tmp_path / "a.npy", 4), values)


def test_npy_types_may_be_spelled_by_letter_or_name(read_all, tmp_path):
    for descr in ["float32", ">d", "|B", "?", "int16", "<q"]:
        values = np.arange(6).reshape(2, 3).astype(descr)
        with open(tmp_path / "a.npy", "wb") as file:
            header = {"descr": descr, "fortran_order": False, "shape": (2, 3)}
            np.lib.format.write_array_header_1_0(file, header)
            file.write(values.tobytes())
        np.testing.assert_array_equal(read_all(tmp_path / "a.npy", 2), np.load(tmp_path / "a.npy"))


@pytest.mark.parametrize("shape", [(), (5,), (0, 3), (2, 3, 4)])
def test_numpy_and_safetensors_read_every_shape(membound, tmp_path, shape):
    values = np.asarray(weights(*shape))
    np.save(tmp_path / "a.npy", values)
    for name in ["b.npy", "b.safetensors"]:
        membound("convert", tmp_path / "a.npy", "--to", "f16", "-o", tmp_path / name)
    tensors = safetensors_numpy.load_file(tmp_path / "b.safetensors")
    for found in [np.load(tmp_path / "b.npy"), tensors["weight"]]:
        np.testing.assert_array_equal(found, values.astype(np.float16), strict=True)


def test_numpy_files_that_are_not_one_array_of_numbers(membound, tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}, []], dtype=object))
    np.save(tmp_path / "records.npy", np.zeros(2, dtype=[("x", "f4"), ("y", "i1")]))
    np.savez(tmp_path / "archive.npz", table=weights(2, 2))
    assert "pickled" in membound.fails("info", tmp_path / "objects.npy")
    assert "structured" in membound.fails("info", tmp_path / "records.npy")
    assert "unzip" in membound.fails("info", tmp_path / "archive.npz")


def test_a_safetensors_model_keeps_its_tensors_and_metadata(membound, read_all, tmp_path):
    tensors = {code: np.arange(3).astype(code) for code in NUMPY_TYPES}
    tensors |= {"mask": np.array([True, False, True]), 'é "\\\n': weights(1), "w": weights(5, 64)}
    metadata = {"format": "pt", "note": "naïve\n"}
    source, target = tmp_path / "a.safetensors", tmp_path / "b.safetensors"
    safetensors_numpy.save_file(tensors, source, metadata)
    membound("convert", source, "--to", "i8", "-o", target)

    found = safetensors_numpy.load_file(target)
    decoded = found.pop("w") * found.pop("w_scale")
    np.testing.assert_array_equal(read_all(target, 5, "--tensor", "w"), decoded)
    np.testing.assert_allclose(decoded, tensors.pop("w"), atol=0.02)
    assert found.keys() == tensors.keys()
    for name, tensor in tensors.items():
        np.testing.assert_array_equal(found[name], tensor, strict=True)
    with safetensors.safe_open(target, "np") as file:
        assert file.metadata().items() >= metadata.items()

    data = target.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    assert (start + header["w"]["data_offsets"][0]) % 64 == 0
    for name, tensor in tensors.items():
        assert (start + header[name]["data_offsets"][0]) % tensor.itemsize == 0


@pytest.mark.parametrize("kind", [Kind.Q8_0, Kind.Q4_0])
def test_blocks_in_safetensors_are_ggml_bytes_with_a_record(membound, tmp_path, kind):
    values, target = weights(3, 64), tmp_path / "b.safetensors"
    np.save(tmp_path / "a.npy", values)
    membound("convert", tmp_path / "a.npy", "--to", kind.name, "-o", target)
    with safetensors.safe_open(target, "np") as file:
        np.testing.assert_array_equal(file.get_tensor("weight"), gguf.quantize(values, kind))
        metadata = file.metadata()
    assert metadata["membound.version"] == "1"
    record = {"format": kind.name.lower(), "shape": [3, 64]}
    assert json.loads(metadata["membound.tensors"]) == {"weight": record}


def write_model(path, tensors, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_token_list(["a", "é", "\n", *map(str, range(100))])
    writer.add_token_scores([0.1, -1e-30, 3e38])
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_uint64("test.large", 2**64 - 1)
    writer.add_int8("test.small", -3)
    writer.add_bool("test.flag", True)
    for name, tensor in tensors.items():
        writer.add_tensor(name, tensor)
    return writer


MODEL = {
    "token_embd.weight": weights(8, 64),
    "blk.0.attn_norm.weight": weights(64),
    "blk.0.ffn_gate_inp.weight": weights(2, 64),
    "blk.0.ffn_up_exps.weight": weights(2, 4, 32),
}


@pytest.mark.parametrize("kind", [Kind.Q8_0, Kind.Q4_0, Kind.F16, Kind.BF16])
@pytest.mark.parametrize("detour", [False, True])
def test_a_gguf_model_converts_as_llama_cpp_expects(membound, tmp_path, kind, detour):
    source, target = tmp_path / "a.gguf", tmp_path / "b.gguf"
    writer = write_model(source, MODEL)
    writer.add_custom_alignment(128)
    finish(writer)
    expected = fields_of(gguf.GGUFReader(source))
    if detour:
        membound("convert", source, "--to", "f32", "-o", tmp_path / "c.safetensors")
        source = tmp_path / "c.safetensors"
        assert safetensors_numpy.load_file(source).keys() == MODEL.keys()
    membound("convert", source, "--to", kind.name, "-o", target)

    reader = gguf.GGUFReader(target)
    expected["general.file_type"] = ([Value.UINT32], gguf.LlamaFileType[f"MOSTLY_{kind.name}"])
    if kind in (Kind.Q8_0, Kind.Q4_0):
        expected["general.quantization_version"] = ([Value.UINT32], gguf.GGML_QUANT_VERSION)
    assert fields_of(reader) == expected
    assert [tensor.name for tensor in reader.tensors] == list(MODEL)
    end = reader.data_offset
    for tensor, stored_as in zip(reader.tensors, [kind, Kind.F32, Kind.F32, kind], strict=True):
        assert (tensor.tensor_type, tensor.data_offset) == (stored_as, end)
        assert tuple(reversed(tensor.shape)) == MODEL[tensor.name].shape
        assert tensor.data.tobytes() == gguf.quantize(MODEL[tensor.name], stored_as).tobytes()
        end += -(-tensor.n_bytes // 128) * 128
    assert target.stat().st_size == end


def test_a_split_gguf_becomes_one_file(membound, read_all, tmp_path):
    finish(write_model(tmp_path / "m.gguf", MODEL, split_max_tensors=2, small_first_shard=True))
    parts = sorted(tmp_path.glob("m-*.gguf"))
    assert len(parts) == 3
    for part in parts:
        found = read_all(part, 2, "--tensor", "blk.0.ffn_up_exps.weight")
        np.testing.assert_array_equal(found, MODEL["blk.0.ffn_up_exps.weight"])
    membound("convert", parts[1], "--to", "f32", "-o", tmp_path / "whole.gguf")
    reader = gguf.GGUFReader(tmp_path / "whole.gguf")
    assert [tensor.name for tensor in reader.tensors] == list(MODEL)
    first = fields_of(gguf.GGUFReader(parts[0]))
    assert fields_of(reader) == {key: first[key] for key in first if not key.startswith("split.")}


def test_every_ggml_type_is_copied(membound, tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "a.gguf", "test")
    random = np.random.default_rng(0)
    for kind, (values, size) in gguf.GGML_QUANT_SIZES.items():
        if values > 1:
            # 33 blocks, so that a size that is one byte out cannot hide in the padding.
            data = random.integers(256, size=33 * size, dtype=np.uint8)
            writer.add_tensor(kind.name, data, raw_dtype=kind)
    finish(writer)
    membound("convert", tmp_path / "a.gguf", "--to", "q8_0", "-o", tmp_path / "b.gguf")
    assert (tmp_path / "b.gguf").read_bytes() == (tmp_path / "a.gguf").read_bytes()


@pytest.mark.parametrize("name", ["fp8_e4m3", "i4", "rowwise_u8", "bitplane_i4"])
def test_both_packages_open_formats_that_they_lack(membound, tmp_path, name):
    np.save(tmp_path / "a.npy", weights(3, 64))
    for target in ["b.gguf", "b.safetensors"]:
        membound("convert", tmp_path / "a.npy", "--to", name, "-o", tmp_path / target)
    reader = gguf.GGUFReader(tmp_path / "b.gguf")
    stored = dict(safetensors.deserialize((tmp_path / "b.safetensors").read_bytes()))
    assert {tensor.name: tensor.data.tobytes() for tensor in reader.tensors} == {
        tensor: bytes(entry["data"]) for tensor, entry in stored.items()
    }
    assert json.loads(reader.fields["membound.tensors"].contents())["weight"]["format"] == name


def test_big_endian_gguf_is_refused(membound, tmp_path):
    finish(write_model(tmp_path / "a.gguf", MODEL, endianess=gguf.GGUFEndian.BIG))
    assert "big-endian" in membound.fails("info", tmp_path / "a.gguf")


def test_a_numbered_shard_with_no_index_knows_the_others(membound, read_all, tmp_path):
    first, second = (tmp_path / f"model-0000{part}-of-00002.safetensors" for part in (1, 2))
    codes = np.ones((2, 2), np.int8)
    safetensors_numpy.save_file({"l.weight": codes, "e.shard_0.weight": codes, "p": codes}, first)
    half = np.full(1, 0.5, np.float32)
    safetensors_numpy.save_file({"l.weight_scale": half, "e.shard_1.weight": codes}, second)
    for tensor in ("l.weight", "e"):
        assert "another shard" in membound.fails("gather", first, "--tensor", tensor, "--ids", "0")
    np.testing.assert_array_equal(read_all(first, 2, "--tensor", "p"), codes)
    before = second.read_bytes()
    membound.fails("convert", first, "--tensor", "p", "--to", "f16", "-o", second)
    assert second.read_bytes() == before


def test_quanto_scales_are_applied_or_refused(membound, read_all, tmp_path):
    codes, half = np.ones((2, 2), np.int8), np.full((2, 1), 0.5, np.float32)
    tensors = {"a.weight._data": codes, "a.weight._scale": half}
    tensors |= {"b.weight._data._data": codes, "b.weight._scale": half, "b.weight._shift": half}
    safetensors_numpy.save_file(tensors, path := tmp_path / "a.safetensors")
    np.testing.assert_array_equal(read_all(path, 2, "--tensor", "a.weight._data"), codes / 2)
    message = membound.fails("gather", path, "--tensor", "b.weight._data._data", "--ids", "0")
    assert "b.weight._shift" in message


def test_a_lone_table_in_pieces_is_converted_or_refused(membound, tmp_path):
    codes = np.ones((2, 2), np.int8)
    tensors = {"e.shard_0.weight": codes, "e.shard_1.weight": codes}
    safetensors_numpy.save_file(tensors, path := tmp_path / "a.safetensors")
    membound("convert", path, "--to", "f16", "-o", target := tmp_path / "b.safetensors")
    assert {piece.dtype.name for piece in safetensors_numpy.load_file(target).values()} == {
        "float16"
    }
    safetensors_numpy.save_file(tensors | {"e.weight_scale": np.ones((4, 1), np.float32)}, path)
    assert "common prefix" in membound.fails("convert", path, "--to", "f16", "-o", target)


@pytest.mark.parametrize("escaped", [True, False])
def test_a_header_spells_any_character_as_python_does(membound, escaped):
    edges = [*range(1, 0x100), 0x7FF, 0x800, 0xD7FF, 0xE000, 0xFFFF, 0x10000, 0x10FFFF]
    drawn = np.random.default_rng(5).integers(0xE000, 0x110000, 300)
    metadata = {f"{chr(code)}k": f"v{chr(code)}\\/" for code in [*edges, *drawn]}
    header = json.dumps({"__metadata__": metadata}, ensure_ascii=escaped).encode()
    Path("a.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    assert json.loads(membound("info", "a.safetensors", "--json").stdout)["metadata"] == metadata
