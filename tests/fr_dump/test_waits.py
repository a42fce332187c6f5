"""A wait is followed to what it rests on, and slower work has a reason, in real processes."""

import json
import platform

import pytest

HANG = """
    def watch():
        wait_for_dumps(1)
        time.sleep(0.3)  # for the dumps of other processes
        os.killpg(0, 9)
    contprof.trigger_on(stall_s=0.6)
    threading.Thread(target=watch, name="watch").start()
    with contprof.span("request"):
        hang()
"""


def explain(box):
    return json.loads(box.fr_dump(box.dump_dir, "--explain", "--json").stdout)["findings"][0]


def explain_hang(box, code):
    box.run(code + HANG, status=-9)
    return explain(box)


def test_a_cycle_of_locks_is_a_deadlock_with_each_members_line(box):
    finding = explain_hang(
        box,
        """
    first, second, both = threading.Lock(), threading.Lock(), threading.Barrier(2)
    def evict():
        with second:
            both.wait()
            with first:
                pass
    def hang():
        threading.Thread(target=evict, name="evictor").start()
        with first:
            both.wait()
            with second:
                pass
""",
    )
    assert finding["cause"] == "deadlock"
    assert "in hang (snippet0.py:13)" in finding["summary"]
    assert "in evict (snippet0.py:7)" in finding["summary"]


def test_a_long_holder_is_no_deadlock(box):
    finding = explain_hang(
        box,
        """
    lock, taken = threading.Lock(), threading.Event()
    def refresh():
        with lock:
            taken.set()
            time.sleep(60)
    def hang():
        threading.Thread(target=refresh, name="refresher").start()
        taken.wait()
        with lock:
            pass
""",
    )
    assert finding["cause"] == "blocked"
    assert 'thread "refresher" holds' in finding["summary"]
    assert "sleeping in refresh" in finding["summary"]


def test_a_full_pipe_names_who_does_not_read_it(box):
    finding = explain_hang(
        box,
        """
    import subprocess
    def hang():
        child = subprocess.Popen(["sleep", "60"], stdin=subprocess.PIPE)
        child.stdin.write(bytes(1 << 20))
""",
    )
    assert "pipe" in json.dumps(finding)
    assert "sleep (pid" in json.dumps(finding)


def test_a_file_lock_names_its_file(box):
    finding = explain_hang(
        box,
        """
    import fcntl
    def hang():
        with open("cache.lock", "w") as held, open("cache.lock") as wanted:
            fcntl.flock(held, fcntl.LOCK_EX)
            fcntl.flock(wanted, fcntl.LOCK_EX)
""",
    )
    assert "cache.lock" in finding["summary"]


def test_a_join_of_a_stopped_child_says_so(box):
    finding = explain_hang(
        box,
        """
    import signal, subprocess
    def hang():
        child = subprocess.Popen(["sleep", "60"])
        child.send_signal(signal.SIGSTOP)
        child.wait()
""",
    )
    assert finding["cause"] == "stopped"


def test_a_pool_that_is_full_by_its_limit_is_followed_though_a_thread_is_idle(box):
    box.run(
        """
        import asyncio, anyio.to_thread
        def query():
            time.sleep(2)
        async def main():
            run = anyio.to_thread.run_sync
            await asyncio.gather(*(run(time.sleep, 0.05) for _ in range(3)))
            anyio.to_thread.current_default_thread_limiter().total_tokens = 2
            others = asyncio.gather(run(query), run(query))
            await asyncio.sleep(0.05)
            with contprof.span("request"):
                await run(int)
            await others
        contprof.trigger_on(latency_ms=500, after_s=0)
        asyncio.run(main())
        wait_for_dumps(1)
        """
    )
    summary = explain(box)["summary"]
    assert '2 threads of the pool "AnyIO worker thread": sleeping in query' in summary


def test_a_helper_that_has_exited_is_in_the_dump_at_exit(box):
    box.run(
        """
        import multiprocessing
        def tokenize(seconds):
            time.sleep(seconds)
        contprof.trigger_on(step_ms=300)
        pool = multiprocessing.get_context("fork").Pool(1)
        for seconds in [0.01] * 10 + [0.4]:
            pool.apply(tokenize, [seconds])
            contprof.step()
        pool.close()
        pool.join()
        """
    )
    assert "sleeping in tokenize" in explain(box)["summary"]


SLOWER = """
    import numpy as np
    contprof.trigger_on(latency_ms=150)
    for is_slow in [False] * 12 + [True]:
        with contprof.span("request"):
            until = time.monotonic() + (0.3 if is_slow else 0.005)
            while time.monotonic() < until:
                {work}
    wait_for_dumps(1)
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 has the flag")
def test_denormals_are_the_reason_only_if_the_slow_work_met_them(box):
    box.run(SLOWER.format(work="np.full(9999, 1e-310 if is_slow else 1.0) * 0.5"))
    assert "denormal" in explain(box)["summary"]
    box.only_dump().unlink()
    box.run(SLOWER.format(work="np.full(9999, 1.0) * 0.5"))
    assert "denormal" not in explain(box)["summary"]
