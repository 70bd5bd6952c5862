"""The command report: its text, its CSV, its files and its refusals."""

import csv
import json
import os
import re
import resource
from pathlib import Path

import pytest
import synthetic_traces as made


def flowing(text):
    return " ".join(text.split())


@pytest.fixture
def trace():
    return made.layout().save()


def test_samples_are_csv_in_decimal(membound):
    trace = made.rich()
    rows = list(csv.reader(membound("report", trace.save(), "--samples").stdout.splitlines()))
    names = {number: name for name, number in made.LEVELS.items()}
    samples = trace.samples[["time", "thread", "code", "address", "weight", "level"]].tolist()
    assert rows[0] == ["time_ns", "tid", "ip", "address", "weight", "level"]
    assert rows[1:] == [[*map(str, sample[:5]), names[sample[5]]] for sample in samples]


def test_the_summary_leads_with_the_finding(membound):
    text = membound("report", made.rich().save()).stdout
    assert max(map(len, text.splitlines())) <= 100
    finding, verdict = map(flowing, text.split("\n\n")[:2])
    assert finding.startswith("The costliest data is 16.0 MiB of the allocation by new_scores (")
    assert "in pull (rank.c:102)" in finding
    assert re.match(r"Tiering would pay: 20\.0 GiB \(88% of the data\) is cold", verdict)
    assert re.search(r"<0.1% +20.0 GiB +\? +unseen +/data/archive.bin", text)
    assert re.search(r"512 MiB .* 80% .*read_graph", text)
    assert "This source cannot show stores." in text
    assert "Arm SPE has not been run on real hardware" in flowing(text)


def test_the_summary_says_when_another_layout_may_pay(membound):
    advice = flowing(membound("report", made.records().save()).stdout.split("\n\n")[1])
    assert advice.startswith("Another layout may pay: the allocation by main (rank.c:22) at 0x")
    assert "128 bytes, and 96% of its cost is in the fields at bytes 108, 116 and 124." in advice


def test_the_hot_regions_of_an_object_are_one_finding(membound):
    trace = made.Trace()
    table = trace.region("table", 256 * made.MIB, "symbol")
    trace.scatter(table, 2000, (0, 16 * made.MIB))
    trace.scatter(table, 6000, (16 * made.MIB, 128 * made.MIB))
    trace.scatter(trace.region("other", 256 * made.MIB), 2000)
    text = membound("report", trace.save()).stdout
    assert text.startswith("The costliest data is 128 MiB of table: it takes 80% of")


def test_data_in_use_is_not_listed_as_cold(membound):
    tables = membound("report", made.rich().save()).stdout.split("\n\n")
    cold, idle = (table for table in tables if table.startswith("The largest"))
    assert "archive.bin" in cold
    assert " hot " not in cold
    assert re.search(r"\n +idle for .* from .* into the run", idle)


def test_an_import_has_caveats_of_its_own(membound):
    text = flowing(membound("report", made.Trace("spe", "latency", traits=1 << 6).save()).stdout)
    assert "freed may look idle" in text
    assert "real hardware" not in text


def test_small_regions_are_summed_by_name(membound):
    trace = made.Trace()
    trace.scatter(trace.region("table", made.MIB), 1000)
    for name, count in [("slab", 10)] * 202 + [(str(i), 5) for i in range(100)]:
        trace.scatter(trace.region(name, made.MIB, "allocation"), count)
    text = membound("report", trace.save()).stdout
    assert re.search(r"57% +200 MiB +200 more regions of allocation by slab\n +14% +100 MiB", text)


def test_a_layout_gets_a_table_of_fields(membound, trace):
    text = membound("report", trace).stdout
    assert flowing(text).startswith("The most used field is particle.pos.x, with 96% of the 15,600")
    assert re.search(r"96% +13,500 +1,500 +2 +particle.pos.x\n", text)
    assert re.search(r"0% +0 +0 +0 +particle.id\n", text)
    assert f"|{'@' * 16}{'.' * 16}{' ' * 32}|" in text
    assert "iering" not in text


