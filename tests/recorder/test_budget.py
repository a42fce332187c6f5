"""max_overhead, in real processes. Whether a budget holds is for tests/bench/budget.py."""

import bisect

import pytest

GAP = "ops not recorded"
BUSY = """
    import torch
    a = torch.zeros(1)

    def ops(count=300):
        for _ in range(count):
            a.add_(a)

    def overhead():
        return contprof.stats()["overhead"]

    def work_until(condition, work=ops):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, overhead()
            for _ in range(10):
                work()

    def enter_long_gap():
        # Many times what this budget allows, so the gap lasts for seconds.
        contprof.start(max_overhead=0.1, buffer="1MiB", window="1h")
        work_until(lambda: overhead()["in_gap"])

"""


def starts_within(events, period):
    starts = sorted(event.start_ns for event in events)
    return bisect.bisect(starts, period.end_ns) - bisect.bisect(starts, period.start_ns)


@pytest.mark.parametrize("value", ["0", "-1", "101", "nan", "much", True])
def test_a_wrong_budget_is_refused(value):
    import contprof

    with pytest.raises(ValueError, match=r"max_overhead.*percentage"):
        contprof.start(max_overhead=value)


def test_whole_steps_are_left_out_and_all_else_stays(box):
    result = box.run(
        BUSY
        + """
    contprof.start(max_overhead=2)
    for _ in range(20):
        ops(5)
        time.sleep(0.01)
    report(light=overhead())

    def step():
        contprof.step()
        with contprof.span("work"), torch.profiler.record_function("scope"):
            ops()

    work_until(lambda: overhead()["gaps"] >= 5, step)
    report(heavy=overhead(), sources=contprof.stats()["sources"])
    contprof.dump()
    contprof.start(max_overhead=None)
    report(without=overhead())
    """
    )
    told = result.values
    assert told["light"]["gaps"] == 0
    assert told["light"]["recorded_share"] == 1 and told["without"] is None
    assert told["sources"]["budget"] == "on, at 2%"

    dump = box.read()
    gaps, ops = dump.select("gap", GAP), dump.select("op", "aten::add_")
    assert len(gaps) >= 5 and all(gap.args == {"reason": "max_overhead"} for gap in gaps)
    spans = dump.select("span", "work")
    assert len(spans) == len(dump.select("annotation", "scope")) == len(dump.select("step"))
    samples = dump.select("sample")
    assert all(starts_within(samples, gap) for gap in gaps[:-1])
    # However few the looks, their count stays a measure of time.
    sampled_ms = sum(sample.end_ns - sample.start_ns for sample in samples) / 1e6
    assert 10 * sum(sample.number for sample in samples) == pytest.approx(sampled_ms, rel=0.3)

    starts = sorted(op.start_ns for op in ops)
    counts = [bisect.bisect(starts, s.end_ns) - bisect.bisect(starts, s.start_ns) for s in spans]
    for span, count in zip(spans, counts, strict=True):
        meets_gap = any(g.start_ns < span.end_ns and span.start_ns < g.end_ns for g in gaps)
        assert meets_gap or count == 300
    # A step that a loaded machine holds up is cut by the clock.
    assert sum(0 < count < 300 for count in counts) <= 2 < counts.count(0)
    missing = 300 * len(spans) - sum(counts)
    assert told["heavy"]["ops_left_out"] == pytest.approx(missing, rel=0.35)

    share = box.summary()["ops_recorded_share"]
    assert share == pytest.approx(told["heavy"]["recorded_share"], abs=0.1) and share < 0.9
    assert "to stay within max_overhead, ops were recorded for" in box.fr_dump("--full").stdout
    shown = [event for event in box.chrome()["traceEvents"] if event["name"] == GAP]
    assert len(shown) == len(gaps) and shown[0]["args"]["reason"] == "max_overhead"


