"""The HTML report, as Chromium shows it."""

import pytest

from support.browser import chromium, figures, opened, report_data, table
from support.dump_file import HOLDS_GIL, ON_CPU
from support.made_up_report import PID, dump_of, event, report_of, training

RUNNING = HOLDS_GIL | ON_CPU
NASTY = '</script><script>alert(1)</script><!-- <img src="x"> `\'" & {{data}} \u2028 🙂'


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def serving(name="request", guilty="check_filter"):
    """Requests of 20 ms, 30 ms apart, and then one that spends 400 ms more in one function."""
    events = []
    for number in range(21):
        at, extra = 30 * number, 400 * (number == 20)
        end = at + extra + 20
        events += [
            event("sample", "", at, at + extra + 4, PID, RUNNING, 1, ("main", guilty)),
            event("sample", "", at + extra + 4, end, PID, ON_CPU, 1, ("main", "generate")),
            event("op", "aten::mm", at + extra + 4, end),
            event("span", name, at, end, id=f"r{number}"),
        ]
    return events, events[-1]


@pytest.fixture(scope="module")
def incident(module_box):
    coverage = {"lost": {"sample_late": 3}}
    return report_of(module_box, dump_of(module_box.dump_dir, *serving(), coverage=coverage))


def in_view(page) -> tuple[float, float]:
    timeline = page.locator(".timeline")
    return tuple(float(timeline.get_attribute(f"data-{edge}-ms")) for edge in ("begin", "end"))


def test_the_incident_is_explained_and_compared(browser, incident):
    with opened(browser, incident) as page:
        assert "420 ms" in page.inner_text("h1") and "420 ms" in page.title()
        assert "check_filter" in page.locator(".findings > li").first.inner_text()
        assert figures(page, "latency") == {
            "Count": "21",
            "Median": "20 ms",
            "99th percentile": "340 ms",
            "Longest": "420 ms",
        }
        points = page.evaluate("Chart.getChart(document.querySelector('#latency canvas')).data")
        assert points["datasets"][0]["data"][-1] == {"x": 0, "y": 420, "args": "id=r20"}

        page.locator(".frame", has_text="check_filter").hover()
        assert "slow 404 ms · healthy 4 ms · +400 ms" in page.inner_text(".tip")
        page.get_by_role("button", name="Healthy").click()
        guilty, whole = (page.locator(".frame", has_text=text) for text in ("check_filter", "all:"))
        share = guilty.bounding_box()["width"] / whole.bounding_box()["width"]
        assert share == pytest.approx(4 / 20, abs=0.01)
        guilty.click()
        assert guilty.bounding_box()["width"] == whole.bounding_box()["width"]

        assert "3 lost events" in page.inner_text("#explanation")
        (loss,) = table(page, "recording")
        assert (loss["Loss"], loss["Count"]) == ("sample_late", "3")
        assert "busy machine" in loss["Meaning"]


def test_the_timeline_zooms_and_pans(browser, incident):
    with opened(browser, incident) as page:
        begin, end = in_view(page)
        assert -500 < begin < -420 and 0 < end < 80
        canvas = page.locator(".timeline canvas")
        width = canvas.bounding_box()["width"]
        canvas.hover(position={"x": width / 2, "y": 50})
        assert page.inner_text(".tip").split("\n")[::2] == ["request", "id=r20"]

        before = canvas.evaluate("canvas => canvas.toDataURL()")
        page.keyboard.down("Control")
        page.mouse.wheel(0, -100)
        page.keyboard.up("Control")
        page.wait_for_selector(f'.timeline:not([data-begin-ms="{begin}"])')
        closer = in_view(page)
        assert begin < closer[0] < closer[1] < end
        assert canvas.evaluate("canvas => canvas.toDataURL()") != before

        box = canvas.bounding_box()
        page.mouse.down()
        page.mouse.move(box["x"] + width * 0.75, box["y"] + 50)
        page.mouse.up()
        shift = (closer[1] - closer[0]) / 4
        assert in_view(page) == pytest.approx((closer[0] - shift, closer[1] - shift), abs=1)

        page.get_by_role("button", name="Incident").click()
        assert in_view(page) == (begin, end)
        canvas.dblclick(position={"x": width * (-8 - begin) / (end - begin), "y": 67})
        assert in_view(page) == pytest.approx((-18, 2))  # the op inside it
        page.get_by_role("button", name="All", exact=True).click()
        assert in_view(page)[0] <= -1020


