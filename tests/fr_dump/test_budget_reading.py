"""What fr-dump makes of the gaps that max_overhead leaves, in recordings with known times."""

import json
import random

import pytest

from support import made_up_report
from support.browser import report_data
from support.dump_file import ON_CPU, OVERLAPPING, Event
from support.made_up_recording import MS, US, event, save
from support.made_up_service import MAIN, RUNS, STREAM, Service, frames, serve

GAP = "ops not recorded"


def leave_out(events, gaps):
    """As the recorder would: an op that begins in a gap is missing, however long it is."""
    kept = [
        e for e in events if e.category != "op" or not any(a <= e.start_ns < b for a, b in gaps)
    ]
    reason = {"reason": "max_overhead"}
    return kept + [
        Event("overview", "gap", GAP, MAIN, OVERLAPPING, *g, 0, reason, ()) for g in gaps
    ]


def training(folder, gaps_ms=(), with_steps=True):
    events = []
    for number in range(40):
        at = number * 10 * MS
        if with_steps:
            events.append(event("step", "step", at, at + 10 * MS, number=number, flags=OVERLAPPING))
        events.append(event("span", "forward", at, at + 10 * MS))
        events += [event("op", "mm", t, t + 400 * US) for t in range(at, at + 10 * MS, 500 * US)]
    origin = events[0].start_ns
    gaps = [(origin + a * MS, origin + b * MS) for a, b in gaps_ms]
    return save(folder, leave_out(events, gaps))


WHOLE_STEPS = [(at + 20, at + 100) for at in range(0, 400, 100)]
SLICES = [(at + 3, at + 19) for at in range(0, 400, 20)]


@pytest.mark.parametrize("with_steps", [True, False])
@pytest.mark.parametrize("gaps", [WHOLE_STEPS, SLICES], ids=["whole steps", "slices"])
def test_the_same_work_under_a_budget_is_no_change(box, gaps, with_steps):
    pair = training(box.folder / "a", (), with_steps), training(box.folder / "b", gaps, with_steps)
    result = json.loads(box.fr_dump("--diff", *pair, "--json").stdout)
    assert result["per_step"] == with_steps
    assert [result[side]["ops_recorded_share"] for side in "ab"] == [1, pytest.approx(0.2)]
    for (row,) in (result["ops"], result["spans"]):
        assert row["change_ms"] == pytest.approx(0, abs=1e-6)
        assert row["a"] == pytest.approx(row["b"])
    assert "ops were recorded for 20% of the time" in box.fr_dump("--diff", *pair).stdout


def test_idle_time_that_was_all_recorded_does_not_shrink_the_ops(box):
    def served(folder, gaps):
        events = [event("mark", "started", 0, 0)]
        for at in range(2000 * MS, 2400 * MS, 10 * MS):
            events.append(event("span", "request", at, at + 10 * MS))
            events += [event("op", "mm", t, t + 400 * US) for t in range(at, at + 10 * MS, MS)]
        origin = events[1].start_ns
        gaps = [(origin + a * MS, origin + b * MS) for a, b in gaps]
        return save(box.folder / folder, leave_out(events, gaps))

    result = box.fr_dump("--diff", served("a", []), served("b", WHOLE_STEPS), "--json")
    (row,) = json.loads(result.stdout)["ops"]
    assert row["a"]["count"] == row["b"]["count"] == 400


def test_ops_that_were_never_recorded_have_not_gone(box):
    pair = training(box.folder / "a"), training(box.folder / "b", [(0, 400)])
    result = json.loads(box.fr_dump("--diff", *pair, "--json").stdout)
    assert result["ops"] == [] and len(result["spans"]) == 1
    assert "cannot be compared" in result["b"]["notes"][0]


