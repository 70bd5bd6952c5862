"""Ids and vectors as people type them, as programs print them, and as .npy."""

import io
import json
import os
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture
def identity(npy):
    """Gathering from this table gives the ids back."""
    return npy("identity", np.arange(5000), np.int32)


@pytest.fixture
def eye(npy):
    """Multiplying by this table gives the vectors back."""
    return npy("eye", np.eye(3), np.float32)


@pytest.mark.parametrize(
    "text",
    [
        "0 1 2\n3 4 5\n",
        "0,1,2\n3,4,5",
        "0, 1, 2,\n3 ,4 , 5,,\n,,\n",
        "0,1, 2\n3, 4 5",
        "0\t1\t2\r\n3\t4\t5\r\n",
        "0;1;2\r3; 4; 5;\r",
        "\ufeff0 1 2\n\n  \n  3   4   5  \n\n",
        "# ids\n0 1 2 # first\n#\n3 4 5",
        "first,second,third\n0,1,2\n3,4,5",
        '"id 1";"id 2";"número"\n"0";"1";"2"\n\'3\';\'4\';\'5\'',
        "0.0 +1. 2.00\n3.000000000000000000e+00 40e-1 .5E1",
        "000 001 002\n003 004 005",
        "[[0, 1, 2], [3, 4, 5]]",
        "[[0 1 2]\n [3 4 5]]",
        "[0,1,2]\n[3,4,5]",
        "(0, 1, 2), (3, 4, 5),",
        json.dumps([[0, 1, 2], [3, 4, 5]], indent=2),
        "array([[0, 1, 2],\n       [3, 4, 5]], shape=(2, 3), dtype=int32)",
        "tensor([[0., 1., 2.],\n        [3., 4., 5.]], device='cuda:0')",
        "[array([0, 1, 2]), [np.int64(3), np.int64(4), np.uint8(5)]]",
    ],
)
def test_spellings_of_a_matrix(saved, identity, text):
    assert saved("gather", identity, "--ids", "-", input=text).tolist() == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("7", [7]),
        ("7\n8\n9\n", [7, 8, 9]),
        ("7 8\n9\n", [7, 8, 9]),
        ("[[7], [8]]", [[7], [8]]),
        ("[[7, 8]]", [[7, 8]]),
        ("[[[1], [2]], [[3], [4]]]", [[[1], [2]], [[3], [4]]]),
        ("(7,)", [7]),
        ("[]", []),
        ("", []),
        ("100,200,300", [100, 200, 300]),
        ("1, 234", [1, 234]),
        ("[1,234]", [1, 234]),
        ("7.000 1e3", [7, 1000]),
        (str(np.arange(100)), list(range(100))),
    ],
)
def test_shape_of_text(saved, identity, text, ids):
    assert saved("gather", identity, "--ids", "-", input=text).tolist() == ids


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1\n2.5", "line 2: '2.5' is not a whole number"),
        ("1\r\n\r\n2x", "line 3: '2x' is not a number"),
        ("1.0000000000000000000001", "is not a whole number"),
        ("nan", "'nan' is not a whole number"),
        ("0x10", "'0x10' is not a number"),
        ("9223372036854775807", "id 9223372036854775807 at position 0"),
        ("-9223372036854775808", "id -9223372036854775808 at position 0"),
        ("9223372036854775808", "'9223372036854775808' does not fit in a 64-bit integer"),
        ("1e999999999999999999999", "does not fit"),
        ("1.23E+03", "'1.23E+03' may have been rounded"),
        ("1,000", "line 1: '1,000' is ambiguous"),
        ("1 000", "'1 000' is ambiguous"),
        ("999\n1,234\n", "line 2: '1,234' may be one number or two"),
        ("1,234 2,345", "'1,234' is ambiguous"),
        ("1,234, 7", "'1,234' is ambiguous"),
        ("7\t1 234", "'1 234' is ambiguous"),
        ("2.000", "'2.000' may have a decimal point or a thousands separator"),
        ('"1,234"', "'1,234' is not a number: use a decimal point and no thousands separator"),
        ("1_000", "no thousands separator"),
        ("1\u00a0234", "'1\u00a0234' is not a number"),
        ("0 1; 2 3", "'0 1' is ambiguous"),
        ("1,,2", "has a missing value"),
        (",1", "has a missing value"),
        ("1\n#N/A\n2", "line 2: '#N/A' is not a number"),
        ("1,#DIV/0!,2", "'#DIV/0!' is not a number"),
        ("None\n1", "line 1: 'None' is not a number"),
        ("ids", "line 1: 'ids' is not a number"),
        ("title\n\nids\n1", "line 3: 'ids' is a second header"),
        ('1\n""\n2', "line 2: '' is a missing value"),
        ("\u22121", "is not a number: use ASCII"),
        ("ids 1 2\n3 4", "line 1: 'ids' is not a number"),
        ("1\nids\n2", "line 2: 'ids' is not a number"),
        ("range(3)", "'range' is not a number"),
        ("(3)", "'(3)' may be a list or a negative number"),
        ("[[1, 2],\n [3, 4]", "line 1: '[[1, 2],' has no matching closing bracket"),
        ("[1, 2)", "no matching closing bracket"),
        ("array([1], dtype=", "no matching closing bracket"),
        ("1 2]", "']' has no opening bracket"),
        ('"1', "has no closing quote"),
        ("[[1], 2]", "mixes values and lists"),
        ("[" * 100_000, "nested more than 15 deep"),
        (str(np.arange(2000)), "'...' stands for values that were left out"),
        ("1 \x1b[2J", "'\\x1b' is not a number"),
        ("1 2".encode("utf-16"), "neither a .npy file nor UTF-8 text"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_bad_ids(membound, identity, text, message):
    assert message in membound.fails("gather", identity, "--ids", "-", input=text)


def test_any_mixture_of_pieces_is_read_or_refused(membound, identity, rng):
    pieces = [*"0123,;. \t\n\r[]()#\"'e-=", "100", "array(", "dtype=", "nan", "id", "\u00e9"]
    for _ in range(100):
        text = "".join(rng.choice(pieces, rng.integers(1, 9)))
        done = membound("bag", identity, "--ids", "-", input=text, check=False)
        assert done.returncode == 0 or "standard input: line " in done.stderr, repr(text)


def nearest_f32(text):
    """Rounded once, which NumPy's way through f64 is not."""
    exact, near = Fraction(text), np.float32(text)
    candidates = [near, *(np.nextafter(near, np.float32(side)) for side in (-np.inf, np.inf))]
    return min(candidates, key=lambda c: (abs(Fraction(float(c)) - exact), c.view(np.uint32) & 1))


def test_floats_are_rounded_once(saved, npy, rng):
    values = (rng.standard_normal(300) * 10.0 ** rng.integers(-30, 30, 300)).astype(np.float32)
    middles = (values.astype(np.float64) + np.nextafter(values, np.float32(0))) / 2
    forms = ("%.3g", "%.9g", "%.15g", "%.16e", "%.18e", "%.22e", "%.25f")
    words = [form % value for value in (*values[:50], *middles) for form in forms]
    words += ["16777217", "16777219", "16777217.000000001", "0.000000000000000000000001", "1e-40"]
    text = "\n".join(words)
    got = saved("gemv", npy("one", [[1]], np.float64), "--x", "-", input=text)
    assert got.ravel().tolist() == [float(nearest_f32(word)) for word in words]
    got = saved("gemv", "one.npy", "--x", "-", "--x-format", "f64", input=text)
    assert got.ravel().tolist() == list(map(float, words))


def test_skipped_lines_are_pointed_out(membound, small):
    done = membound("bag", small, "--ids", "-", input="ids\n0 1\n\n3\n\n")
    assert done.stdout == "4 6\n-7 -8\n"
    assert "line 1: skipped 'ids' as a header" in done.stderr
    assert "line 3 is blank and was skipped; an empty bag is written []" in done.stderr
    assert membound("bag", small, "--ids", "-", input="\n0\n# next\n1\n\n").stderr == ""
    assert "standard input is empty" in membound("bag", small, "--ids", "-").stderr


@pytest.mark.parametrize(
    "text", ["1.5 -2 0.25", "1.5,-2,.25", "+15e-1; -2.; 2.5E-01", "x\n1.5\n-2\n0.25\n"]
)
def test_spellings_of_a_vector(saved, eye, text):
    assert saved("gemv", eye, "--x", "-", input=text).tolist() == [1.5, -2, 0.25]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,5 2", "line 1: '1,5' is ambiguous"),
        ("1,5;2", "'1,5' is ambiguous"),
        ("1,5\t2", "'1,5' is ambiguous"),
        ("1,5, 2", "'1,5' is ambiguous"),
        ("1,234.5 2", "'1,234.5' is ambiguous"),
        ("0,05,2", "'0,05' is ambiguous"),
        ("1.234,5;2", "is ambiguous"),
        ("1,5\n2,5\n3,5", "2 values, but the table's width is 3 (a comma separates values"),
        ("1 2 3\n4 5", "line 2: a vector has 2 values, but the table's width is 3\n"),
        ("1 2 1e39", "'1e39' is too large for f32"),
        ("1 2 50%", "'50%' is not a number"),
    ],
)
def test_bad_vectors(membound, eye, text, message):
    assert message in membound.fails("gemv", eye, "--x", "-", input=text)


