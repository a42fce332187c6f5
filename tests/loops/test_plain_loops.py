"""Slowdowns, pauses, hangs and counters in loops of the program's own. They run side by side."""

import contextlib
import json
import math
import sys
import textwrap
from pathlib import Path

import pytest
from loops.runner import triggers

from support.browser import chromium, opened
from support.perfetto_import import Perfetto
from support.sandbox import CONTPROF, Sandbox

EXAMPLE = Path(__file__).parents[2] / "examples" / "training.py"
PRELUDE = """
    def work(ms=50): time.sleep(ms / 1e3)
    def sync_metrics(ms): time.sleep(ms / 1e3)
    def steps(count, each=lambda number: None, ms=50):
        for number in range(count):
            work(ms), each(number), contprof.step()
"""
SCENES = {
    "forgotten": """
        contprof.start(window="4s", slowdown=20, sample_hz=100)  # or so short a window has too few
        steps(330, lambda number: number >= 150 and sync_metrics(30))
        contprof.dump()
    """,
    "requests": """
        contprof.trigger_on(slowdown=30)
        for number in range(340):
            tokens = 40 if number < 130 else 80
            with contprof.span("request", tokens=tokens):
                work(tokens * 0.8), number >= 240 and sync_metrics(40)
    """,
    "drift": """
        contprof.trigger_on(step_ms=150)
        steps(150, lambda number: sync_metrics(number * 0.4), ms=100)
    """,
    "asked": """
        contprof.start()
        steps(200, lambda number: number >= 100 and sync_metrics(30))
        contprof.dump()
    """,
    "routine": """
        def rebuild_index(ms): time.sleep(ms / 1e3)
        contprof.trigger_on(outliers=30, cooldown_s=0, after_s=0)
        pauses = {150: 1500, 300: 1500, 450: 1500, 600: 1700, 750: 6000}
        steps(770, lambda number: number in pauses and rebuild_index(pauses[number]), ms=10)
    """,
    "quiet": """
        def evaluate(): time.sleep(1.5)
        def each(number):
            with contprof.span("part"):
                time.sleep(0.9 if number == 25 else 0)
            time.sleep(0 if number == 25 else 0.9 * (number < 30))
            number == 29 and evaluate()
        contprof.trigger_on(auto=True, slowdown="off")
        steps(31, each, ms=0), steps(140, ms=20)
        steps(3, lambda number: number == 1 and evaluate(), ms=20)
    """,
    "epochs": """
        def upload(): time.sleep(13)
        contprof.trigger_on(auto=True)
        for epoch in range(3):
            steps(5), epoch == 1 and upload()
        time.sleep(11)
    """,
    "nan": """
        contprof.trigger_on(auto=True)
        steps(30, lambda n: contprof.counter("loss", 4.0**n if n < 20 else float("nan")), ms=20)
        contprof.counter("norm", float("inf"))
    """,
    "before": """
        import torch
        x = torch.ones(200, 200)
        contprof.start(); steps(40, lambda _: (x @ x, sync_metrics(20))); contprof.dump()
    """,
    "after": """
        import torch
        x = torch.ones(200, 200)
        contprof.start(); steps(40, lambda _: (x @ x, sync_metrics(60))); contprof.dump()
    """,
}


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        scenes = {}
        for name in [*SCENES, "example"]:
            box = stack.enter_context(Sandbox(tmp_path_factory.mktemp(name)))
            command = [CONTPROF, "run", "--auto", "--slowdown", "20", "--", sys.executable, EXAMPLE]
            if name in SCENES:
                command = [
                    sys.executable,
                    box.script(textwrap.dedent(PRELUDE) + textwrap.dedent(SCENES[name])),
                ]
            scenes[name] = box, box.launch(*command, env={"OMP_NUM_THREADS": 1})

        def result(name):
            box, process = scenes[name]
            process.wait()
            return box

        yield result


def explained(box, dump=None):
    return json.loads(box.fr_dump(dump or box.dump_dir, "--explain", "--json").stdout)


def kinds(box):
    return [trigger["kind"] for trigger in triggers(box)]