def test_frames_with_equal_times_keep_their_order(box):
    stack = [f"f{depth}" for depth in range(40)]
    events = [event("sample", "", 0, 50, PID, RUNNING, 5, stack)]
    events += [event("op", "op", n / 2000, (n + 1) / 2000) for n in range(90_000)]
    timeline = report_data(report_of(box, dump_of(box.dump_dir, events)))["timeline"]
    (track,) = (track for track in timeline["tracks"]["rows"] if track["role"] == "stack")
    names = [timeline["kinds"][kind][1] for kind in track["slices"][2::4]]
    assert names == [f"{function} (app.py:7)" for function in stack]
    assert timeline["count"] < timeline["of"]


def test_without_samples_the_flame_graph_is_of_ranges(box, browser):
    events, slow = serving()
    events = [one for one in events if one.category != "sample"]
    with opened(browser, report_of(box, dump_of(box.dump_dir, events, slow))) as page:
        assert "sample_hz" in page.inner_text("#flame")
        page.locator(".frame", has_text="aten::mm").hover()
        assert "slow 16 ms · healthy 16 ms" in page.inner_text(".tip")
        page.locator(".frame", has_text="request").hover()
        assert "slow 420 ms · healthy 20 ms" in page.inner_text(".tip")


def test_views_without_data_say_how_to_get_it(browser, incident):
    with opened(browser, incident, width=380, color_scheme="dark") as page:
        page.get_by_role("button", name="By input shape").click()
        for section, mend in [
            ("operators", "shapes=True"),
            ("kernels", "CUDA"),
            ("memory", "memory_by_op=True"),
            ("input", "DataLoader"),
            ("ranks", "folder"),
        ]:
            assert mend in page.text_content(f"#{section}")
        assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_without_scripts_it_still_explains(browser, incident):
    with opened(browser, incident, java_script_enabled=False) as page:
        assert "check_filter" in page.inner_text("main")


def test_another_request_can_be_chosen(box):
    dump = dump_of(box.dump_dir, *serving())
    assert report_data(report_of(box, dump, "--request", "r3"))["subject"]["args"] == "id=r3"
    assert "r99" in box.fr_dump(dump, "--to", "html", "--request", "r99", status=1).stderr


def ranks_of(box, count: int, steps: int):
    for rank in range(count):
        place = {"rank": rank, "world_size": count, "clock_error_ns": -1}
        events = training(steps, communication_ms=1 if rank == 1 else 4)
        dump_of(box.dump_dir, events, rank=place, host=f"node{rank}")
    return report_of(box, box.dump_dir)


def test_training_on_two_ranks(box, browser):
    with opened(browser, ranks_of(box, 2, 10)) as page:
        page.select_option("nav select", "rank 0")
        assert figures(page, "overview") == {
            "Mean step": "20 ms",
            "Compute": "8 ms",
            "Communication": "4 ms",
            "Data": "6 ms",
            "Idle or Python": "2 ms",
        }
        assert "num_workers" in page.inner_text("#recommendations")
        assert figures(page, "input")["Share of a usual step"] == "30%"
        assert figures(page, "memory") == {"Resident (RSS), peak": "109 MiB"}
        assert table(page, "memory")[0]["Allocated"] == "20 KiB"
        first = table(page, "operators")[0]
        assert (first["Op"], first["Self"], first["Total"]) == ("aten::addmm", "55 ms", "60 ms")
        page.locator("#operators").get_by_role("button", name="Total").click()
        assert table(page, "operators")[0]["Op"] == "aten::linear"
        page.get_by_role("button", name="By input shape").click()
        assert [row["Calls"] for row in table(page, "operators")] == ["5", "5"]

        ranks = [(row["Process"], row["Communication"]) for row in table(page, "ranks")]
        assert ranks == [("rank 0", "4 ms"), ("rank 1", "1 ms")]
        page.select_option("nav select", "rank 1")
        assert figures(page, "overview")["Communication"] == "1 ms"


