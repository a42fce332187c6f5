"""Where a length must be exact, these use observe(): a sleep can overrun by any amount."""

import os
import re
import signal
import stat

import pytest

from support.child import wait_for
from support.dump_file import HOLDS_GIL, UNFINISHED

SECOND = 10**9


def subjects(box):
    return [box.read(path).trigger["subject"]["name"] for path in box.dumps()]


def test_a_call_returns_a_complete_private_file(box):
    result = box.run("""
        import pathlib
        from support.dump_file import read_dump

        os.umask(0)
        contprof.start()
        path = contprof.dump(reason="why")
        report(is_path=isinstance(path, pathlib.Path), path=path, trigger=read_dump(path).trigger)
    """)
    (path,) = box.dump_dir.iterdir()
    values = result.values
    assert (values["is_path"], values["path"]) == (True, str(path))
    assert (values["trigger"]["kind"], values["trigger"]["reason"]) == ("call", "why")
    assert re.fullmatch(rf"contprof-.+-{result.pid}-\d{{8}}T[\d.]+Z-call\.frd", path.name)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_calls_from_many_threads_each_get_a_file(box):
    result = box.run("""
        from concurrent.futures import ThreadPoolExecutor

        contprof.start()
        report(paths=list(ThreadPoolExecutor(8).map(contprof.dump, map(str, range(16)))))
    """)
    reasons = [box.read(path).trigger["reason"] for path in result.values["paths"]]
    assert reasons == [str(number) for number in range(16)]


def test_a_call_before_start_says_why_there_is_no_dump(box):
    result = box.run("report(path=contprof.dump())")
    (line,) = result.said
    assert result.values["path"] is None and "start()" in line


def test_the_signal_works_while_native_code_holds_the_gil(box):
    os.mkfifo(box.folder / "gate")
    process = box.spawn("""
        import ctypes

        def stuck():
            gate = os.open("gate", os.O_RDWR)
            report(ready=True)
            report(read=ctypes.PyDLL(None).read(gate, ctypes.create_string_buffer(1), 1))

        contprof.start()
        with contprof.span("request"):
            stuck()
    """)
    process.value("ready")

    def signal_shows_it_stuck():
        count = len(box.dumps())
        os.kill(process.pid, signal.SIGUSR2)
        wait_for(lambda: len(box.dumps()) > count)
        return any(s.flags == HOLDS_GIL for s in box.read(box.dumps()[-1]).samples_in("stuck"))

    wait_for(signal_shows_it_stuck)
    (box.folder / "gate").write_text("x")
    assert process.wait().values["read"] == 1  # the call was not interrupted
    summary = box.summary(box.dumps()[-1])
    assert (summary["trigger"]["kind"], summary["trigger"]["reason"]) == ("signal", "SIGUSR2")
    assert [work["name"] for work in summary["open"]] == ["request"]


def test_an_existing_handler_still_runs_and_is_put_back(box):
    result = box.run("""
        import signal

        calls = []
        signal.signal(signal.SIGUSR2, lambda *_: calls.append(1))
        contprof.start()
        signal.raise_signal(signal.SIGUSR2)
        wait_for_dumps(1)
        contprof.stop()
        signal.raise_signal(signal.SIGUSR2)
        report(calls=len(calls))
    """)
    (line,) = result.warnings
    assert "SIGUSR2 has a handler already" in line
    assert (result.values["calls"], len(box.dumps())) == (2, 1)


def test_a_restart_under_a_handler_that_calls_ours_makes_no_loop(box):
    result = box.run("""
        import faulthandler, signal

        contprof.start()
        faulthandler.register(signal.SIGUSR2, all_threads=False, chain=True)
        contprof.start(window="1m")
        signal.raise_signal(signal.SIGUSR2)
        wait_for_dumps(1)
    """)
    assert result.stderr.count("most recent call first") == 1
    assert box.read().trigger["merged"] == 0


def test_the_watcher_wakes_about_once_for_each_limit(box):
    result = box.run("""
        import contextlib, glob, re

        def sleeps():
            for path in glob.glob("/proc/self/task/*/status"):
                with contextlib.suppress(OSError):
                    if "contprof-watch" in (status := open(path).read()):
                        return int(re.search(r"\\nvoluntary_ctxt_switches:(.*)", status)[1])

        contprof.trigger_on(latency_ms=200, stall_s=30)
        wait_for(sleeps)
        began, before = time.monotonic(), sleeps()
        time.sleep(0.8)
        report(sleeps=sleeps() - before, limits=(time.monotonic() - began) / 0.2)
    """)
    assert result.values["sleeps"] <= result.values["limits"] + 5