def test_a_slowdown_is_compared_with_steps_that_the_window_has_lost(ran):
    box = ran("forgotten")
    assert kinds(box) == ["slowdown", "call"]
    for dump in box.dumps():
        answer = explained(box, dump)
        assert answer["verdict"] == "slowdown", answer
        assert answer["findings"][0]["where"]["function"] == "sync_metrics"
        assert (answer["usual_ms"], answer["extra_ms"]) == pytest.approx((50, 30), rel=0.25)
    assert min(step.number for step in box.read(dump).select("step")) > 150
    since = int(answer["summary"].split("about step ")[1].split(",")[0])
    assert since == pytest.approx(150, abs=20)


def test_larger_requests_are_no_slowdown_but_slower_ones_are(ran):
    box = ran("requests")
    assert kinds(box) == ["slowdown"]
    assert box.read().select("span", "request")[-1].args == {"tokens": 80}
    assert len(box.read().select("span", "request")) > 240
    assert explained(box)["findings"][0]["where"]["function"] == "sync_metrics"


@pytest.mark.parametrize("name", ["drift", "asked"])
def test_a_change_within_a_dump_is_found_with_no_slowdown_rule(ran, name):
    answer = explained(ran(name))
    assert answer["verdict"] == "slowdown", answer
    assert ("little by little" in answer["summary"]) == (name == "drift")
    assert answer["findings"][0]["where"]["function"] == "sync_metrics"


def test_a_pause_is_routine_after_its_second_time_until_it_is_much_worse(ran):
    steps = [int(one["reason"].split()[1]) for one in triggers(ran("routine"))]
    assert [step + 1 for step in steps if (step + 1) % 150 == 0] == [150, 300, 750]


def test_auto_lets_a_first_evaluation_pass_and_a_part_of_a_step_that_is_on_time(ran):
    assert triggers(ran("quiet")) == []


def test_a_hang_between_epochs_is_a_stall_and_idling_after_the_last_is_none(ran):
    box = ran("epochs")
    assert kinds(box) == ["stall"]
    assert explained(box)["findings"][0]["where"]["function"] == "upload"


def test_the_first_counter_that_is_not_finite_triggers(ran):
    box = ran("nan")
    assert kinds(box) == ["nonfinite"]
    first = explained(box)["findings"][0]
    assert (first["cause"], first["summary"]) == (
        "nonfinite",
        'the counter "loss" became NaN in step 19',
    )
    assert "diverging" in first["advice"]
    assert math.isnan(box.read().select("counter", "loss")[20].args["value"])


@pytest.mark.parametrize("ending", ["json", "pftrace"])
def test_perfetto_takes_a_counter_that_is_not_finite(ran, ending):
    box = ran("nan")
    box.fr_dump(box.only_dump(), "-o", trace := box.folder / f"trace.{ending}")
    with Perfetto(trace) as perfetto:
        assert not perfetto.query("select name from stats where value > 0 and severity = 'error'")
        rows = perfetto.query(
            "select value from counter c join counter_track t on t.id = track_id "
            "where name like 'loss%' order by ts"
        )
    assert [row["value"] for row in rows[:20]] == [4.0**n for n in range(20)]
    assert 0 not in [row["value"] for row in rows]


def test_the_usual_step_is_divided_among_its_lines(ran):
    answer = explained(ran("after"))
    parts = {part["where"]["function"]: part["ms"] for part in answer["usual"][:2]}
    assert parts == pytest.approx({"sync_metrics": 60, "work": 50}, rel=0.25)
    assert sum(part["ms"] for part in answer["usual"]) == pytest.approx(answer["usual_ms"], rel=0.1)


def test_the_parts_of_a_diff_add_up_to_the_change_in_the_step(ran):
    box = ran("before")
    diff = json.loads(
        box.fr_dump("--diff", box.only_dump(), ran("after").only_dump(), "--json").stdout
    )
    change = diff["b"]["step_ms"] - diff["a"]["step_ms"]
    assert sum(part["change_ms"] for part in diff["parts"]) == pytest.approx(change, abs=0.01)
    assert diff["parts"][0]["where"].startswith("sync_metrics")
    assert diff["parts"][0]["change_ms"] == pytest.approx(40, rel=0.25)


def test_the_examples_report_leads_with_its_slowdown(ran):
    box = ran("example")
    (dump,) = [dump for dump in box.dumps() if "slowdown" in dump.name]
    box.fr_dump(dump, "-o", report := box.folder / "report.html")
    with chromium() as browser, opened(browser, report) as page:
        assert "slower" in page.inner_text("h1")
        assert "upload_metrics" in page.locator("ol.findings > li").first.inner_text()