def test_hundreds_of_ranks(box, browser):
    with opened(browser, ranks_of(box, 300, 1)) as page:
        page.get_by_role("button", name="Show all 300").click()
        assert [row["Process"] for row in table(page, "ranks")] == [f"rank {n}" for n in range(300)]
        assert "Of 300 processes, this page has the views of 8" in page.inner_text("#recording")


def test_text_stays_text(box, browser):
    events, slow = serving(NASTY, NASTY)
    events += [
        event(category, NASTY, 1, 3, value=1, device=0, reason=NASTY)
        for category in ("op", "kernel", "memcpy", "collective", "counter", "gap")
    ]
    events += [event("op", name, 5, 7) for name in ("__proto__", "constructor")]
    fields = {
        "host": "<i>&",
        "program": NASTY,
        "threads": [[PID, NASTY]],
        "sources": {NASTY: NASTY},
    }
    dump = dump_of(box.folder / "in", events, slow, **fields)
    named = dump.rename(dump.with_name("a\udcff<b>.frd"))
    with opened(browser, report_of(box, named)) as page:
        assert page.locator("script").count() == 3 and page.locator("img").count() == 0
        for section in ("explanation", "flame", "operators", "kernels", "ranks", "recording"):
            assert NASTY in page.text_content(f"#{section}")
        assert "a\ufffd<b>.frd" in page.inner_text("#recording")


def test_any_flood_fits_and_is_owned_up_to(box, browser):
    """Each "<" takes six bytes of the page."""
    events, slow = serving()
    for number in range(3000):
        name, at, tid = f"{number}{'<' * 700}", 600 + number / 20, 1000 + number
        shapes = {"Input Dims": name, "Input type": name}
        events += [
            event("op", name, at, at + 2, tid, **shapes),
            event("sample", "", at, at + 2, tid, ON_CPU, 1, (name, name)),
            event(("kernel", "span", "counter")[number % 3], name, at, at + 2, tid, value=number),
        ]
    with opened(browser, report_of(box, dump_of(box.dump_dir, events, slow))) as page:
        assert "rows are left out" in page.inner_text("#operators")
        assert "did not fit" in page.inner_text("#timeline")
        assert "To stay under 5 MB" in page.inner_text("#recording")
        page.locator(".timeline canvas").hover(position={"x": 600, "y": 50})
        assert "id=r20" in page.inner_text(".tip")


REAL_TRAINING = """
    import torch

    class Samples(torch.utils.data.Dataset):
        def __len__(self):
            return 24

        def __getitem__(self, index):
            time.sleep(1.5 if index == 20 else 0.01)
            return torch.ones(8)

    weights = torch.ones(8, 8)
    contprof.trigger_on(latency_ms=1400, span="step", after_s=0)
    contprof.step()
    for batch in torch.utils.data.DataLoader(Samples(), batch_size=2):
        torch.mm(batch, weights)
        contprof.step()
    wait_for_dumps(1)
"""


def test_a_real_loop(box, browser):
    box.run(REAL_TRAINING)
    dump = box.read()
    with opened(browser, report_of(box, box.only_dump())) as page:
        assert "__getitem__" in page.inner_text("#explanation")
        assert page.locator(".frame", has_text="__getitem__").count() >= 1
        assert "num_workers" in page.inner_text("#recommendations")
        waits = [one for one in dump.select("annotation") if "DataLoader" in one.name]
        assert figures(page, "input")["Batches"] == str(len(waits))
        page.locator("#operators").evaluate("one => one.querySelector('.note button')?.click()")
        calls = {row["Op"]: row["Calls"] for row in table(page, "operators")}
        assert calls["aten::mm"] == str(len(dump.select("op", "aten::mm")))
