"""The HTML report, in Chromium."""

import re
import shutil

import numpy as np
import pytest
import synthetic_traces as made
from browser import Browser
from synthetic_traces import BASE, GIB, MIB, Trace


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("Chromium is not installed")
    started = Browser(program, tmp_path_factory.mktemp("chromium"))
    yield started
    started.close()


@pytest.fixture
def show(membound, browser):
    def open_page(trace, **options):
        membound("report", trace.save(), "--html", "out.html")
        browser.open("out.html", **options)
        return browser

    yield open_page
    assert browser.complaints() == []


def column(page, title, table="parts"):
    return page(f"""(() => {{
        const titles = [...byId("{table}").tHead.rows[0].cells].map((cell) => cell.innerText);
        const at = titles.indexOf("{title}");
        return [...byId("{table}").tBodies[0].rows].map((row) => row.cells[at].textContent);
    }})()""")


def press(page, text):
    page(f"[...document.querySelectorAll('button')].find((b) => b.innerText == '{text}').click()")


def choose(page, selector, value):
    page(f"byId('{selector}').value = '{value}'")
    page(
        f"for (const kind of ['change', 'input']) byId('{selector}').dispatchEvent(new Event(kind))"
    )


def painted(page):
    """For each lane, its height and how many of its pixels have a colour of heat."""
    return page("""Object.fromEntries(heat.shown.map((lane) => {
        const top = Math.ceil(Math.max(heat.yOf(lane, 0), 0));
        const height = Math.floor(Math.min(heat.yOf(lane, lane.extent), heat.plot.height)) - top;
        const copy = new OffscreenCanvas(heat.plot.width, height).getContext("2d");
        copy.drawImage(heat.canvas, -heat.plot.x, -top);
        const {data} = copy.getImageData(0, 0, heat.plot.width, height);
        let count = 0;
        for (let at = 0; at < data.length; at += 4) {
            const colour = data.slice(at, at + 3);
            count += Math.max(...colour) - Math.min(...colour) > 50;
        }
        return [lane.region.title, [height, count]];
    }))""")


