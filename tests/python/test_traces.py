"""Recording lookups, ranking rows, preloading and predicted hit rates."""

import os
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import membound as mb

from .support import T, run_python


def counts(lookups, **options):
    rows, uses = mb.rank_rows(lookups, **options)
    return dict(zip(rows.tolist(), uses.tolist(), strict=True))


@given(st.lists(st.integers(-1, 20) | st.integers(0, 2**63 - 1)))
def test_ranking(ids):
    expected = Counter(row for row in ids if row != -1)
    ranked = counts(ids, padding_id=-1)
    assert list(ranked.items()) == sorted(expected.items(), key=lambda pair: (-pair[1], pair[0]))


def test_recording_several_tables(tmp_path):
    path, first, second = tmp_path / "run.trace", mb.Table(T), mb.Table(T)
    first.gather([3])
    with mb.record(path, {"first": first, "zweite ü": second}) as recording:
        first.gather([0, 1, 1])
        second.bag([[2, -1]], padding_id=-1)
        first.submit([1]).wait()
        recording.flush()
        with pytest.warns(RuntimeWarning, match="not finished"):
            assert counts(path, table="zweite ü") == {2: 1}
        with pytest.raises(ValueError, match="already being recorded"):
            mb.record(tmp_path / "other.trace", first)
    first.gather([3])
    recording.close()
    assert counts(path, table="first") == {1: 3, 0: 1}
    with pytest.raises(ValueError, match="several tables"):
        mb.rank_rows(path)
    for wrong in [first], {"first": T}, {0: first}:
        with pytest.raises(TypeError, match="tables must"):
            mb.record(path, wrong)
    with pytest.raises(KeyError), mb.record(path, first):
        raise KeyError
    assert counts(path) == {}


def test_a_killed_recording_and_a_failed_write(tmp_path):
    killed, full = str(tmp_path / "killed.trace"), str(tmp_path / "full.trace")
    code = f"""
        import os, resource, membound as mb
        table = mb.Table([[1.0], [2.0]])
        if not os.fork():
            recording = mb.record({killed!r}, table)
            table.gather([0, 1] * 100_000)
            os.kill(os.getpid(), 9)
        os.wait()
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        try:
            with mb.record({full!r}, table):
                table.gather([0, 1] * 100)
        except OSError as error:
            print(error)
    """
    assert "cannot write all of the trace" in run_python(code)
    assert os.stat(killed).st_mode & 0o077 == 0
    with pytest.warns(RuntimeWarning, match="up to the cut"):
        assert 200_000 - 65_536 <= sum(counts(killed).values()) < 200_000


def test_predictions_match_a_real_table(tmp_path):
    np.save(tmp_path / "t.npy", np.zeros((20_000, 64), np.float32))
    batches = np.random.default_rng(5).zipf(1.1, (2, 150, 64)) * 7919 % 20_000
    trace = tmp_path / "run.trace"

    def serve(table):
        for batch in batches[0]:
            table.gather(batch)
        stats = table.disk_stats()
        return stats.hits / stats.lookups

    cold, warm = (mb.open(tmp_path / "t.npy", memory=1 << 19) for _ in range(2))
    warm.preload(batches[1])
    with mb.record(trace, cold):
        cold_rate = serve(cold)
    stats = cold.disk_stats()
    [point] = mb.hit_rates(trace, stats.hot_rows, preload=batches[1])
    assert point.cold == cold_rate
    assert point.preloaded == pytest.approx(serve(warm), abs=0.01)
    size = stats.hot_rows * stats.hot_row_bytes
    from_ids = mb.hit_rates(
        batches[0], cache_bytes=size, row_bytes=256, batch=64, preload=batches[1]
    )
    assert from_ids == [point]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        ("mb.hit_rates([])", ValueError, "no lookups"),
        ("mb.hit_rates([1], [])", ValueError, "cache_rows is empty"),
        ("mb.hit_rates([1], [8] * 65)", ValueError, "the most is 64"),
        ("mb.hit_rates([1], 8, cache_bytes=800)", ValueError, "not both"),
        ("mb.hit_rates([1], cache_bytes=800)", ValueError, "bytes in a row"),
        ("mb.hit_rates([1], batch=-1)", ValueError, "-1"),
        ("mb.hit_rates([1], table='a')", ValueError, "only a trace"),
        ("mb.hit_rates([-1])", IndexError, "position 0"),
        ("mb.hit_rates([0.5])", TypeError, "integers"),
        ("mb.rank_rows(__file__)", ValueError, "not a membound trace"),
        ("mb.rank_rows('missing.trace')", FileNotFoundError, "missing.trace"),
        ("mb.record(__file__ + '/x', mb.Table(T))", NotADirectoryError, "cannot write"),
        ("mb.Table(T).preload([0])", ValueError, "no hot tier"),
        ("mb.Request()", TypeError, "cannot create"),
    ],
)
def test_errors(call, error, words):
    with pytest.raises(error, match=words):
        eval(call)
