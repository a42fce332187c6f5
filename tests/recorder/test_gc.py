"""Garbage collections, as the interpreter itself counts them."""

import collections

from support.chrome_trace import assert_strictly_nested
from support.dump_file import OVERLAPPING, UNFINISHED

HELPERS = """
    import gc
    gc.disable()

    class Cycle:
        def __init__(self, at_end=None):
            self.me = self
            self.at_end = at_end

        def __del__(self):
            if self.at_end:
                self.at_end()
"""


def test_every_collection_is_recorded_on_its_thread(box):
    result = box.run("""
        import gc
        seen = []
        gc.disable()
        contprof.start()
        gc.callbacks.append(
            lambda phase, info: phase == "stop"
            and seen.append([threading.get_native_id(), info["generation"], info["collected"]])
        )

        def churn():
            kept = []
            for _ in range(8_000):
                with contprof.span("allocating", items=[1, 2]):
                    kept.append([])
                    cycle = []
                    cycle.append(cycle)

        gc.enable()
        threads = [threading.Thread(target=churn) for _ in range(2)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        gc.collect()
        gc.disable()
        contprof.dump()
        report(seen=seen)
    """)
    dump = box.read()
    events = dump.select("gc")
    assert [[e.tid, e.args["generation"], e.args["collected"]] for e in events] == (
        result.values["seen"]
    )
    assert len({e.tid for e in events}) == 3 and len(events) > 10
    assert all(e.name == f"gc generation {e.args['generation']}" and not e.flags for e in events)
    assert dump.header["sources"]["gc"] == "on"


def test_a_long_collection_is_open_in_a_dump_and_breaks_no_rule(box):
    result = box.run(
        HELPERS
        + """
    contprof.trigger_on(latency_ms=20, after_s=0)
    contprof.trigger_on(latency_ms=20, span="*", after_s=0)
    Cycle(lambda: (time.sleep(0.1), report(during=contprof.dump())))
    gc.collect()
    report(after=contprof.dump())
    contprof.stop()
    """
    )
    (during,), (after,) = (box.read(result.values[k]).select("gc") for k in ("during", "after"))
    assert (during.flags, during.tid, during.args) == (UNFINISHED, result.pid, {"generation": 2})
    assert after.flags == 0 and after.end_ns - after.start_ns >= 100e6
    assert len(box.dumps()) == 2


def test_collections_are_no_progress_to_a_stall_rule(box):
    box.run("""
        import gc
        contprof.trigger_on(stall_s=0.3)
        with contprof.span("spinning"):
            wait_for(lambda: [gc.collect() for _ in range(9)] and contprof.stats()["dumps"]["last"])
    """)
    dump = box.read()
    assert (dump.trigger["kind"], dump.trigger["subject"]["name"]) == ("stall", "spinning")
    assert len(dump.select("gc")) > 1


def test_a_finalizer_may_end_a_span_or_restart_the_recorder(box):
    result = box.run(
        HELPERS
        + """
    contprof.start()
    span = contprof.span("ended by a finalizer").__enter__()
    Cycle(lambda: span.__exit__(None, None, None))
    gc.collect()
    report(ended=contprof.dump())
    Cycle(lambda: (contprof.stop(), contprof.start()))
    gc.collect()
    gc.collect(0)
    report(restarted=contprof.dump())
    Cycle(contprof.stop)
    """
    )
    assert [e.flags for e in box.read(result.values["ended"]).select("gc")] == [OVERLAPPING]
    assert_strictly_nested(box.chrome(result.values["ended"]))
    restarted = box.read(result.values["restarted"])
    assert [(e.name, e.flags) for e in restarted.select("gc")] == [("gc generation 0", 0)]


def test_the_callback_comes_back_once_and_then_says_that_it_is_gone(box):
    result = box.run(
        HELPERS
        + """
    contprof.start()
    contprof.start(window="1m")
    report(installed=len(gc.callbacks))
    gc.callbacks.clear()
    wait_for(lambda: gc.callbacks)
    gc.collect()
    while gc.callbacks:
        gc.callbacks.pop()
        time.sleep(0.001)
    gc.collect(1)
    report(gone=contprof.stats()["sources"]["gc"])
    contprof.start()
    gc.collect(0)
    contprof.dump()
    """
    )
    assert result.values["installed"] == 1 and "gc.callbacks" in result.values["gone"]
    assert [e.args["generation"] for e in box.read().select("gc")] == [2, 0]


def test_a_collection_gives_a_forked_child_no_ring_but_is_recorded_once_it_has_one(box):
    result = box.run(
        HELPERS
        + """
    contprof.start()
    gc.collect()
    if (child := os.fork()) == 0:
        gc.collect(1)
        report(running=contprof.stats()["running"])
        contprof.mark("first")
        gc.collect(0)
        report(child=contprof.dump(), pid=os.getpid())
        os._exit(0)
    os.waitpid(child, 0)
    """
    )
    events = box.read(result.values["child"]).select("gc")
    assert not result.values["running"]
    assert [(e.args["generation"], e.tid) for e in events] == [(0, result.values["pid"])]


def test_a_flood_of_young_collections_leaves_the_overview_its_window(box):
    box.run("""
        import gc
        contprof.start(buffer="1MiB", sample_hz=0)
        contprof.mark("first")
        for _ in range(60_000):
            gc.collect(0)
        contprof.dump()
    """)
    summary = box.summary()
    assert summary["events"]["mark"] == 1 and summary["events"]["gc"] > 10_000
    assert collections.Counter(summary["lost"])["overview_overwritten"] == 0


def test_switched_off_it_leaves_the_callbacks_alone(box):
    result = box.run(
        "import gc; contprof.start(); gc.collect(); contprof.dump(); report(n=len(gc.callbacks))",
        env={"CONTPROF_GC": "off"},
    )
    dump = box.read()
    assert (result.values["n"], dump.select("gc")) == (0, [])
    assert dump.header["sources"]["gc"] == "off: gc=off"
