"""Layouts and views over NumPy's structured arrays."""

import gc
import pickle

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import membound as mb

BODY = np.dtype(
    [("id", "i4"), ("pos", [("x", "f4"), ("y", "f4")]), ("mass", "f8"), ("tag", "u1", (2, 2))],
    align=True,
)
SCALARS = st.sampled_from(
    ["?", "i1", ">u2", "i4", "u8", "f2", ">f4", "f8", "c8", ">c16", "M8[s]", "S3", ">U2"]
).map(np.dtype)
LOSSLESS = st.sampled_from(
    ["* aos", "* soa", "* aosoa=8 packed", "* bytesplit", "* aos byteswap order=decreasing"]
)


def bodies(*shape):
    made = np.zeros(shape, BODY)
    numbers = np.arange(made.size).reshape(shape)
    made["id"], made["mass"], made["tag"][..., 1, 0] = numbers, numbers / 4, numbers % 251
    made["pos"]["y"] = -numbers
    return made


def structs_of(members):
    shaped = st.tuples(st.just(""), members, st.sampled_from([(), (), (2,), (2, 3)]))
    return st.builds(np.dtype, st.lists(shaped, min_size=1, max_size=3))


@given(
    st.recursive(SCALARS, structs_of, max_leaves=6),
    arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=5),
    st.lists(st.tuples(LOSSLESS, st.sampled_from(["C", "F", "morton"])), min_size=1, max_size=3),
)
def test_any_array_survives_a_chain_of_layouts(inner, shape, chain):
    dtype = np.dtype([("it", inner, 2)])
    layout = mb.Layout(dtype)
    noise = np.random.default_rng(0).integers(0, 2, dtype.itemsize * int(np.prod(shape)), "u1")
    array = noise.view(dtype).reshape(shape)
    view = layout.pack(array)
    for text, order in chain:
        view = view.convert(text, order)
    assert np.asarray(view).tobytes() == array.astype(layout.dtype).tobytes()


def test_fields_are_paths_and_blobs_are_the_views_own_memory():
    view = mb.Layout(BODY, "tag null; pos soa as=f16; * aos").pack(bodies(3, 4))
    assert view.layout.fields[2] == ("pos.y", np.dtype("f4"), 1, "f16", 16)
    assert view.layout.fields[6][:3] == ("tag[1][0]", np.dtype("u1"), None)
    assert (view.shape, len(view), view.nbytes) == ((3, 4), 3, 12 * 20)
    view["pos.x"] = [1, 2, 3, 4.5]
    assert view["pos.x"].tolist() == [[1, 2, 3, 4.5]] * 3
    assert view.unpack("id", 5, 3).tolist() == [5, 6, 7] and not view["tag[1][0]"].any()
    blob = view.blobs[1]
    del view
    gc.collect()
    assert blob.view("f2").tolist() == [-i for i in range(12)]


@pytest.mark.parametrize("isa", ["scalar", None])
@pytest.mark.parametrize(
    ("word", "peer"),
    [
        ("as=f16", np.float16),
        ("as=bf16", ml_dtypes.bfloat16),
        ("float=e5m2", ml_dtypes.float8_e5m2),
        ("float=e4m3", ml_dtypes.float8_e4m3),
    ],
)
def test_floats_round_as_ieee_does(isa, word, peer):
    mb.set_isa(isa)
    patterns = np.arange(0, 1 << 32, 1 << 12, dtype="u8").astype("u4")[::3]
    values = np.concatenate([patterns, patterns[::16] + 1]).view("f4")
    with np.errstate(all="ignore"):
        for array in (values, values.astype("f8")):
            got = mb.Layout(array.dtype, f"* soa {word}").pack(array).load()
            np.testing.assert_array_equal(got, values.astype(peer).astype(array.dtype))


def test_a_double_is_rounded_once():
    value = 1 + 2**-11 + 2**-40  # a tie in f16, were it first rounded to f32
    assert mb.Layout("f8", "* as=f16").pack([value]).load()[0] == 1 + 2**-10


def test_what_does_not_fit_is_refused_by_name():
    view = mb.Layout(BODY, "id bits=4; * aos").zeros((3, 4), "F")
    with pytest.raises(ValueError, match=r"record \[2, 0\]: 'id' is 8, .* \(-8 to 7\)"):
        view.store(bodies(3, 4))
    for bad in (2**32 + 1, 1.5, np.nan, np.uint32(2**32 - 1)):
        with pytest.raises(ValueError, match="cannot hold"):
            view["id"] = bad
    with pytest.raises(ValueError, match=r"cannot hold 1e\+300 at position 1"):
        view.pack("pos.x", [np.inf, 1e300])
    view.pack("pos.x", [np.inf, 1e38])
    assert view.unpack("pos.x", 0, 2).tolist() == [np.inf, float(np.float32(1e38))]
    assert mb.Layout("i4", "* bits=4 saturate").pack([9, -9]).load().tolist() == [7, -8]
    assert mb.Layout("i4", "* as=u8 wrap").pack([257, -1]).load().tolist() == [1, 255]