def test_an_empty_trace_says_so(membound):
    empty = made.Trace().save()
    assert membound("report", empty).stdout.startswith("No access was recorded")
    assert membound("report", empty, "--samples").stdout.count("\n") == 1


@pytest.mark.parametrize("repeats", [1, 100])
def test_names_stay_text(membound, repeats):
    trace = made.hostile(repeats=repeats).save()
    text = membound("report", trace).stdout
    assert all(line.isprintable() and len(line) <= 100 for line in text.split("\n"))
    name = json.loads(membound("report", trace, "--json").stdout)["regions"][0]["name"]
    assert name.startswith('</script><img src=x onerror="window.pwned=1"><!--\\x1b[2J\\xff\\xe2')


def test_the_default_trace_and_standard_input(membound, trace):
    assert "membound profile" in membound.fails("report")
    expected = membound("report", trace).stdout
    assert membound("report", "-", input=Path(trace).read_bytes()).stdout == expected
    Path(trace).rename("membound.trace")
    assert membound("report").stdout == expected


def test_a_cut_trace_is_read_up_to_the_cut(membound):
    path = Path(made.rich().save())
    os.truncate(path, path.stat().st_size // 2)
    done = membound("report", path, "--json")
    report = json.loads(done.stdout)
    assert 14_000 < report["samples"] < 15_000
    assert "up to the cut" in done.stderr and "up to the cut" in report["notes"][0]


@pytest.mark.parametrize("form", [["--json"], ["--samples"], ["--html", "out.html"]])
def test_bad_input_gives_no_output(membound, form):
    Path("notes.txt").write_text("These are not samples, whatever else they are.")
    assert "notes.txt" in membound.fails("report", "notes.txt", *form)
    assert "missing" in membound.fails("report", "missing", *form)
    assert os.listdir() == ["notes.txt"]


def test_one_form_at_a_time(membound, trace):
    assert "does not go with" in membound.fails("report", trace, "--json", "--samples", status=2)


@pytest.mark.parametrize("form", [[], ["--json"], ["--samples"], ["--html", "-"]])
def test_a_failed_write_is_an_error(membound, trace, form):
    with open("/dev/full", "w") as full:
        assert "No space left" in membound.fails("report", trace, *form, stdout=full)


def test_the_page_is_private_and_replaces_only_a_report(membound, trace):
    page = Path("out.html")
    page.touch(0o644)
    for _ in range(2):
        assert membound("report", trace, "--html", page).stdout == ""
        assert page.stat().st_mode & 0o777 == 0o600
        page.chmod(0o644)
    assert page.read_text() == membound("report", trace, "--html", "-").stdout

    page.write_text("<!DOCTYPE html>\n<p>My own page, which took a long time to write")
    assert "is not a membound report" in membound.fails("report", trace, "--html", page)
    assert "My own page" in page.read_text()
    os.symlink(trace, "link.html")
    assert "overwrite the input" in membound.fails("report", trace, "--html", "link.html")
    assert "cannot write" in membound.fails("report", trace, "--html", "nowhere/out.html")


def test_the_page_is_written_whole_or_not_at_all(membound, trace):
    membound("report", trace, "--html", "out.html")
    before = Path("out.html").read_bytes()

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    assert "too large" in membound.fails("report", trace, "--html", "out.html", preexec_fn=limit)
    assert Path("out.html").read_bytes() == before
    assert sorted(os.listdir()) == [trace, "out.html"]


def test_the_page_stays_under_10_mb(membound):
    """With the longest names, more regions than it lists, and all the samples that are kept."""
    trace = made.hostile(regions=1200, repeats=100)
    trace.scatter(1, 2**18 - 12_000)
    membound("report", trace.save(), "--html", "out.html")
    assert 7e6 < os.path.getsize("out.html") < 10e6