def pixel_of(page, offset, seconds):
    """Where an offset of the first lane lies in the window."""
    return page(f"""(() => {{
        const box = heat.canvas.getBoundingClientRect();
        return [box.left + heat.xOf({seconds * 1e9}), box.top + heat.yOf(heat.lanes[0], {offset})];
    }})()""")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_small_hot_heap_and_a_vast_cold_mapping_both_show(show, scheme):
    trace = Trace()
    trace.scatter(trace.region("[heap]", MIB // 8, "heap"), 20_000)
    trace.scatter(trace.region("/cold", 20 * GIB, "file"), 30)
    trace.region("/untouched", 20 * GIB, "file")
    page = show(trace, scheme=scheme)
    lanes = painted(page)
    assert min(height for height, _ in lanes.values()) >= 40
    assert lanes["[heap]"][1] > 50_000 and lanes["/cold"][1] > 200 and lanes["/untouched"][1] == 0
    assert page("byId('resolution').textContent") == "200 ms windows"


def test_zooming_reaches_a_byte_of_20_gb(show):
    trace, offset = Trace(), 13 * GIB + 12_345
    array = trace.region("array", 20 * GIB)
    trace.scatter(array, 40)
    trace.add(array, [offset, 0, 0], [10.1, 0, 30])
    page = show(trace)
    for _ in range(8):
        x, y = pixel_of(page, offset + 0.5, 10.1)
        page.drag((x, y - 10), (x, y + 10))
    assert page("byId('resolution').textContent") == "200 ms windows, 1 B rows"
    page.mouse("Moved", *pixel_of(page, offset + 0.5, 10.1))
    assert page("byId('tip').innerText").split("\n")[1:] == [
        hex(BASE + offset),
        "10 s to 10.2 s",
        "1 ms",
    ]
    page.mouse("Moved", *pixel_of(page, offset + 1.5, 10.1))
    assert page("byId('tip').innerText").endswith("no samples")

    press(page, "Show all")
    assert page("heat.view.bottom - heat.view.top") == 1
    page.call("Input.dispatchKeyEvent", type="keyDown", key="+")
    assert page("heat.view.bottom - heat.view.top") == 0.5


def test_the_heat_of_each_thread_and_window_is_its_cost(show):
    trace = made.rich()
    page, samples = show(trace), trace.samples
    choose(page, "thread", page("report.threads.findIndex((thread) => thread.tid == 8)"))
    drawn = page("""heat.shown.flatMap((lane) => [...lane.cells]).reduce((sums, [key, cost]) =>
        (sums[key % heat.columns] += cost, sums), Array(heat.columns).fill(0))""")
    windows = ((samples["time"] - samples["time"][0]) // 200_000_000).astype(int)
    assert drawn == np.bincount(windows, samples["weight"] * (samples["thread"] == 8)).tolist()


def test_sorting_filtering_and_choosing(show):
    page = show(made.rich())
    assert column(page, "Touched by")[0] == "pull (rank.c:102)"
    press(page, "Size")
    sizes = column(page, "Size")
    assert sizes[:3] == ["20.0 GiB", "2.0 GiB", "512 MiB"]
    press(page, "Size")
    assert column(page, "Size") == sizes[::-1]
    press(page, "Idle")
    assert (column(page, "Idle")[0], column(page, "Idle")[-1]) == ("80%", "?")

    choose(page, "filter", "PULL")
    assert len(column(page, "Data")) == 2
    press(page, "Whole objects")
    assert column(page, "Size") == ["256 MiB"]
    page("byId('parts').tBodies[0].rows[0].click()")
    assert page("byId('detail-title').innerText").startswith(
        "allocation by new_scores (rank.c:58) at 0x"
    )
    assert "pull (rank.c:104)" in page("byId('detail').innerText")
    assert page("byId('detail').querySelectorAll('svg').length") == 4
    assert [title for title, (_, count) in painted(page).items() if "new_scores" in title and count]


def test_hostile_names_stay_text(show):
    page = show(made.hostile(regions=1200), width=420)
    page("byId('parts').tBodies[0].rows[0].click()")
    assert page("[window.pwned, document.images.length, document.scripts.length]") == [None, 0, 3]
    assert '<img src=x onerror="window.pwned=1">' in page("byId('detail-title').innerText")
    assert page("heat.lanes.at(-1).region.title") == "all other regions"
    assert page("document.documentElement.scrollWidth <= innerWidth")


def test_a_layout_and_an_empty_trace(show):
    page = show(made.layout())
    assert column(page, "Reads", "fields") == ["13,500", "600", "0"]
    lanes = list(painted(page).values())
    assert [count / height / page("heat.plot.width") for height, count in lanes] == pytest.approx(
        [0.5, 0.5, 0], abs=0.05
    )
    assert page.complaints() == []
    assert not re.search("NaN|undefined|null", page("document.body.innerText"))
    text = show(Trace())("document.body.innerText")
    assert "No access was recorded" in text and not re.search("NaN|undefined|null", text)


def test_the_predictions_are_drawn_to_scale(show):
    page = show(made.rich())
    assert page("byId('what-if-title').innerText").startswith("Predicted")
    predicted = page("report.what_if.predicted")
    for policy in ("planner", "counts", "first_touch", "best"):
        drawn = page(f"""[...document.querySelectorAll("g.{policy} circle")].map(
            (dot) => [dot.cx.baseVal.value, -dot.cy.baseVal.value])""")
        wanted = [[point["fast_bytes"], point[policy]] for point in predicted]
        assert np.diag(np.corrcoef(np.transpose(drawn), np.transpose(wanted)), 2) == pytest.approx(
            1
        )
    assert not re.search("NaN|undefined|null", page("byId('what-if-section').textContent"))


def test_advice_on_the_layout_is_shown_where_there_is_any(show):
    assert "records of 128 bytes" in show(made.records())('byId("layout-advice").innerText')
    assert show(made.layout())('byId("layout-advice").hidden')
