"""Stall rules on real hangs. Work that must not fire goes on for several limits."""

import importlib.util
import signal
import textwrap
import time
from pathlib import Path

import pytest

from support.child import wait_for

# Leaves once a dump is there, however stuck the program is.
START = """
import asyncio

def leave_after_dump():
    wait_for_dumps(1)
    time.sleep(0.7)
    contprof.stop()
    os._exit(0)

def keep_on(work, seconds=1.5):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        work()

contprof.trigger_on(stall_s=0.5, cooldown_s=0)
"""


def run(box, code, hangs=True):
    watchdog = "threading.Thread(target=leave_after_dump).start()\n" if hangs else ""
    return box.run(START + watchdog + textwrap.dedent(code))


def stalled(box):
    triggers = [box.read(path).trigger for path in box.dumps()]
    assert all(trigger["kind"] == "stall" for trigger in triggers)
    return [trigger["subject"]["name"] for trigger in triggers]


def test_a_hang_that_holds_the_gil_is_dumped_with_its_line(box):
    process = box.spawn("""
        import ctypes

        def stuck():
            report(line=sys._getframe().f_lineno + 1)
            ctypes.PyDLL(None).sleep(1000)

        contprof.trigger_on(stall_s=0.5)
        with contprof.span("request", id=7):
            stuck()
    """)
    wait_for(box.dumps)
    dump = box.read()
    assert stalled(box) == ["request"]
    assert dump.trigger["reason"].startswith('span "request" (id=7) has not advanced for ')
    assert dump.samples_in("stuck")[-1].stack[-1].line == process.value("line")


def test_a_deadlock_is_one_dump_whatever_goes_on_beside_it_or_piles_up(box):
    run(
        box,
        """
        lock = threading.Lock()

        @contprof.span("request")
        def request():
            lock.acquire()

        contprof.trigger_on(latency_ms=600, span="request", after_s=0)
        request()
        while True:
            with contprof.span("health"):
                threading.Thread(target=request).start()
            time.sleep(0.05)
    """,
    )
    assert stalled(box) == ["request"]


def test_each_hang_is_dumped_despite_the_cooldown(box):
    box.run("""
        contprof.trigger_on(stall_s=0.5, span="req*", cooldown_s=3600)
        with contprof.span("not watched"), contprof.span("request"):
            wait_for_dumps(1)
            contprof.mark("moving again")
            wait_for_dumps(2)
    """)
    assert stalled(box) == ["request"] * 2


def test_idle_excused_and_advancing_work_is_no_stall(box):
    run(
        box,
        """
        from concurrent.futures import ThreadPoolExecutor

        def idle():
            with contprof.span("done"):
                pass
            time.sleep(1.5)

        def recording():
            with contprof.span("long"):
                keep_on(lambda: (contprof.counter("tokens", 1), time.sleep(0.02)))

        def nesting(depth=60):
            with contprof.span("deeper"):
                time.sleep(0.025)
                depth and nesting(depth - 1)

        with ThreadPoolExecutor(4) as pool, contprof.span("waiting") as span:
            jobs = [pool.submit(job) for job in (idle, recording, nesting)]
            jobs.append(pool.submit(keep_on, lambda: (span.advance(), time.sleep(0.02))))
            [job.result() for job in jobs]
        with contprof.span("checkpoint"), contprof.expect_slow():
            time.sleep(1)
    """,
        hangs=False,
    )
    assert stalled(box) == []


def test_one_stuck_worker_of_a_busy_pool_is_a_stall(box):
    run(
        box,
        """
        from concurrent.futures import ThreadPoolExecutor

        def work(name, seconds):
            with contprof.span(name):
                time.sleep(seconds)

        pool = ThreadPoolExecutor(3)
        pool.submit(work, "stuck", 1000)
        while True:
            pool.submit(work, "quick", 0.01).result()
    """,
    )
    assert stalled(box) == ["stuck"]


def test_time_in_which_the_process_was_stopped_is_no_stall(box):
    process = box.spawn("""
        import signal

        contprof.trigger_on(stall_s=1)
        with contprof.span("request"):
            report(stopping=True)
            os.kill(os.getpid(), signal.SIGSTOP)
            time.sleep(0.1)
    """)
    process.value("stopping")
    wait_for(lambda: ") T " in Path(f"/proc/{process.pid}/stat").read_text())
    time.sleep(1.5)
    process.popen.send_signal(signal.SIGCONT)
    process.wait()
    assert stalled(box) == []


LOOP_WITH_HEALTH_CHECKS = """
    async def health():
        while True:
            with contprof.span("health"):
                work()
            contprof.mark("healthy")
            await asyncio.sleep(0.005)

    async def repeat(action):
        deadline = time.monotonic() + 1.5
        while time.monotonic() < deadline:
            action()
            await asyncio.sleep(0.02)

    async def request(name, make_work):
        with contprof.span(name) as span:
            await make_work(span)

    async def main():
        with contprof.span("start-up"):
            pass
        checks = asyncio.create_task(health())
        await asyncio.gather(
            request("own work", lambda _: repeat(work)),
            request("child's work", lambda _: asyncio.gather(repeat(work))),
            request("told", lambda span: repeat(span.advance)),
        )
        report(early_dumps=contprof.stats()["dumps"]["written"])
        with contprof.span("stuck"):
            await asyncio.Event().wait()

    asyncio.run(main())
"""


def test_tasks_that_share_a_thread_advance_only_their_own_spans(box):
    result = run(box, '\n    work = lambda: contprof.mark("token")' + LOOP_WITH_HEALTH_CHECKS)
    assert (result.values["early_dumps"], stalled(box)) == (0, ["stuck"])


needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="torch is missing")


@needs_torch
def test_ops_advance_their_task_and_optimizer_steps_stall_only_in_their_loop(box):
    result = box.run(
        START
        + textwrap.dedent("""
        with contprof.expect_slow():
            import torch

            torch.set_num_threads(1)
            model = torch.nn.Linear(2, 2)
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            model(torch.ones(2)).sum().backward()
            optimizer.step()

        def train_step():
            model(torch.ones(2)).sum().backward()
            optimizer.step()

        def train(hang_at):
            for number in range(5):
                train_step()
                if number == hang_at:
                    wait_for_dumps(1)
            time.sleep(1.2 * (hang_at is None))

        train(hang_at=None)
        report(after_training=contprof.stats()["dumps"]["written"])
        train(hang_at=3)
        work = lambda: torch.ones(1)
        threading.Thread(target=lambda: (wait_for_dumps(2), os._exit(0))).start()
    """)
        + textwrap.dedent(LOOP_WITH_HEALTH_CHECKS)
    )
    assert (result.values["after_training"], result.values["early_dumps"]) == (0, 1)
    assert stalled(box) == ["step", "stuck"]


def test_a_span_that_is_stuck_for_good_hides_no_later_hang_of_its_name(box):
    box.run("""
        def hang(name):
            with contprof.span("request", which=name):
                time.sleep(600)

        contprof.trigger_on(stall_s=0.2, cooldown_s=0.5)
        for count, name in enumerate(["first", "second"], 1):
            threading.Thread(target=hang, args=[name], daemon=True).start()
            wait_for_dumps(count)
            time.sleep(1)
    """)
    reasons = [box.read(path).trigger["reason"] for path in box.dumps()]
    assert len(reasons) == 2 and "first" in reasons[0] and "second" in reasons[1]
