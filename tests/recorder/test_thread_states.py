"""What samples and `usage` events say of waits for the GIL and for a CPU."""

import collections
import itertools
import os
import signal
import sys
import sysconfig
import time
from pathlib import Path

import pytest

from support.dump_file import HOLDS_GIL, ON_CPU, WAITS_FOR_CPU, WAITS_FOR_GIL

pytestmark = pytest.mark.skipif(
    sys.version_info >= (3, 16) or bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
    reason="the sampler cannot read this interpreter",
)
needs_schedstat = pytest.mark.skipif(
    not Path("/proc/self/schedstat").exists(), reason="this kernel counts no run-queue delay"
)


def of_thread(dump, category, tid):
    return [event for event in dump.select(category) if event.tid == tid]


def ms_within(events, start_ns, end_ns):
    return sum(max(min(e.end_ns, end_ns) - max(e.start_ns, start_ns), 0) for e in events) / 1e6


def ms_by_flags(samples, span):
    totals = collections.Counter()
    for sample in samples:
        totals[sample.flags] += ms_within([sample], span.start_ns, span.end_ns)
    return totals


CONTENDED = """
    import ctypes, re

    gate = threading.Lock()
    gate.acquire()
    done = False

    def victim():
        while not done:
            time.sleep(0.0002)

    def python():
        end = time.monotonic() + 0.4
        while time.monotonic() < end:
            pass

    def regex():
        re.match("(a+)+$", "a" * 22 + "b")

    def native_wait():
        ctypes.PyDLL(None).usleep(400_000)

    contprof.start()
    threads = {
        "victim": threading.Thread(target=victim),
        "locked": threading.Thread(target=lambda: gate.acquire(), daemon=True),
    }
    for thread in threads.values():
        thread.start()
    time.sleep(0.05)
    user = os.geteuid()
    if sys.argv[1] == "other user":  # /proc then hides what a thread sleeps on
        os.seteuid(user or 65534)
        ctypes.CDLL(None).prctl(4, 0)  # PR_SET_DUMPABLE
    for work in (python, regex, native_wait):
        with contprof.span(work.__name__):
            work()
    os.seteuid(user)
    done = True
    contprof.dump()
    report(**{name: thread.native_id for name, thread in threads.items()})
"""


@pytest.mark.parametrize("user", ["same user", "other user"])
def test_a_wait_for_the_gil_is_told_from_a_wait_for_a_lock(box, user):
    tids = box.run(CONTENDED, user).values
    dump = box.read()
    for name in ("python", "regex", "native_wait"):
        (span,) = dump.select("span", name)
        holder, victim, locked = (
            ms_by_flags(of_thread(dump, "sample", tid), span)
            for tid in (span.tid, tids["victim"], tids["locked"])
        )
        # Changing the user wakes every thread for a moment.
        assert locked[0] > (0.999 if user == "same user" else 0.5) * locked.total(), name
        # On a busy machine, any of them may rightly be seen to wait for a CPU.
        assert victim[WAITS_FOR_GIL] > 0.6 * (victim.total() - victim[WAITS_FOR_CPU]), (
            name,
            victim,
        )
        holding = sum(ms for flags, ms in holder.items() if flags & HOLDS_GIL)
        assert holding > holder[0] + holder[ON_CPU], (name, holder)
    for sample in dump.select("sample"):
        assert (sample.flags & (ON_CPU | WAITS_FOR_CPU | WAITS_FOR_GIL)).bit_count() <= 1
        assert sample.flags & (HOLDS_GIL | WAITS_FOR_GIL) != HOLDS_GIL | WAITS_FOR_GIL


STARVED = """
    import subprocess

    def counts():
        with open("/proc/thread-self/schedstat") as file:
            return time.thread_time_ns() / 1e6, int(file.read().split()[1]) / 1e6

    def measure(name, work):
        time.sleep(0.3)
        before = counts()
        with contprof.span(name):
            end = time.monotonic() + 0.8
            while time.monotonic() < end:
                work()
        report(**{name: [b - a for a, b in zip(before, counts())]})

    def victim():
        os.sched_setaffinity(0, {core})
        os.nice(7)
        measure("busy", lambda: None)
        time.sleep(0.3)
        contprof.dump()

    core = max(os.sched_getaffinity(0))
    contprof.start()
    hog = subprocess.Popen([sys.executable, "-Sc", "while True: pass"])
    try:
        os.sched_setaffinity(hog.pid, {core})
        thread = threading.Thread(target=victim)
        thread.start()
        thread.join()
    finally:
        hog.kill()
"""


@needs_schedstat
def test_a_starved_thread_is_flagged_and_its_usage_is_the_kernels(box):
    cpu_ms, queued_ms = box.run(STARVED).values["busy"]
    dump = box.read()
    (span,) = dump.select("span", "busy")
    assert queued_ms > 2 * cpu_ms
    flags = ms_by_flags(of_thread(dump, "sample", span.tid), span)
    waiting = flags[WAITS_FOR_CPU] + flags[WAITS_FOR_CPU | HOLDS_GIL]
    assert waiting / flags.total() == pytest.approx(queued_ms / (queued_ms + cpu_ms), abs=0.15)

    usage = of_thread(dump, "usage", span.tid)
    assert all(a.end_ns <= b.start_ns for a, b in itertools.pairwise(usage))
    during = [event for event in usage if ms_within([event], span.start_ns, span.end_ns)]
    assert sum(e.args["cpu_us"] for e in during) / 1e3 == pytest.approx(cpu_ms, abs=5)
    assert sum(e.args["run_queue_us"] for e in during) / 1e3 >= queued_ms - 2
    length_ms = (span.end_ns - span.start_ns) / 1e6
    assert ms_within(during, span.start_ns, span.end_ns) >= 0.9 * length_ms
    assert 2 <= len(during) <= length_ms / 25
    assert sum(e.args["cpu_us"] + e.args["run_queue_us"] for e in during) / 1e3 <= 1.1 * sum(
        (e.end_ns - e.start_ns) / 1e6 for e in during
    )