def test_the_usual_step_is_known_though_none_was_recorded_whole(box):
    """All of the communication is behind compute, which a gap does not show."""
    make, events = made_up_report.event, []
    for step in range(20):
        at = 20 * step
        events += [
            make("step", "step", at, at + 20, number=step),
            make("annotation", made_up_report.LOADER, at, at + 4),
            make("collective", "all_reduce", at + 10, at + 16, number=step + 1, group="0"),
            *(make("op", "mm", t, t + 1) for t in range(at + 4, at + 16)),
        ]
    origin = made_up_report.ORIGIN_NS
    gaps = [(origin + (at + 4) * 10**6, origin + (at + 16) * 10**6) for at in range(0, 400, 16)]
    dump = made_up_report.dump_of(box.dump_dir, leave_out(events, gaps))
    (views,) = report_data(made_up_report.report_of(box, dump))["processes"]["rows"]
    usual = views["steps"]["usual"]
    parts = [usual[f"{part}_ms"] / usual["count"] for part in ("compute", "data", "idle")]
    assert parts == pytest.approx([12, 4, 4]) and views["steps"]["is_usual_scaled"]
    assert [row["topic"] for row in views["recommendations"]["rows"]] == ["data_loader"]


def test_tables_say_what_they_cover(box):
    path = training(box.folder, WHOLE_STEPS)
    summary = box.summary(path)
    operators = summary["operators"]
    assert [summary["ops_recorded_share"], operators["recorded_share"]] == pytest.approx([0.2, 0.2])
    assert operators["covered_ms"] == pytest.approx(operators["window_ms"] / 5)
    assert operators["count"] == 8 * 20
    assert summary["gaps"] == summary["gpu"]["gaps"]["rows"] == []
    assert "of the 20% that was recorded" in box.fr_dump(path, "--full").stdout


def many_ops(s):
    s.ops(600, 0.5, "handle", "rerank")


def one_long_op(s):
    s.ops(1, 300, "handle", "rerank")


def python_loop(s):
    s.spend(300, "handle", "rerank")


def explain_with_gaps(box, fault, detail_from_ms, whole_peers):
    """Detail comes back that long into the slow request. Some early ones may be recorded."""
    service = serve(fault, limit_ms=50, count=21)
    first = min(e.start_ns for e in service.events)
    slow = max(e.start_ns for e in service.events if e.category == "span")
    gap = first + whole_peers * 21_000_000, slow + detail_from_ms * 1_000_000
    service.events = leave_out(service.events, [gap])
    service.dump(box.dump_dir)
    return json.loads(box.fr_dump(box.dump_dir, "--explain", "--json").stdout)["findings"]


@pytest.mark.parametrize("whole_peers", [0, 8])
@pytest.mark.parametrize("detail_from_ms", [0, 50, 320])
@pytest.mark.parametrize(
    ("fault", "cause"), [(many_ops, "op"), (one_long_op, "op"), (python_loop, "python")]
)
def test_a_gap_changes_no_verdict(box, fault, cause, detail_from_ms, whole_peers):
    (found,) = explain_with_gaps(box, fault, detail_from_ms, whole_peers)
    assert (found["cause"], found["where"]["function"]) == (cause, "rerank")
    assert found["ms"] == pytest.approx(300, rel=0.06)
    evidence = found["evidence"]
    assert "peers have none" not in evidence and "larger buffer" not in evidence
    if detail_from_ms:
        assert "max_overhead" in evidence
    if fault is many_ops and whole_peers and detail_from_ms < 320:
        assert "more ops" in found["summary"] and "its peers average 20," in evidence


def look(service, *names, flags=RUNS):
    """One look at 20 Hz."""
    service.add("sample", 50, flags=flags, number=5, stack=frames("main", *names), stride=5)
    service.wait(50)


def explain_in_gap(box, service, but=lambda span: False):
    """The requests are in gaps, but for those chosen."""
    spans = [e for e in service.events if e.category == "span"]
    gaps = [(e.start_ns, e.end_ns) for e in spans if not but(e)]
    service.events = leave_out(service.events, gaps)
    service.dump(box.dump_dir)
    return json.loads(box.fr_dump(box.dump_dir, "--explain", "--json").stdout)["findings"]


def blamed(findings):
    return [(f["cause"], round(f["ms"]), f["where"].get("function")) for f in findings]