def test_another_signal_leaves_the_usual_one_alone(box):
    box.run(
        """
        import signal

        contprof.start(dump_signal=signal.SIGUSR1)
        signal.raise_signal(signal.SIGUSR1)
        wait_for_dumps(1)
        signal.raise_signal(signal.SIGUSR2)
        """,
        status=-signal.SIGUSR2,
    )
    assert box.read().trigger["reason"] == "SIGUSR1"


def test_a_rule_fires_while_the_span_is_open_and_dumps_after_it(box):
    box.run("""
        contprof.trigger_on(latency_ms=50, after_s=0.5)
        with contprof.span("request", id="abc"):
            time.sleep(1.5)
        wait_for_dumps(1)
    """)
    dump = box.read()
    (span,), trigger = dump.select("span"), dump.trigger
    assert trigger["kind"] == "latency" and '"request" (id=abc) took' in trigger["reason"]
    assert span.start_ns + 0.05 * SECOND <= trigger["time_ns"] < span.end_ns
    assert dump.header["end_ns"] >= span.end_ns + 0.499 * SECOND
    assert not span.flags & UNFINISHED


def test_a_span_that_never_ends_is_dumped_once_after_a_bounded_wait(box):
    box.run("""
        contprof.trigger_on(latency_ms=50, cooldown_s=0, after_s=0, span="hang")
        contprof.mark("lead-up")
        with contprof.span("hang"):
            wait_for_dumps(1)
            time.sleep(0.3)
    """)
    dump = box.read()
    assert dump.trigger["subject"]["unfinished"] and "still open" in dump.trigger["reason"]
    assert dump.select("span")[0].flags & UNFINISHED
    assert len(dump.select("mark", "lead-up")) == 1


def test_one_incident_gives_one_dump_about_the_outermost_span(box):
    box.run("""
        contprof.trigger_on(latency_ms=20, cooldown_s=0, after_s=0.2)
        contprof.trigger_on(latency_ms=40, cooldown_s=0, after_s=0.2)

        @contprof.span("bystander")
        def bystander():
            time.sleep(0.1)

        with contprof.span("request"), contprof.span("decode"):
            threads = [threading.Thread(target=bystander) for _ in range(3)]
            [thread.start() for thread in threads]
            [thread.join() for thread in threads]
        wait_for_dumps(1)
        time.sleep(0.3)
    """)
    trigger = box.read().trigger
    assert (trigger["subject"]["name"], trigger["merged"]) == ("request", 4)


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("pass", 0),
        ("sys.exit(3)", 3),
        ("raise RuntimeError", 1),
        ("contprof.stop(); os._exit(0)", 0),
    ],
)
def test_a_program_that_ends_right_after_a_breach_leaves_the_dump(box, ending, status):
    code = f"""
        contprof.trigger_on(latency_ms=20, after_s=3600)
        with contprof.span("last"):
            time.sleep(0.021)
        {ending}
    """
    box.run(code, status=status)
    assert subjects(box) == ["last"]


def test_cooldown_holds_back_all_but_a_much_worse_breach_and_a_call(box):
    result = box.run("""
        contprof.trigger_on(latency_ms=10, after_s=0, cooldown_s=3600)
        contprof.observe("first", ms=20)
        wait_for_dumps(1)
        time.sleep(0.05)
        contprof.observe("similar", ms=30)
        wait_for(lambda: contprof.stats()["dumps"]["suppressed"])
        contprof.observe("much worse", ms=500)
        wait_for_dumps(2)
        report(call=contprof.dump())
    """)
    first, worse, call = (box.read(path).trigger for path in box.dumps())
    assert (first["subject"]["name"], first["suppressed"]) == ("first", 0)
    assert (worse["subject"]["name"], worse["suppressed"]) == ("much worse", 1)
    assert call["kind"] == "call" and result.warnings == []


def test_cooldown_ends_and_belongs_to_one_rule(box):
    box.run("""
        contprof.trigger_on(latency_ms=10, span="long", after_s=0, cooldown_s=3600)
        contprof.trigger_on(latency_ms=10, span="short", after_s=0, cooldown_s=0.1)
        for count, name in enumerate(["long", "short", "short"], 1):
            contprof.observe(name, ms=20)
            wait_for_dumps(count)
            time.sleep(0.15)
    """)
    assert subjects(box) == ["long", "short", "short"]


def test_a_rule_that_most_spans_break_warns_once_yet_dumps_a_much_worse_one(box):
    result = box.run("""
        contprof.start()
        for _ in range(30):
            contprof.observe("request", ms=20)
        contprof.trigger_on(latency_ms=10, after_s=0)
        for count, ms in enumerate([20, 500], 1):
            contprof.observe("request", ms=ms)
            wait_for_dumps(count)
    """)
    (line,) = result.warnings
    assert "latency_ms=10 (31 of 31)" in line and "backs off" in line
    assert subjects(box) == ["request"] * 2


