"""Lengths come from observe() where they must be exact. The statistics are tested in C++."""


def test_an_outlier_is_dumped_with_the_usual_time_and_a_lasting_change_only_once(box):
    box.run("""
        contprof.trigger_on(outliers=True, span="d*", after_s=0, cooldown_s=0)
        for _ in range(50):
            contprof.observe("decode", ms=10)
            contprof.observe("other", ms=10)
        contprof.observe("other", ms=500)
        contprof.observe("decode", ms=45)
        contprof.observe("decode", ms=10)
        contprof.observe("decode", ms=200)
        wait_for_dumps(1)
        for _ in range(3):
            time.sleep(0.25)
            contprof.observe("decode", ms=210)
    """)
    trigger = box.read().trigger
    assert trigger["kind"] == "latency"
    assert trigger["reason"] == 'observation "decode" took 200 ms, but usually takes 10 ms'


def test_an_outlier_fires_while_open_after_a_flood_of_names(box):
    box.run("""
        contprof.trigger_on(outliers=3, span="request", after_s=0)
        for _ in range(30):
            with contprof.span("request"):
                pass
        for number in range(100_000):
            contprof.observe(str(number), ms=1)
        with contprof.span("request", id="slow"):
            time.sleep(1)
    """)
    trigger = box.read().trigger
    assert trigger["subject"]["args"] == "id=slow"
    assert trigger["time_ns"] < trigger["subject"]["end_ns"]


def test_a_shorthand_rule_is_described_as_it_was_written(box):
    result = box.run("""
        contprof.trigger_on(ttft_ms=20, after_s=0.2)
        for _ in range(30):
            contprof.observe("ttft", ms=50)
        wait_for_dumps(1)
    """)
    (warning,) = result.warnings
    assert "the rule ttft_ms=20 (" in warning
