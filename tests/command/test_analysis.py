"""What `membound report --json` finds in traces whose truth is known."""

import json
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
import synthetic_traces as made
from pytest import approx
from synthetic_traces import BASE, BEGAN, GIB, KIB, MIB, SECOND, Trace

BLOCK = 2 * MIB


@pytest.fixture
def analyse(membound):
    """Gives the report, having checked its sums against the samples."""

    def run(trace, samples=None):
        samples = trace.samples if samples is None else samples
        report = json.loads(membound("report", trace.save(samples=samples), "--json").stdout)
        assert report["samples"] == len(samples)
        for parts in (report["regions"], report["objects"]):
            assert sum(part["samples"] for part in parts) == len(samples)
            assert sum(part["cost_share"] for part in parts) == approx(
                min(len(samples), 1), abs=1e-9
            )
        regions = sorted(report["regions"], key=lambda region: (region["object"], region["start"]))
        for a, b in pairwise(regions):
            assert a["object"] != b["object"] or a["end"] <= b["start"]
        for region in report["regions"][:20]:
            if region["origin"] != "unknown" or not region["name"]:
                inside = samples_in(samples, region, trace)
                assert (len(inside), inside["weight"].sum()) == (region["samples"], region["cost"])
        return report

    return run


def samples_in(samples, region, trace):
    """The traces here state their regions first, so an object's index gives its number."""
    number = region["object"] + 1 if region["object"] + 1 in trace.starts else 0
    last = np.uint64(region["end"] - (region["end"] < 2**64 - 1))
    addresses = samples["address"]
    inside = (addresses >= np.uint64(region["start"])) & (addresses <= last)
    return samples[inside & (samples["region"] == number)]


def named(parts, name):
    return sorted((part for part in parts if part["name"] == name), key=lambda part: part["start"])