def test_a_rule_watches_only_matching_names_over_its_limit(box):
    box.run("""
        contprof.trigger_on(latency_ms=80, span="decode*")
        contprof.observe("prefill", ms=900)
        contprof.observe("predecode", ms=900)
        contprof.observe("decode fast", ms=79)
        contprof.observe("decode slow", ms=81, id=7)
    """)
    trigger = box.read().trigger
    assert trigger["merged"] == 0
    assert (
        trigger["reason"] == 'observation "decode slow" (id=7) took 81 ms, over the limit of 80 ms'
    )


def test_a_slow_step_fires(box):
    box.run("""
        contprof.start()
        contprof.step()
        contprof.step()
        contprof.trigger_on(latency_ms=50)
        time.sleep(0.06)
        contprof.step()
    """)
    assert box.read().trigger["reason"].startswith("step 1 took")


def test_the_step_left_open_after_a_loop_fires_nothing(box):
    box.run("""
        def loop():
            contprof.step()
            time.sleep(0.2)

        contprof.trigger_on(latency_ms=20, after_s=0)
        threading.Thread(target=loop).start()
        loop()
    """)
    assert box.dumps() == []


def test_expected_slowness_fires_nothing_but_later_slowness_does(box):
    box.run("""
        contprof.trigger_on(latency_ms=20, after_s=0, cooldown_s=0)
        with contprof.expect_slow():
            with contprof.expect_slow(), contprof.span("checkpoint"):
                time.sleep(0.1)
            with contprof.span("upload"):
                time.sleep(0.1)
        with contprof.span("request"):
            time.sleep(0.03)
    """)
    assert subjects(box) == ["request"]
    assert box.read().trigger["merged"] == 0


def test_a_removed_rule_dumps_its_past_breach_and_no_later_one(box):
    box.run("""
        handle = contprof.trigger_on(latency_ms=10, after_s=0, cooldown_s=0)
        contprof.observe("before", ms=20)
        handle.remove()
        handle.remove()
        wait_for_dumps(1)
        contprof.observe("after", ms=5000)
    """)
    assert subjects(box) == ["before"]


@pytest.mark.parametrize("folder", ["plain", 'it\'s "my" $HOME `dir`', "new\nline é", "\udcff"])
def test_the_announced_command_opens_the_dump(box, folder):
    result = box.run(
        r"""
        contprof.start(dump_dir=sys.argv[1])
        os.chdir("/")
        assert contprof.dump("two\nlines \x1b[2J").exists()
        """,
        folder,
    )
    line, nothing = result.stderr.split("\n")
    assert nothing == "" and "\x1b" not in line
    summary = box.launch("bash", "-c", line.split("open it with: ")[1]).wait().stdout
    assert "call: two" in summary
    box.launch("bash", "-c", summary.split("Timeline: ")[1]).wait()
    assert (box.folder / "trace.json.gz").exists()


def test_an_unwritable_folder_is_said_once_and_can_be_mended(box):
    box.dump_dir.write_text("a file in its place stops even root")
    result = box.run("""
        contprof.start()
        report(failed=[contprof.dump(), contprof.dump()])
        os.remove("dumps")
        contprof.dump()
        report(counts=contprof.stats()["dumps"])
    """)
    (line,) = result.warnings
    assert str(box.dump_dir) in line and "dump_dir" in line
    assert result.values["failed"] == [None, None]
    assert (result.values["counts"]["failed"], len(box.dumps())) == (2, 1)


def test_a_write_that_fails_midway_leaves_no_file(box):
    result = box.run("""
        import resource, signal

        contprof.start()
        for number in range(5000):
            contprof.mark("filler", noise=os.urandom(16).hex())
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        report(path=contprof.dump())
    """)
    assert (result.values["path"], list(box.dump_dir.iterdir())) == (None, [])
    assert len(result.warnings) == 1


def test_the_window_counts_back_from_the_start_of_the_trouble(box):
    box.run("""
        contprof.start(window="1s", sample_hz=0, counters=False, gc=False)
        contprof.trigger_on(latency_ms=100, after_s=0)
        contprof.mark("too old")
        time.sleep(1.1)
        contprof.mark("lead-up")
        with contprof.span("slow"):
            time.sleep(1.1)
    """)
    dump = box.read()
    assert [mark.name for mark in dump.select("mark")] == ["lead-up"]
    assert dump.footer["coverage"]["before_window"] == 1