def test_other_arrays_pair_by_name():
    view = mb.Layout("i2,f4", "* soa").zeros(4)
    other = np.array([(0.5, 7, 1), (1.5, 1 << 20, 2)], [("f1", ">f8"), ("f0", "i8"), ("z", "u1")])
    view.store(other[:1], first=2)
    assert view.load().tolist() == [(0, 0), (0, 0), (7, 0.5), (0, 0)]
    with pytest.raises(ValueError, match="'f0' is 1048576"):
        view.store(other)
    with pytest.raises(ValueError, match="no field 'f0'"):
        view.store(other[["f1"]])
    strided = bodies(6, 6)[::2, ::-3].T
    assert np.array_equal(mb.Layout(BODY, "* soa").pack(strided).load(), strided)


def test_gaps_between_fields_are_the_arrays_own():
    whole = bodies(40)
    some = whole[["id", "mass"]]
    view = mb.Layout(some.dtype, "* aos").pack(some)
    view["mass"] = 9
    view.load(out=some)
    assert (whole["mass"] == 9).all() and np.array_equal(whole["pos"], bodies(40)["pos"])


def test_files_buffers_and_pickles(tmp_path):
    layout, path = mb.Layout(BODY, "id bits=7; * soa bytesplit"), tmp_path / "bodies"
    memory = np.memmap(path, "u1", "w+", offset=3, shape=layout.buffer_size(50))
    layout.wrap(memory, 50).store(bodies(50))
    memory.flush()
    opened = layout.open(path, 50, offset=3)
    copies = [blob.tobytes() for blob in opened.blobs]
    for view in (opened, layout.wrap(copies, 50), pickle.loads(pickle.dumps(opened))):
        assert np.array_equal(view.load(), bodies(50))
    for view in (opened, layout.wrap(copies, 50)):
        assert not view.blobs[0].flags.writeable
        with pytest.raises(ValueError, match="read-only"):
            view["id"] = 1
    with pytest.raises(ValueError, match="51 records need"):
        layout.open(path, 51, offset=3)
    with pytest.raises(FileNotFoundError):
        layout.open(tmp_path / "none", 1)


def test_the_users_own_functions():
    layout = mb.Layout(
        "f4,i2",
        "f0 codec=milli as=i32 bits=17; f1 map=reversed",
        codecs={"milli": (lambda values: np.rint(values * 1000), lambda stored: stored / 1000)},
        maps={"reversed": (lambda slots: 2 * slots, lambda slots, slot, _: 2 * (slots - 1 - slot))},
    )
    view = layout.pack([(0.25, 1), (-1.5, 2)])
    assert view.load().tolist() == [(0.25, 1), (-1.5, 2)]
    assert view.blobs[1].view("i2").tolist() == [2, 1]
    broken = mb.Layout("f4", "* codec=c", codecs={"c": (lambda _: 1 // 0, lambda all: all[1:])})
    with pytest.raises(ZeroDivisionError):
        broken.pack(np.ones(100_000, "f4"))
    with pytest.raises(ValueError, match="returned 2 values for 3"):
        broken.zeros(3).load()


def test_counts():
    view = mb.Layout("f4,i2", "f0 soa count; * aos").pack([(1, 2)] * 5)
    view.unpack("f0", 1, 3)
    assert view.counts() == {"f0": (3, 5), "f1": (0, 0)} and view.heatmap().size == 0
    view.clear_counts()
    assert view.counts()["f0"] == (0, 0)


def test_mistakes():
    view = mb.Layout(BODY, "* soa").zeros(4)
    for error, words, call in [
        (ValueError, "column 3.*did you mean 'soa'", lambda: mb.Layout(BODY, "* sao")),
        (ValueError, "did you mean 'mass'", lambda: view["mas"]),
        (TypeError, "'f1' is object", lambda: mb.Layout("i4,O", "* soa")),
        (TypeError, "field's path", lambda: view[0]),
        (IndexError, "do not lie among 4", lambda: view.load(3, 2)),
        (IndexError, "do not lie among 4", lambda: view.pack("id", [1, 2], -1)),
        (TypeError, "out must be", lambda: view.unpack("id", out=np.empty(4, "f4"))),
        (ValueError, "room for 3", lambda: view.unpack("id", out=np.empty(3, "i4"))),
        (ValueError, "contiguous", lambda: view.unpack("id", out=np.empty(8, "i4")[::2])),
        (ValueError, "extent 0 is -1", lambda: view.layout.zeros(-1)),
        (ValueError, "share memory", lambda: view.copy_from(view)),
    ]:
        with pytest.raises(error, match=words):
            call()
    with pytest.warns(UserWarning, match="'pos' has no effect"):
        mb.Layout(BODY, "* aos; pos soa")