def test_what_numpy_savetxt_writes(saved, identity, eye, rng):
    ids, x = rng.integers(0, 5000, (300, 3)), rng.standard_normal((5, 3), np.float32)
    np.savetxt("ids.txt", ids, header="ids")
    np.savetxt("x.csv", x, delimiter=",")
    np.testing.assert_array_equal(saved("gather", identity, "--ids", "ids.txt"), ids)
    np.testing.assert_array_equal(saved("gemv", eye, "--x", "x.csv"), x)


@pytest.mark.parametrize("dtype", ["i1", "u1", ">i2", "<u2", ">i4", "u4", ">i8", "u8", "f2", ">f8"])
def test_npy_of_any_type_and_order(saved, npy, identity, dtype):
    ids = np.asfortranarray(np.arange(6).reshape(2, 3), dtype)
    np.testing.assert_array_equal(saved("gather", identity, "--ids", npy("ids", ids)), ids)


@pytest.mark.parametrize(
    ("ids", "value"), [([1, 2.5], "2.5"), ([np.nan], "nan"), (np.uint64([2**63]), "922337203685")]
)
def test_npy_ids_that_are_no_int64(membound, npy, identity, ids, value):
    message = membound.fails("gather", identity, "--ids", npy("ids", ids))
    assert "ids.npy" in message
    assert value in message.lower()


def npy_bytes(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


@pytest.mark.parametrize("source", ["-", "/dev/stdin"])
def test_npy_through_a_pipe(membound, saved, identity, rng, source):
    ids = rng.integers(0, 5000, 20_000)
    result = saved("gather", identity, "--ids", source, input=npy_bytes(ids))
    np.testing.assert_array_equal(result, ids)
    message = membound.fails("gather", identity, "--ids", source, input=npy_bytes(ids)[:-8])
    assert ("standard input" if source == "-" else source) in message
    assert "/proc" not in message


def test_numbers_in_the_argument(membound, printed, identity):
    assert printed("gather", identity, "--ids", "3, 4") == [[3], [4]]
    assert len(printed("gather", identity, "--ids", "1 " * 3000)) == 3000
    Path("3").write_text("9")
    assert printed("gather", identity, "--ids", "3") == [[9]]


def test_unreadable_inputs(membound, small):
    os.mkdir("folder")
    assert "1.txt: No such file" in membound.fails("gather", small, "--ids", "1.txt")
    assert "folder: Is a directory" in membound.fails("gather", small, "--ids", "folder")
    assert "neither a .npy file nor" in membound.fails("gather", small, "--ids", "/dev/zero")