def test_a_thread_is_seen_as_soon_as_it_wakes_and_until_the_dump(box):
    box.run("""
        def elsewhere():
            time.sleep(0.1)

        def sleeper(seconds):
            time.sleep(seconds)
            with contprof.span("awake"):
                elsewhere()
            time.sleep(100)

        for index in range(8):
            threading.Thread(target=sleeper, args=(0.5 + 0.033 * index,), daemon=True).start()
        threading.Thread(target=threading.Event().wait, name="idle", daemon=True).start()
        time.sleep(0.2)
        contprof.start()
        time.sleep(1)
        contprof.mark("end")
        contprof.dump()
    """)
    dump = box.read()
    spans = dump.select("span", "awake")
    assert len(spans) == 8
    for span in spans:
        # A sample is taken at its end, so none that ends well within the span may be of before it.
        samples = of_thread(dump, "sample", span.tid)
        stale = [s for s in samples if s.start_ns < span.start_ns and s.flags == 0]
        stale = [s for s in stale if s.stack[-1].function == "sleeper"]
        assert stale[-1].end_ns < span.start_ns + 1e6
        assert any(sample.stack[-1].function == "elsewhere" for sample in samples)
        assert samples[-1].end_ns > dump.select("mark")[0].end_ns
    (idle,) = (tid for tid, name in dump.threads.items() if name == "idle")
    assert of_thread(dump, "usage", idle) == []
    assert all(
        a.end_ns == b.start_ns for a, b in itertools.pairwise(of_thread(dump, "sample", idle))
    )


def test_time_in_which_the_process_was_stopped_is_a_hole_that_usage_covers(box):
    process = box.spawn("""
        contprof.start()
        time.sleep(0.05)
        report(ready=True)
        while not os.path.exists("done"):
            pass
        contprof.dump()
    """)
    process.value("ready")
    os.kill(process.pid, signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    stopped = time.time_ns()
    time.sleep(0.2)
    resumed = time.time_ns()
    os.kill(process.pid, signal.SIGCONT)
    (box.folder / "done").touch()
    process.wait()
    dump = box.read()
    assert ms_within(dump.select("sample"), stopped, resumed) <= 11
    assert dump.footer["coverage"]["lost"]["sample_late"] >= 18
    (usage,) = (u for u in dump.select("usage") if ms_within([u], stopped + 12e6, resumed - 12e6))
    assert usage.start_ns < stopped + 1e6 and usage.args["cpu_us"] < 100_000


def test_a_native_thread_that_records_has_usage_and_the_recorders_own_have_none(box):
    library = box.library(
        "worker.so",
        """
        #include <pthread.h>
        #include <time.h>
        static void* work(void* record) {
          ((void (*)(void))record)();
          for (volatile int spin = 0;; spin = !spin) nanosleep(&(struct timespec){0, 1000000}, 0);
        }
        void launch(void* record) { pthread_create(&(pthread_t){0}, 0, work, record); }
        """,
    )
    box.run(
        """
        import ctypes

        def is_followed(dump):
            marks = dump.select("mark")
            return marks and any(u.tid == marks[0].tid for u in dump.select("usage"))

        contprof.start()
        record = ctypes.CFUNCTYPE(None)(lambda: contprof.mark("native"))
        ctypes.CDLL(sys.argv[1]).launch(record)
        dump_when(is_followed, lambda: time.sleep(0.6))
        """,
        library,
    )
    dump = box.read()
    (mark,) = dump.select("mark")
    assert of_thread(dump, "usage", mark.tid)[-1].end_ns > mark.end_ns + 400e6
    assert {usage.tid for usage in dump.select("usage")} == {mark.tid, dump.header["pid"]}


@needs_schedstat
def test_many_starved_threads_stay_within_their_share_of_the_ring(box):
    box.run("""
        import hashlib

        data = bytes(1 << 20)
        begin, end = threading.Event(), threading.Event()

        def work():
            begin.wait()
            os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
            while not end.is_set():
                hashlib.sha256(data)

        contprof.start(buffer="2MiB", window="60s")
        threads = [threading.Thread(target=work) for _ in range(32)]
        for thread in threads:
            thread.start()
        begin.set()
        time.sleep(2)
        end.set()
        for thread in threads:
            thread.join()
        contprof.dump()
    """)
    usage = box.read().select("usage")
    assert len({event.tid for event in usage}) >= 32
    # A sixteenth of the lane is 32 KiB a minute, of which 8 KiB may go at once. Each thread's last
    # event comes on top, and a first round of those that began before the share was spent.
    seconds = (max(event.end_ns for event in usage) - usage[0].start_ns) / 1e9
    assert 44 * len(usage) <= 8192 + 32768 * seconds / 60 + 44 * 3 * 33
    assert sum(event.args["run_queue_us"] for event in usage) > 16 * 2e6