def test_a_gap_is_no_stall_and_hides_none(box):
    result = box.run(
        BUSY
        + """
    enter_long_gap()
    contprof.trigger_on(stall_s=0.8, span="job")
    with contprof.span("job"):
        # Its only progress is ops: first many, then too few to be counted in a gap.
        end = time.monotonic() + 1
        work_until(lambda: time.monotonic() > end)
        report(dense=overhead()["in_gap"])
        for _ in range(30):
            ops(1)
            time.sleep(0.05)
    report(dumps=contprof.stats()["dumps"]["written"])

    def hang():
        with contprof.span("job"):
            done.wait()

    done = threading.Event()
    threading.Thread(target=hang).start()
    work_until(lambda: contprof.stats()["dumps"]["written"])
    # The budget is back while the hang lasts, which stays one hang.
    work_until(lambda: overhead()["in_gap"])
    end = time.monotonic() + 1.4
    work_until(lambda: time.monotonic() > end)
    done.set()
    """
    )
    assert result.values == {"dense": True, "dumps": 0}
    assert box.read().trigger["kind"] == "stall"


def test_a_late_span_or_step_brings_detail_back_until_its_dump(box):
    box.run(
        BUSY
        + """
    for number, kind in enumerate(("span", "step")):
        contprof.stop()
        contprof.start(max_overhead=0.1 + number / 100, buffer="32MiB")
        work_until(lambda: overhead()["in_gap"])
        contprof.trigger_on(latency_ms=100, span=kind, after_s=0.3)
        contprof.step()
        with contprof.span("span"):
            end = time.monotonic() + 0.15
            work_until(lambda: time.monotonic() > end and not overhead()["in_gap"])
            contprof.mark("back")
            end = time.monotonic() + 0.3
            work_until(lambda: time.monotonic() > end)
        contprof.step()
        work_until(lambda: contprof.stats()["dumps"]["written"], lambda: (ops(), contprof.step()))
        work_until(lambda: overhead()["in_gap"], lambda: (ops(), contprof.step()))
    """
    )
    for kind, path in zip(("span", "step"), box.dumps(), strict=True):
        dump = box.read(path)
        assert dump.trigger["subject"]["name"] == kind
        (back,) = dump.select("mark", "back")
        assert 0 < max(gap.end_ns for gap in dump.select("gap", GAP)) <= back.start_ns
        assert back.start_ns - dump.trigger["subject"]["start_ns"] < 2e9
        assert dump.select("op")[-1].end_ns > dump.trigger["subject"]["end_ns"]


def test_a_gap_ends_with_the_budget_and_does_not_pass_to_a_fork(box):
    process = box.spawn(
        BUSY
        + """
    def records_ops():
        before = contprof.stats().get("lanes", {}).get("detail", {}).get("written", 0)
        ops(100)
        return contprof.stats()["lanes"]["detail"]["written"] - before >= 100

    enter_long_gap()
    report(in_gap=records_ops())
    if (child := os.fork()) == 0:
        report(in_child=records_ops())
        os._exit(0)
    os.waitpid(child, 0)
    report(ready=True)
    wait_for(lambda: overhead() is None)
    report(after=records_ops())
    wait_for(overhead)
    work_until(lambda: overhead()["in_gap"])
    report(again=overhead()["budget_percent"])
    """
    )
    process.value("ready")
    box.contprof("ctl", "--pid", str(process.pid), "set", "max_overhead=off")
    process.value("after")
    answer = box.contprof("ctl", "--pid", str(process.pid), "set", "max_overhead=0.5")
    assert "budget is on, at 0.5%" in answer.stdout
    expected = {"in_gap": False, "in_child": True, "ready": True, "after": True, "again": 0.5}
    assert process.wait().values == expected


def test_a_flood_of_spans_leaves_ops_their_share(box):
    result = box.run(
        """
    contprof.start(max_overhead=5, buffer="16MiB", window="5s")
    deadline = time.monotonic() + 30
    while (told := contprof.stats()["overhead"])["gaps"] < 2 and time.monotonic() < deadline:
        for _ in range(20_000):
            with contprof.span("busy"):
                pass
    report(gaps=told["gaps"])
    """
    )
    assert result.values["gaps"] >= 2
