"""Predicted slowdowns and fixed placements, on traces whose answers can be worked out by hand.

Slow memory takes 2.5 times as long, so a slowdown is 1.5 times the share of cost that it holds.
"""

import json

import pytest
import synthetic_traces as made
from synthetic_traces import GIB, HAS_LEVELS, LEVELS, MIB, UNTIMED, Trace


@pytest.fixture
def report(membound):
    return lambda trace, *options: json.loads(
        membound("report", trace.save(), "--json", *options).stdout
    )


def at_size(found, size):
    return next(point for point in found["what_if"]["predicted"] if point["fast_bytes"] == size)


def late_hot_array(seconds=60):
    """A quarter of the data is made last, and has 90% of the cost."""
    trace = Trace()
    trace.scatter(trace.region("cold", 384 * MIB), 4000, during=(0, seconds))
    trace.scatter(trace.region("hot", 128 * MIB), 36_000, during=(0, seconds))
    return trace


@pytest.mark.parametrize("seconds", [60, 86_400])
def test_the_planner_comes_near_the_best_and_first_touch_does_not(report, seconds):
    found = report(late_hot_array(seconds))
    quarter = at_size(found, 128 * MIB)
    assert quarter["first_touch"] == pytest.approx(1.5 * (0.9 + 0.1 * 2 / 3), abs=0.01)
    assert quarter["best"] == pytest.approx(1.5 * 0.1, abs=0.005)
    assert quarter["best"] < quarter["planner"] < quarter["best"] + 0.12
    assert quarter["moved_bytes"] == 256 * MIB
    assert quarter["counts"] is None and "cannot count" in found["what_if"]["basis"]
    for size, slowdown in [(0, 1.5), (512 * MIB, 0)]:
        assert {at_size(found, size)[key] for key in ("planner", "first_touch", "best")} == {
            slowdown
        }


def test_latencies_scale_the_prediction(report):
    found = report(late_hot_array(), "--fast-ns", "80", "--slow-ns", "400")
    assert at_size(found, 128 * MIB)["best"] == pytest.approx(4 * 0.1, abs=0.01)


def test_no_policy_gains_on_even_use_not_even_by_luck(report):
    trace = Trace()
    trace.scatter(trace.region("even", GIB), 30_000)
    quarter = at_size(report(trace), GIB // 4)
    for policy in ("planner", "first_touch", "best"):
        assert quarter[policy] == pytest.approx(1.5 * 0.75, abs=0.02)
    assert quarter["moved_bytes"] <= 8 * MIB


@pytest.mark.parametrize("life", [0.3, 1.0, 1.9, 3.5])
def test_nor_on_buffers_that_come_and_go_within_steps(report, life):
    trace = Trace()
    for nth in range(20):
        born, died = nth * life, (nth + 1) * life
        buffer = trace.region("buffer", 64 * MIB, born=born, died=died)
        trace.scatter(buffer, 1500, during=(born, died))
    points = report(trace, "--fast", "16M")["what_if"]["predicted"]
    quarter = min(points, key=lambda point: abs(point["fast_bytes"] - 16 * MIB))
    for policy in ("planner", "first_touch", "best"):
        assert quarter[policy] == pytest.approx(1.5 * 0.75, abs=0.1)


def test_counts_are_misled_by_cache_hits(report):
    trace = Trace("spe", "latency", HAS_LEVELS)
    cached, missed = trace.region("cached", 64 * MIB), trace.region("missed", 64 * MIB)
    trace.scatter(cached, 50_000, during=(0, 60), weight=12, level=LEVELS["L2"])
    trace.scatter(missed, 6000, during=(0, 60), weight=300, level=LEVELS["DRAM"])
    found = report(trace)
    half = at_size(found, 64 * MIB)
    assert found["what_if"]["slowdown_of"] == "latency"
    assert half["counts"] == half["first_touch"] == pytest.approx(1.5 * 0.75)
    assert half["best"] == 0 and half["planner"] < 0.12


def test_phases_are_followed_and_freed_memory_is_used_again(report):
    trace = Trace()
    for phase in range(2):
        trace.scatter(trace.region("kept", 64 * MIB), 30_000, during=(40 * phase, 40 * phase + 40))
    half = at_size(report(trace), 64 * MIB)
    assert half["first_touch"] == pytest.approx(0.75, abs=0.01) and half["best"] < 0.01
    assert 0.03 < half["planner"] < 0.25

    trace = Trace()
    for born in (0, 10, 20):
        region = trace.region("freed", 64 * MIB, born=born, died=born + 10)
        trace.scatter(region, 3000, during=(born, born + 10))
    last = report(trace)["what_if"]["predicted"][-1]
    assert (last["fast_bytes"], last["first_touch"]) == (64 * MIB, 0)


def test_a_placement_finds_hot_slabs_from_a_sample_or_two_each(report):
    trace = Trace()
    slabs = [trace.region("slab", MIB, start=made.BASE + i * MIB) for i in range(1024)]
    for slab in slabs[256:512]:
        trace.scatter(slab, trace.rng.poisson(2))  # one in seven has none
    trace.region("reserved", 1 << 40, start=1 << 44, resident=0)
    placement = report(trace, "--fast", "256M")["placement"]
    assert placement["bytes"] == 256 * MIB
    assert sum(256 <= part["object"] < 512 for part in placement["parts"]) >= 250


def test_a_placement_does_not_lend_one_region_the_samples_of_the_next(report):
    trace = Trace()
    first = trace.region("hot, and then all but unused", 256 * MIB)
    trace.scatter(first, 600, (0, 8 * MIB))
    trace.scatter(first, 4, (8 * MIB, 256 * MIB))
    trace.scatter(trace.region("a stream", 64 * MIB), 10)
    parts = report(trace, "--fast", "128M")["placement"]["parts"]
    assert sum(part["end"] - part["start"] for part in parts if part["object"] == 1) == 64 * MIB


def test_the_text_labels_its_predictions(membound):
    text = membound("report", late_hot_array().save(), "--fast", "100M").stdout
    table = text[text.index("Predicted slowdown, if fast memory takes 100 ns") :].splitlines()
    assert " ".join(table[1].split()) == "fast memory membound tier first touch best possible"
    assert [line.split()[1] for line in table[2:7]] == ["64.0", "100", "128", "256", "384"]
    assert "100 MiB  of hot" in text


@pytest.mark.parametrize(
    ("make", "reason"),
    [(made.layout, "Counts of accesses"), (Trace, "too few samples")],
)
def test_what_cannot_be_predicted_says_why(report, make, reason):
    found = report(make(), "--fast", "1G")
    assert found["what_if"]["predicted"] == [] and reason in found["what_if"]["basis"]
    assert found["placement"] is None


def test_samples_without_times_support_no_policy_that_moves(report):
    trace = Trace("spe", "latency", UNTIMED)
    trace.scatter(trace.region("cold", 64 * MIB), 1000)
    trace.scatter(trace.region("hot", 64 * MIB), 9000)
    half = at_size(report(trace), 64 * MIB)
    assert (half["planner"], half["counts"]) == (None, None)
    assert (half["first_touch"], half["best"]) == pytest.approx((1.35, 0.15))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--slow-ns", "90"], "must be above the fast tier's, 100 ns"),
        (["--fast-ns", "0"], "more than 0"),
        (["--fast", "0"], "a byte or more"),
        (["--fast", "1G", "--samples"], "does not go with"),
    ],
)
def test_wrong_tiers_are_refused_before_the_trace_is_read(membound, options, words):
    assert words in membound.fails("report", "absent.trace", *options, status=2)
