"""Opening, listing and saving files."""

import errno
import os
import signal

import numpy as np
import pytest
import safetensors.numpy

import membound as mb

from .support import T, assert_same, run_python, sample


@pytest.fixture
def model(tmp_path):
    path = tmp_path / "model.safetensors"
    tensors = {"wte.weight": T, "mask": np.ones(3, bool)}
    safetensors.numpy.save_file(tensors, path, {"author": "né"})
    return path


def test_paths_of_every_kind(model):
    for path in (model, str(model), os.fsencode(model), model.parent):
        assert_same(mb.open(path, "wte.weight").read(), T)


def test_listing(model):
    listing = mb.tensors(model)
    assert listing["wte.weight"] == ("wte.weight", (4, 2), "f32", "F32", 32, None, str(model))
    assert isinstance(listing["mask"], mb.TensorInfo)
    assert (listing["mask"].stored_type, listing["mask"].shape) == ("BOOL", (3,))
    assert mb.metadata(path=model) == {"author": "né"}


def test_failures(model, tmp_path):
    for function in (mb.open, mb.tensors, mb.metadata):
        with pytest.raises(FileNotFoundError, match=r"absent\.npy") as failure:
            function(tmp_path / "absent.npy")
        assert failure.value.errno == errno.ENOENT
    with pytest.raises(ValueError, match=r"wte\.weight"):
        mb.open(model, "wte.wieght")
    with pytest.raises(FileNotFoundError):
        mb.Table(T).save(tmp_path / "absent" / "t.npy")
    with pytest.raises(ValueError):
        mb.open(model, "wte.weight").save(model)
    model.write_bytes(model.read_bytes()[:-5])
    with pytest.raises(ValueError):
        mb.open(model, "wte.weight")


@pytest.mark.parametrize("format", mb.formats())
def test_a_saved_table_reopens(format, tmp_path):
    table = sample(format, 3, 256).table
    table.save(tmp_path / "t.safetensors", tensor="rows")
    opened = mb.open(tmp_path / "t.safetensors", "rows")
    assert (opened.format, opened.shape) == (format, (3, 256))
    assert_same(opened.read(), table.read())


def test_conversion_while_saving(tmp_path):
    table = mb.Table(T / 3)
    table.save(tmp_path / "t.npy", format=np.float16)
    assert_same(np.load(tmp_path / "t.npy"), (T / 3).astype(np.float16))
    table.save(tmp_path / "t.safetensors", format="i8", scaling="table")
    assert_same(mb.open(tmp_path / "t.safetensors").read(), table.convert("i8", "table").read())


def test_raw_bytes_in_a_file(tmp_path):
    table, values, _ = sample("q4_0", 3, 64)
    np.save(tmp_path / "t.npy", table.stored_rows().ravel())
    assert_same(mb.open(tmp_path / "t.npy", format="q4_0", width=64).read(), values)


SHRINK = """
    import os, resource, sys
    import numpy as np
    import membound as mb
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    path, guarded = sys.argv[1:]
    np.save(path, np.ones((1000, 100), np.float32))
    table = mb.open(path)
    if guarded == "True":
        mb.guard_mapped_files()
    table.check_files()
    os.truncate(path, 4096)
    for use in (lambda: table.gather(999), table.check_files):
        try:
            use()
        except OSError:
            print("refused")
"""


def test_a_file_that_shrinks(tmp_path):
    assert run_python(SHRINK, tmp_path / "t.npy", True).split() == ["refused"] * 2
    run_python(SHRINK, tmp_path / "t.npy", False, status=-signal.SIGBUS)


def test_a_real_embedding_table(shared_data):
    table = mb.open(shared_data / "public" / "model2vec" / "float16.safetensors", "embeddings")
    assert table.shape == (29528, 2)
    assert_same(table.gather(6598), [-9.359375, -7.06640625])