def hot_blocks(report):
    hot = [(part["start"] - BASE, part["end"] - BASE) for part in report["regions"] if part["hot"]]
    return {block for start, end in hot for block in range(start // BLOCK, -(-end // BLOCK))}


@pytest.mark.parametrize("count", [60, 2840, 30_000])
def test_uniform_use_is_one_region_and_never_idle(analyse, count):
    trace = Trace(seed=count)
    for _ in range(8):
        trace.scatter(trace.region("array", 512 * MIB), count)
    report = analyse(trace)
    assert [region["bytes"] for region in report["regions"]] == [512 * MIB] * 8
    for region in report["regions"]:
        assert region["hot"] and not region["idle"] and region["longest_idle_share"] < 0.3
    assert (report["tiering"]["pays"], report["tiering"]["verdict"]) == (False, "even")
    assert report["concentration"]["half_cost_bytes"] == approx(2 * GIB)


def test_few_samples_say_nothing_of_idleness(analyse):
    """Most of these objects have a gap of over 30% of the run, and all are in constant use."""
    trace = Trace()
    for count in trace.rng.poisson(1.5, 1500).tolist() + list(range(5, 40)):
        trace.scatter(trace.region("node", MIB), count)
    report = analyse(trace)
    assert {region["longest_idle_share"] for region in report["regions"]} == {None}


def test_one_burst_says_nothing_of_idleness(analyse):
    trace = Trace()
    trace.scatter(trace.region("table", 64 * MIB), 3000)
    for count in range(1, 16):
        trace.scatter(trace.region("node", MIB), count, during=(1, 1.1))
    assert {it["longest_idle_share"] for it in named(analyse(trace)["regions"], "node")} == {None}


def test_objects_that_were_merely_missed_are_not_cold(analyse):
    trace = Trace()
    for count in trace.rng.poisson(0.2, 3000):
        trace.scatter(trace.region("node", MIB), count)
    tiering = analyse(trace)["tiering"]
    assert tiering["pays"] is False
    assert tiering["unsampled_cost_share"] == approx(np.exp(-0.2), abs=0.06)


@pytest.mark.parametrize("seed", range(3))
def test_scattered_hot_blocks_stand_out(analyse, seed):
    trace = Trace(seed=seed)
    table = trace.region("table", 2 * GIB)
    blocks = set(trace.rng.choice(1024, [1, 16, 128][seed], replace=False).tolist())
    trace.scatter(table, 2000)
    for block in blocks:
        trace.scatter(table, 28_000 // len(blocks), (block * BLOCK, (block + 1) * BLOCK))
    report = analyse(trace)
    assert hot_blocks(report) == blocks
    assert len(report["regions"]) <= 2 * len(blocks) + 1
    assert report["tiering"]["verdict"] == "cold"


def test_a_cut_is_found_where_no_block_ends(analyse):
    trace = Trace()
    table, cut = trace.region("table", GIB), 333 * MIB
    trace.scatter(table, 28_000, (0, cut))
    trace.scatter(table, 2000, (cut, GIB))
    hot, cool = named(analyse(trace)["regions"], "table")
    assert (hot["hot"], cool["hot"]) == (True, False)
    assert hot["end"] - BASE == approx(cut, abs=100 * KIB)
    assert hot["density"] == approx(28 / 30 / 333, rel=0.01)


@pytest.mark.parametrize("one_mapping", [False, True])
def test_data_used_in_one_phase_of_three_is_idle(analyse, one_mapping):
    trace, third = Trace(), 101 * MIB
    whole = one_mapping and trace.region("data", 3 * third)
    for phase in range(3):
        within = (phase * third, (phase + 1) * third) if one_mapping else None
        trace.scatter(
            whole or trace.region("data", third), 10_000, within, (10 * phase, 10 * phase + 10)
        )
    report = analyse(trace)
    regions = named(report["regions"], "data")
    assert [region["bytes"] for region in regions] == approx([third] * 3, rel=0.001)
    shares = [region["longest_idle_share"] for region in regions]
    assert shares == approx([2 / 3, 1 / 3, 2 / 3], abs=0.015)
    assert regions[0]["idle_from_ns"] == approx(10 * SECOND, rel=0.02)
    assert all(region["idle"] and region["hot"] for region in regions)
    assert report["tiering"]["verdict"] == "idle"


def test_time_asleep_or_in_the_kernel_is_not_idleness(analyse):
    trace = Trace()
    array, stack = trace.region("array", GIB), trace.region("stack", MIB, "stack")
    for during in [(0, 5), (25, 30)]:
        trace.scatter(array, 5000, during=during)
    trace.scatter(stack, 150)
    report = analyse(trace)
    assert named(report["regions"], "array")[0]["longest_idle_share"] < 0.05
    assert report["active_share"] == approx(1 / 3, abs=0.05)
    assert any("sleeps" in note for note in report["notes"])


def test_lifetimes_and_processes_keep_data_apart(analyse):
    trace = Trace()
    early = trace.region("early", 256 * MIB, start=BASE, died=10)
    late = trace.region("late", 256 * MIB, start=BASE, born=10)
    other = trace.region("other", 256 * MIB, start=BASE, process=8)
    trace.scatter(early, 1000, during=(0, 10))
    trace.scatter(late, 2000, during=(10, 30))
    trace.scatter(other, 3000)
    report = analyse(trace)
    found = [(part["name"], part["process"], part["idle"]) for part in report["regions"]]
    assert found == [("other", 8, False), ("late", 7, False), ("early", 7, False)]
    assert report["tiering"]["footprint_bytes"] == approx(512 * MIB, rel=0.01)


@pytest.mark.parametrize(("resident", "pays"), [(True, True), (0, False), (None, False)])
def test_only_resident_data_is_worth_moving(analyse, resident, pays):
    trace = Trace()
    trace.scatter(trace.region("heap", 128 * MIB, "heap"), 3000)
    trace.region("reserve", 20 * GIB, resident=resident)
    report = analyse(trace)
    [reserve] = named(report["regions"], "reserve")
    assert (reserve["bytes"], reserve["samples"], reserve["hot"]) == (20 * GIB, 0, False)
    assert reserve["longest_idle_share"] is None
    assert reserve["cost_share_most"] == approx(1 - 0.05 ** (1 / 3000), rel=0.01)
    assert reserve["resident_bytes"] == {True: 20 * GIB, 0: 0, None: None}[resident]
    assert report["tiering"]["pays"] is pays
    assert report["tiering"]["unknown_bytes"] == (20 * GIB if resident is None else 0)


def test_what_is_resident_of_a_reservation_is_where_the_samples_are(analyse):
    trace = Trace()
    arena = trace.region("arena", 20 * GIB, resident=130 * MIB)
    trace.scatter(arena, 3000, (0, 128 * MIB))
    trace.scatter(arena, 2, (GIB, 20 * GIB))
    report = analyse(trace)
    assert [part["resident_bytes"] for part in report["regions"]] == [128 * MIB, 2 * MIB]
    assert report["tiering"]["pays"] is False


def test_hot_is_above_the_average_or_near_the_typical(analyse):
    trace = Trace()
    for name, count in {"stored": 5900, "first": 2400, "second": 1700, "lukewarm": 600}.items():
        trace.scatter(trace.region(name, 128 * MIB), count)
    trace.scatter(trace.region("flag", 8, "symbol"), 12)
    hot = [region["name"] for region in analyse(trace)["regions"] if region["hot"]]
    assert hot == ["stored", "first", "second"]


def test_nested_objects_are_counted_once(analyse):
    trace = Trace()
    mapping = trace.region("mapping", GIB)
    inner = {"start": BASE + 256 * MIB + 16, "parent": mapping, "resident": None}
    trace.scatter(trace.region("new", 512 * MIB, "allocation", **inner), 3000)
    trace.scatter(mapping, 5, (300 * MIB, 700 * MIB), (0, 0.1))
    report = analyse(trace)
    assert report["tiering"]["footprint_bytes"] == approx(GIB, rel=1e-4)
    assert report["objects"][1]["parent"] == 0
    unseen = [part["bytes"] for part in named(report["regions"], "mapping") if not part["samples"]]
    assert unseen == approx([256 * MIB] * 2, rel=1e-4)


def test_addresses_in_no_region_are_analysed_too(analyse):
    trace = Trace("pebs", "latency")
    trace.scatter(0, 500, (BASE, BASE + GIB))
    trace.scatter(0, 9000, (BASE + 100 * BLOCK, BASE + 101 * BLOCK))
    trace.add(0, [0, 5, BASE + 40 * GIB, 2**63, 2**64 - 2, 2**64 - 1], 1)
    report = analyse(trace)
    assert hot_blocks(report) == {100}
    assert max(region["end"] for region in report["regions"]) == 2**64 - 1
    assert report["tiering"]["footprint_bytes"] == approx(GIB, rel=0.03)


def test_cost_is_latency_and_not_count(analyse):
    trace = Trace("spe", "latency")
    table = trace.region("table", 128 * MIB)
    trace.scatter(table, 5000, (0, 64 * MIB), weight=20)
    trace.scatter(table, 5000, (64 * MIB, 128 * MIB), weight=980)
    regions = named(analyse(trace)["regions"], "table")
    assert [(part["cost_share"], part["hot"]) for part in regions] == [(0.02, False), (0.98, True)]


def test_patterns(analyse):
    trace = Trace()
    trace.sweep(trace.region("up", 256 * MIB), 4000, 200)
    trace.sweep(trace.region("down", 256 * MIB), 4000, 200, backward=True)
    both = trace.region("both", 256 * MIB)
    trace.sweep(both, 2000, 100)
    trace.sweep(both, 2000, 100, backward=True, code=0x402000)
    trace.scatter(trace.region("all over", 256 * MIB), 4000)
    pages = (np.arange(256) * MIB).repeat(16)
    trace.add(trace.region("few pages", 256 * MIB), pages, trace.rng.uniform(0, 30, len(pages)))
    trace.scatter(trace.region("thin", 16 * GIB), 300)
    trace.sweep(trace.region("brief", 256 * MIB), 12, 1)
    regions = analyse(trace)["regions"]
    assert len(regions) == 7
    assert {part["name"]: (part["pattern"], part["direction"]) for part in regions} == {
        "up": ("stride", 1),
        "down": ("stride", -1),
        "both": ("stride", 0),
        "all over": ("block", None),
        "few pages": ("sparse", None),
        "thin": ("unknown", None),
        "brief": ("unknown", None),
    }
    spacings = [named(regions, name)[0]["spacing"] for name in ("up", "few pages", "brief")]
    assert spacings == [8, MIB, None]


def check_latency(found, cycles, tolerance):
    quantiles = np.quantile(cycles, [0.5, 0.9, 0.99], method="inverted_cdf")
    assert [found["median"], found["p90"], found["p99"]] == approx(
        quantiles, rel=0.0625 + tolerance
    )
    assert found["mean"] == approx(cycles.mean(), rel=1e-5 + tolerance)
    edges = [0, 1.5, *(2 ** (k // 2) * (1 + k % 2 / 2) for k in range(2, len(found["shares"]) + 1))]
    shares = np.histogram(cycles, edges)[0] / len(cycles)
    assert found["shares"] == approx(shares, abs=1e-3 + tolerance)


def test_details_agree_with_numpy(analyse):
    trace = made.rich()
    report, samples = analyse(trace), trace.samples
    parts = [
        (part, samples_in(samples, part, trace)) for part in report["regions"] if part["samples"]
    ]
    for part, inside in [(report, samples), *parts]:
        counts = Counter(inside["level"].tolist())
        assert part["levels"] == {name: counts[n] for name, n in made.LEVELS.items() if counts[n]}
        check_latency(part["latency"]["total"], inside["weight"], 0)
        check_latency(part["latency"]["issue"], inside["issue"], 0)
        check_latency(part["latency"]["translation"], inside["translation"], 0)
        check_latency(part["latency"]["memory"], inside["weight"][inside["level"] == 6], 0)
        for thread in part["threads"]:
            assert thread["cost"] == inside["weight"][inside["thread"] == thread["tid"]].sum()
        for site in part["sites"]:
            cost = inside["weight"][inside["code"] == 0x401000 + site["line"]].sum()
            assert site["share"] == approx(cost / inside["weight"].sum(), rel=1e-5)
    assert {thread["name"] for thread in report["threads"]} == {"main", "worker 1", "worker 2"}
    assert report["regions"][0]["sites"][0]["function"] == "pull"
    assert report["unsupported"] == ["stores"]

    densest = sorted(report["regions"], key=lambda region: -region["density"])
    sums = [np.cumsum([0, *(part[key] for part in densest)]) for key in ("bytes", "cost_share")]
    for size, share in report["concentration"]["curve"]:
        assert share == approx(np.interp(size, *sums), abs=1e-5)
    assert np.interp(report["concentration"]["most_cost_bytes"], *sums) == approx(0.9)


def test_instructions_of_one_line_are_one_site(analyse):
    trace = Trace()
    array = trace.region("array", MIB)
    for code, line, count in [(1, 10, 30), (2, 10, 30), (3, 11, 40)]:
        trace.scatter(array, count, code=code, place=trace.place("f", "a.c", line))
    assert [(site["line"], site["share"]) for site in analyse(trace)["sites"]] == [
        (10, 0.6),
        (11, 0.4),
    ]


def test_the_order_of_samples_hardly_matters(analyse):
    trace = made.rich()
    keys = ("name", "start", "end", "samples", "hot", "longest_idle_share")
    ordered, shuffled = (
        [[part[key] for key in keys] for part in analyse(trace, samples)["regions"]]
        for samples in (trace.samples, trace.rng.permutation(trace.samples))
    )
    assert ordered == shuffled


def test_samples_without_times_give_no_idle_periods(analyse):
    trace = made.rich()
    samples = trace.samples
    samples["time"][samples["time"] > BEGAN + 20 * SECOND] = 0
    assert {part["longest_idle_share"] for part in analyse(trace, samples)["regions"]} == {None}


def test_a_long_trace_over_a_wide_range(analyse):
    """Cells widen and grow in number, and only some samples are kept."""
    trace = Trace("spe", "latency")
    vast, rare = trace.region("vast", 256 * GIB), trace.region("rare", MIB)
    for count, within in [(200_000, None), (150_000, (777 * BLOCK, 778 * BLOCK))]:
        trace.scatter(vast, count, within, weight=trace.rng.integers(100, 500, count))
    trace.add(rare, [0] * 40, np.linspace(0, 3, 40), weight=9, place=trace.place("seldom"))
    report = analyse(trace)
    assert [part["bytes"] for part in report["regions"] if part["density"] > 0.01] == [BLOCK]
    assert len(named(report["regions"], "vast")) == 3
    assert report["kept"] < 2**18 and "estimated" in report["notes"][-1]
    check_latency(report["latency"]["total"], trace.samples["weight"], 0.01)
    seldom = named(report["regions"], "rare")[0]
    assert seldom["idle"] and seldom["sites"][0]["function"] == "seldom"


@pytest.mark.parametrize(
    ("count", "size", "verdict"),
    [(0, GIB, "too_few_samples"), (299, GIB, "too_few_samples"), (300, 63 * MIB, "too_small")],
)
def test_no_verdict_without_grounds(analyse, count, size, verdict):
    trace = Trace()
    trace.scatter(trace.region("array", size), count, (0, MIB))
    assert analyse(trace)["tiering"]["verdict"] == verdict


def test_a_layout_has_counts_for_fields_and_heat_for_blobs(analyse):
    report = analyse(made.layout())
    counts = [(field["name"], field["reads"], field["writes"]) for field in report["fields"]]
    assert counts == [
        ("particle.pos.x", 13_500, 1500),
        ("particle.mass", 600, 0),
        ("particle.id", 0, 0),
    ]
    threads = [(one["tid"], one["reads"], one["writes"]) for one in report["fields"][0]["threads"]]
    assert threads == [(8, 7200, 800), (7, 6300, 700)]
    blob = named(report["regions"], "particle blob 0")
    assert [(part["end"], part["cost"]) for part in blob] == [
        (768, 12_800),
        (1536, 1600),
        (3072, 0),
    ]
    assert blob[2]["cost_share_most"] == 0
    assert report["tiering"]["pays"] is None
    assert {"idle", "patterns"} <= set(report["unsupported"])


def test_a_table_is_cut_by_rows(membound, npy, rng, sparse):
    ids = rng.permutation([*rng.integers(0, 50_000, 1000), *rng.integers(7000, 7100, 9000)])
    table = sparse("table.npy", (50_000, 16))
    membound("gather", table, "--ids", npy("ids", ids), "-o", "out.npy", "--trace", "run.trace")
    report = json.loads(membound("report", "run.trace", "--json").stdout)
    [hot] = [region for region in report["regions"] if region["hot"]]
    assert (hot["start"], hot["end"], hot["bytes"]) == (7000, 7100, 6400)
    assert hot["cost"] == ((ids >= 7000) & (ids < 7100)).sum()
    assert hot["title"].endswith("table.npy rows 7000-7099")


@pytest.mark.parametrize("seed", range(12))
def test_any_trace_adds_up_in_every_form(membound, analyse, seed):
    rng = np.random.default_rng(seed)
    trace = Trace(
        weight=rng.choice(["count", "time", "latency"]), traits=rng.integers(32), seed=seed
    )

    def any_size(bits):
        return int(2 ** rng.uniform(0, bits))

    for number in range(rng.integers(1, 12)):
        size, parent = any_size(62), rng.integers(number + 1)
        start = min(trace.starts[parent] + any_size(63), 2**64 - 1 - size)
        facts = {"parent": parent, "born": any_size(6) - 1, "died": any_size(6)}
        origin = rng.choice(made.ORIGINS[1:])
        region = trace.region("", size, origin, start=start, resident=any_size(40), **facts)
        for _ in range(rng.integers(4)):
            count = any_size(10)
            offsets = rng.integers(0, min(size, any_size(62)), count)
            trace.add(region, offsets, rng.uniform(0, any_size(20), count), weight=any_size(40))
    for region in analyse(trace)["regions"]:
        assert region["start"] < region["end"]
        assert region["cost_share"] <= region["cost_share_most"] <= 1
    assert max(map(len, membound("report", "made.trace").stdout.splitlines())) <= 100
    membound("report", "made.trace", "--html", "made.html")


def test_nearby_accesses_show_use_and_cost_nothing(membound):
    trace = Trace()
    table, indices = trace.region("table", 64 * MIB), trace.region("indices", 64 * MIB)
    trace.scatter(table, 3000)
    trace.scatter(indices, 1000, during=(0, 10))

    def look():
        report = json.loads(membound("report", path := trace.save(), "--json").stdout)
        assert report["samples"] == len(membound("report", path, "--samples").stdout.split()) - 1
        return named(report["objects"], "indices")[0]

    assert look()["idle"]
    trace.sweep(indices, 3000, passes=5, during=(10, 30), flags=made.NEARBY, weight=0)
    seen = look()
    assert (seen["idle"], seen["samples"], seen["cost_share"]) == (False, 1000, approx(0.25))


def test_records_and_their_costly_fields_are_found(membound):
    shapes = [(24, [8]), (64, [20, 24]), (100, [0, 97]), (128, [0]), (200, [0, 72, 144])]
    shapes += [(1000, [4, 12, 400, 996]), (4088, [16, 4080])]
    trace = Trace()
    for size, offsets in shapes:
        array = trace.region(str(size), 64 * MIB, "symbol")
        trace.fields(array, 1000, size, offsets)
        trace.scatter(array, 8)
    report = json.loads(membound("report", trace.save(), "--json").stdout)
    found = [it["records"] for it in report["objects"]]
    assert [(it["bytes"], [field["offset"] for field in it["fields"]]) for it in found] == shapes


def test_plain_arrays_are_not_taken_for_records(membound):
    trace = Trace()
    for size, offsets, shares in [
        (32, [16], None),  # vectors
        (64, [0], None),  # the start of each line
        (64, [16, 48], [0.02, 0.98]),  # vectors that straddle lines
        (128, [0, 64], [0.9, 0.1]),  # pairs of lines
        (4096, [0], None),  # page faults
        (40, [0, 8, 16, 24, 32], [0.6, 0.1, 0.1, 0.1, 0.1]),  # all of a record
    ]:
        trace.fields(trace.region(str(size), 64 * MIB), 1000, size, offsets, shares)
    trace.scatter(trace.region("even", 64 * MIB), 1000)
    trace.add(trace.region("variables", 64 * MIB), np.resize([8, 5 * MIB, 9 * MIB], 1000))
    rows = trace.region("one loop along each row", 64 * MIB)
    trace.add(rows, trace.rng.integers(0, 10**5, 1000) * 512)
    trace.scatter(rows, 60)
    report = json.loads(membound("report", trace.save(), "--json").stdout)
    assert [it["name"] for it in report["objects"] if it["records"]] == []
    assert report["layout_advice"] is None