@pytest.mark.parametrize("inside", ["site-packages/torch/nn/modules/module.py:_call", None])
@pytest.mark.parametrize("fault", ["op", "blocked", "python"])
def test_small_ops_in_a_library_are_not_taken_for_python(box, fault, inside):
    """Two samples of them are seldom alike, and most find the GIL held."""
    chance = random.Random(1)

    def generate(service, looks=3):
        for _ in range(looks):
            library = [inside, f"site-packages/model.py:f{chance.randrange(99)}"]
            flags = chance.choice([RUNS, RUNS, ON_CPU])
            look(service, "generate", *filter(None, library), flags=flags)

    faults = {
        "op": lambda s: generate(s, 6),
        "blocked": lambda s: s.spend(300, "generate", flags=0),
        "python": lambda s: [look(s, "generate", "site-packages/bpe.py:merge") for _ in range(6)],
    }
    findings = explain_in_gap(box, serve(faults[fault], usual=generate))
    assert blamed(findings) == [(fault, 300, "generate")]
    assert "for none of it" in findings[0]["evidence"]
    assert "samples are up to 50 ms apart" in findings[0]["evidence"]


@pytest.mark.parametrize("slow_is_recorded", [True, False])
def test_native_code_that_a_gap_makes_look_like_ops_is_no_finding(box, slow_is_recorded):
    service = serve(
        lambda s: s.spend(100, "retry", flags=0),
        usual=lambda s: s.spend(100, "numpy_work", flags=ON_CPU),
    )
    findings = explain_in_gap(box, service, lambda e: (e.args["id"] == "r20") == slow_is_recorded)
    assert blamed(findings) == [("blocked", 100, "retry")]


def test_the_op_is_named_though_no_peer_was_recorded(box):
    service = serve(lambda s: s.ops(600, 0.5, "handle", "rerank", op="aten::bmm"))
    (found,) = explain_in_gap(box, service, lambda e: e.args["id"] == "r20")
    assert (found["where"]["function"], found["where"]["op"]) == ("rerank", "aten::bmm")


def test_slower_ops_are_not_more_ops_because_a_gap_fell_beside_them(box):
    service = Service()
    for n in range(21):
        with service.span(id=n):
            service.spend(100, "fetch", flags=0)
            service.ops(200, 1.2 if n == 20 else 0.5, "forward")
    slow_ns = service.events[-1].start_ns
    service.events = leave_out(service.events, [(slow_ns, slow_ns + 99 * 10**6)])
    path = service.dump(box.dump_dir)
    text = box.fr_dump(path, "--explain", "--request", "20").stdout
    assert "slower aten::mm in forward" in text


def test_a_stray_look_is_no_finding(box):
    def fault(service):
        look(service, "log")
        service.spend(300, "retry", flags=0)

    findings = explain_in_gap(box, serve(fault, usual=lambda s: look(s, "handle")))
    assert blamed(findings) == [("blocked", 300, "retry")]


def test_single_looks_at_a_busy_event_loop_are_no_long_turns(box):
    service = Service()
    for n in range(1, 20):
        looks = 7 if n == 15 else 1
        with service.span(id=n, task=n):
            awaited = frames("handle", "fetch", "asyncio/streams.py:read")
            service.add("task", 50 * looks, number=n, stack=awaited)
            for callback in range(looks):
                look(service, f"callback{callback}")
    assert blamed(explain_in_gap(box, service)) == [("blocked", 300, "fetch")]


def test_the_usual_kernels_are_not_blamed_because_the_peers_lack_them(box):
    def wait(service, busy_ms, ms):
        service.add("kernel", busy_ms, "gemm", tid=STREAM, device=0)
        service.add("cuda_call", ms, "cudaStreamSynchronize")
        service.spend(ms, "forward", flags=ON_CPU)

    service = serve(lambda s: wait(s, 0.01, 100), usual=lambda s: wait(s, 100, 100))
    spans = [e for e in service.events if e.category == "span"]
    unseen = [e for e in spans if e.args["id"] not in ("r0", "r1", "r20")]
    service.events = [
        e
        for e in service.events
        if e.category not in ("kernel", "cuda_call")
        or not any(span.start_ns <= e.start_ns < span.end_ns for span in unseen)
    ]
    reason = {"reason": "max_overhead"}
    service.events += [
        Event("overview", "gap", "GPU", MAIN, OVERLAPPING, e.start_ns, e.end_ns, 0, reason, ())
        for e in unseen
    ]
    findings = explain_in_gap(box, service, lambda e: e not in unseen)
    assert blamed(findings) == [("gpu_sync", 100, "forward")]
