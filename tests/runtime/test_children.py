"""Forked and spawned processes, helpers, and os._exit."""

import signal
import sys

import pytest

from support.sandbox import NO_EVENTS_OF_ITS_OWN


def test_a_forked_child_takes_a_ring_only_once_it_does_work(box):
    result = box.run(
        """
        def tasks():
            return len(os.listdir("/proc/self/task"))

        contprof.trigger_on(latency_ms=500, after_s=0)
        with contprof.span("across fork"):
            child = os.fork()
        if child == 0:
            report(idle=[contprof.stats()["running"], tasks(), len(os.listdir("rings"))])
            contprof.mark("child")
            time.sleep(0.3)
            contprof.observe("ttft", ms=600)
            wait_for_dumps(1)
            os._exit(0)
        report(status=os.waitpid(child, 0)[1], pid=child, rings=len(os.listdir("rings")))
        wait_for_dumps(1)
    """,
        env=NO_EVENTS_OF_ITS_OWN,
    )
    values = result.values
    assert (values["status"], values["idle"], values["rings"]) == (0, [False, 1, 1], 1)
    dumps = {dump.trigger["kind"]: dump for dump in map(box.read, box.dumps())}
    parent, child = dumps["peer"], dumps["latency"]
    sampled = ("sample", "usage", "native_stack")
    assert {e.name for e in parent.events if e.category not in sampled} == {"across fork"}
    assert {e.name for e in child.events if e.category not in sampled} == {"child", "ttft"}
    assert {e.tid for e in child.events} == {values["pid"]} and child.select("sample")
    assert child.threads[values["pid"]] == "MainThread" and len(box.dumps()) == 2


def test_a_child_of_a_stopped_recorder_or_that_stops_records_nothing(box):
    result = box.run("""
        def is_recorded(first):
            if (child := os.fork()) == 0:
                first()
                contprof.mark("work")
                os._exit(contprof.stats()["running"])
            return os.waitpid(child, 0)[1] != 0

        contprof.start()
        report(heir=is_recorded(int), stops=is_recorded(contprof.stop))
        contprof.stop()
        report(stopped=is_recorded(int))
    """)
    assert result.values == {"heir": True, "stops": False, "stopped": False}


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_loader_workers_take_small_rings_and_real_workers_full_ones(box, method):
    script = box.script(f"""
        import multiprocessing, torch

        class Sizes(torch.utils.data.Dataset):
            def __len__(self):
                return workers

            def __getitem__(self, index):
                with contprof.span("load"):
                    return contprof.stats()["buffer"]

        def serve():
            torch.ones(1)
            report(worker=contprof.stats()["buffer"])

        workers = 8 if "{method}" == "fork" else 1
        if __name__ == "__main__":
            context = multiprocessing.get_context("{method}")
            context.set_forkserver_preload(["torch"])
            loader = torch.utils.data.DataLoader(
                Sizes(), num_workers=workers, multiprocessing_context=context)
            report(helpers=[int(size) for size in loader])
            (worker := context.Process(target=serve)).start()
            worker.join()
    """)
    result = box.contprof("run", "--", sys.executable, script)
    assert (set(result.values["helpers"]), result.values["worker"]) == ({4 << 20}, 32 << 20)
    assert (result.said, list(box.ring_dir.iterdir())) == ([], [])


def test_a_pool_that_is_terminated_leaves_nothing(box):
    result = box.run("""
        import multiprocessing

        def work(n):
            contprof.mark("work")
            return contprof.stats()["buffer"]

        contprof.start()
        with multiprocessing.get_context("fork").Pool(3) as pool:
            report(sizes=pool.map(work, range(9)))
    """)
    assert set(result.values["sizes"]) == {4 << 20}
    assert (result.stderr, list(box.ring_dir.iterdir())) == ("", [])


def test_os_exit_removes_the_ring_and_a_wrong_call_does_not(box):
    code = """
        contprof.start()
        try:
            os._exit("soon")
        except TypeError:
            report(running=contprof.stats()["running"])
        os._exit(status=9)
    """
    assert box.run(code, status=9).values == {"running": True}
    assert list(box.ring_dir.iterdir()) == []


def test_a_worker_that_resets_the_dump_signal_is_not_killed_by_it(box):
    box.run("""
        import signal

        contprof.start()
        signal.signal(signal.SIGUSR2, signal.SIG_DFL)
        signal.raise_signal(signal.SIGUSR2)
    """)
    assert box.read().trigger["kind"] == "signal"


@pytest.mark.parametrize(
    ("ending", "status"),
    [("os.execv('/bin/true', ['true'])", 0), ("os.kill(os.getpid(), 9)", -signal.SIGKILL)],
)
def test_exec_or_a_kill_during_a_dump_leaves_no_half_file(box, ending, status):
    code = f"""
        import glob, subprocess

        def is_writing():
            return any("dumps/" in os.path.realpath(n) for n in glob.glob("/proc/self/task/*/fd/*"))

        contprof.start()
        for n in range(300_000):
            contprof.mark("work", n=n)
        threading.Thread(target=lambda: [contprof.dump() for _ in range(99)], daemon=True).start()
        subprocess.run("true", check=True)
        wait_for(is_writing)
        {ending}
    """
    box.run(code, status=status)
    assert set(box.dump_dir.iterdir()) == set(box.dumps())
    assert all(box.summary(path)["warnings"] == [] for path in box.dumps())


def test_what_is_wrapped_can_still_be_pickled(box):
    result = box.run("""
        import pickle

        contprof.start()
        report(same=[pickle.loads(pickle.dumps(f)) is f for f in (os._exit, os.execv, os.execve)])
    """)
    assert result.values["same"] == [True] * 3


def test_os_exit_does_not_wait_for_a_full_stderr(box):
    code = """
        import fcntl

        contprof.trigger_on(latency_ms=1, after_s=3600)
        os.dup2(os.pipe()[1], 2)
        os.write(2, bytes(fcntl.fcntl(2, fcntl.F_GETPIPE_SZ)))
        contprof.observe("ttft", ms=5)
        os._exit(3)
    """
    box.run(code, status=3, timeout_s=25)
    assert box.read().trigger["kind"] == "latency"


def test_a_child_forked_during_a_start_holds_no_ring(box):
    result = box.run("""
        def restart():
            while True:
                contprof.start(buffer="16MiB")
                contprof.stop()

        threading.Thread(target=restart, daemon=True).start()
        holders = 0
        for _ in range(50):
            time.sleep(0.002)
            if (child := os.fork()) == 0:
                os._exit(any(".ring" in os.path.realpath(f"/proc/self/fd/{n}") for n in range(20)))
            holders += os.waitpid(child, 0)[1] != 0
        report(holders=holders)
    """)
    # A fork can still fall between an open() and the next instruction.
    assert result.values["holders"] <= 5
