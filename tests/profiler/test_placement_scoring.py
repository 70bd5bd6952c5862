"""The judge of placements: its sums, and the counted build's model of a cache."""

import numpy as np
import pytest

from bench.placement.scoring import Scores, planned
from bench.profiler.bench import output
from bench.profiler.truth import BLOCK_BYTES, Phase, Truth

ARENA = 1 << 40


def test_a_choice_is_scored_by_the_misses_that_it_leaves_out():
    accesses = [0, 900, 10, 5]
    misses = [[10, 0, 0], [20, 0, 0], [0, 1, 1], [0, 1, 0]]  # 10, 20, 60 and 10 ns
    truth = Truth(ARENA, {"a": range(4)}, {}, [Phase("all", 0, 0, 1, accesses, misses)])
    half = {"start": ARENA + 2 * BLOCK_BYTES, "end": ARENA + 5 * BLOCK_BYTES // 2}
    scores = Scores.of(planned([half, {"start": 0, "end": 4096}], truth), truth, [1, 10, 50])
    assert scores == Scores(first_touch=0.9, counts=0.8, planner=0.7, best=0.4)
    assert scores.gap_closed == pytest.approx(0.25)
    with pytest.raises(RuntimeError, match="over its budget"):
        Scores.of({1: 1, 2: 1}, truth, [1, 10, 50])


@pytest.fixture(scope="module")
def workload(membound):
    return membound.path.with_name("workload")


@pytest.mark.parametrize(
    ("program", "kind", "lines_an_access"),
    [("stream", 0, 1 / 8), ("random", 1, 1), ("chase", 2, 1)],
)
def test_a_small_cache_misses_every_line_and_a_large_one_none(
    workload, program, kind, lines_an_access
):
    def work(cache):
        arguments = (program, "--kib=65536", "--rounds=1", f"--cache={cache}")
        return Truth.parse(output(f"{workload}-counted", *arguments)).work[0]

    small = work(64)
    wanted = np.eye(3)[kind] * lines_an_access
    assert np.sum(small.misses, 0) / sum(small.accesses) == pytest.approx(wanted, abs=0.02)
    if program == "chase":  # which has touched every line in setting up
        assert np.sum(work(131072).misses) < 1e-4 * sum(small.accesses)


def test_the_store_gives_the_same_answer_when_it_is_counted(workload):
    plain, counted, other = (
        Truth.parse(output(f"{workload}{build}", "store", "--scale=10", f"--seed={seed}"))
        for build, seed in [("", 5), ("-counted", 5), ("", 6)]
    )
    assert plain.answer == counted.answer != other.answer


def test_the_simulated_lines_do_not_fall_in_step_with_a_stride(workload):
    """Attention reads four lines of each key, and so all but the first are streamed."""
    counted = Truth.parse(output(f"{workload}-counted", "decoder", "--rounds=6", "--cache=64"))
    keys = counted.arrays["keys"]
    streamed, scattered, _ = np.sum([counted.work[0].misses[block] for block in keys], 0)
    assert 0.1 < scattered / (streamed + scattered) < 0.3
