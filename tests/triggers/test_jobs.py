"""One incident, all processes; and contprof ctl."""

import fcntl
import json
import os
import signal
import sys

import pytest

from support.child import wait_for

MEMBER = """
    import ctypes

    exec(sys.argv[2])
    contprof.start()
    contprof.mark(sys.argv[1])
    report(up=True)
    done = 0
    while True:
        order = f"{os.getpid()}-{done}"
        wait_for(lambda: os.path.exists(order), 600)
        exec(open(order).read())
        done += 1
        report(**{f"done{done}": True})
"""


class Member:
    def __init__(self, box, name, job="ours", setup=""):
        self.box, self.orders = box, 0
        self.process = box.spawn(MEMBER, name, setup, env={"CONTPROF_JOB": job})
        self.pid = self.process.pid
        self.process.value("up")

    def order(self, code, wait=True):
        (self.box.folder / "draft").write_text(code)
        (self.box.folder / "draft").rename(self.box.folder / f"{self.pid}-{self.orders}")
        self.orders += 1
        if wait:
            self.process.value(f"done{self.orders}")

    def dump(self):
        self.order(f"report(dump{self.orders}=contprof.dump())")
        return self.box.read(self.process.value(f"dump{self.orders - 1}"))


@pytest.fixture
def job(box):
    """A name that no other test's processes have."""
    return lambda name, job="ours", setup="": Member(box, name, f"{job} {os.getpid()}", setup)


def dumps_by_pid(box, count):
    wait_for(lambda: len(box.dumps()) >= count)
    dumps = [box.read(path) for path in box.dumps()]
    assert len(dumps) == count and len({dump.trigger["incident"] for dump in dumps}) == 1
    return {dump.header["pid"]: dump for dump in dumps}


def ctl(box, member, *words, status=0):
    return box.contprof("ctl", "--pid", str(member.pid), *words, status=status)


@pytest.mark.parametrize("kind", ["signal", "call", "latency"])
def test_a_trigger_dumps_the_whole_job_whatever_state_it_is_in(box, job, kind):
    box.environment["CONTPROF_DUMP_ON_CRASH"] = "0"  # or the death would be an incident of its own
    front = job("front", setup="contprof.trigger_on(latency_ms=500, after_s=0)")
    healthy, hung, stopped, dead = map(job, ["healthy", "hung", "stopped", "dead"])
    job("stranger", "theirs")
    hung.order("report(hung=True); ctypes.PyDLL(None).sleep(600)", wait=False)
    hung.process.value("hung")
    os.kill(stopped.pid, signal.SIGSTOP)
    dead.process.kill()
    triggers = {
        "signal": "os.kill(os.getpid(), 12)",
        "call": "contprof.dump()",
        "latency": "contprof.observe('ttft', ms=600)",
    }
    front.order(triggers[kind])

    dumps = dumps_by_pid(box, 5)
    members = {"healthy": healthy, "hung": hung, "stopped": stopped, "dead": dead}
    assert dumps[front.pid].trigger["kind"] == kind
    for name, member in members.items():
        dump = dumps[member.pid]
        assert (dump.trigger["kind"], dump.select("mark")[0].name) == ("peer", name)
        assert f"{kind} in snippet0.py (pid {front.pid})" in dump.trigger["reason"]
        assert dump.trigger["recovered"] == (name == "dead")
        if name != "dead":
            assert abs(dump.header["end_ns"] - dumps[front.pid].header["end_ns"]) < 5e6
    merged = box.chrome(box.dump_dir)["traceEvents"]
    marks = {e["name"] for e in merged if e.get("cat") == "mark"}
    assert marks - {"process ended", "other process"} == {"front", *members}

    # Once it runs again, it must not answer an invitation that was withdrawn.
    os.kill(stopped.pid, signal.SIGCONT)
    ctl(box, stopped, "status")
    stopped.order("contprof.stop()")
    assert len(box.dumps()) == 5


def test_a_slow_request_and_the_slow_step_behind_it_are_one_incident(box, job):
    setup = "contprof.trigger_on(latency_ms=200, after_s=0.2, cooldown_s=0)"
    front, worker = job("front", setup=setup), job("worker", setup=setup)
    front.order("with contprof.span('request'): wait_for(lambda: os.path.exists('stepped'))", False)
    worker.order("with contprof.span('step'): time.sleep(1)\nopen('stepped', 'w')")
    dumps = dumps_by_pid(box, 2)
    assert dumps[front.pid].trigger["subject"]["name"] == "request"
    (step,) = dumps[worker.pid].select("span", "step")
    looks = dumps[worker.pid].select("native_stack")
    assert any(step.start_ns < look.start_ns < step.end_ns for look in looks)
    for member in (front, worker):
        member.order("contprof.stop()")
    assert len(box.dumps()) == 2


def test_a_late_span_ends_a_gap_in_the_jobs_other_processes(box, job):
    front = job("front", setup="contprof.trigger_on(latency_ms=50, after_s=0)")
    engine = job("engine", setup="contprof.start(max_overhead=0.1, buffer='1MiB', window='1h')")
    in_gap = "contprof.stats()['overhead']['in_gap']"
    # A flood of marks spends the budget as ops do, and for many seconds to come.
    engine.order(f"while not {in_gap}: [contprof.mark('busy') for _ in range(10_000)]")
    engine.order("[contprof.mark('busy') for _ in range(100_000)]")
    front.order("late = contprof.span('request'); late.__enter__()")
    engine.order(f"wait_for(lambda: not {in_gap}, 5)")
    front.order("late.__exit__(None, None, None)")
    dumps_by_pid(box, 2)
    engine.order(f"while not {in_gap}: [contprof.mark('busy') for _ in range(10_000)]")


def test_files_that_take_the_numbers_of_our_descriptors_are_left_alone(box, job):
    job("peer")
    daemon = job("daemon", setup="contprof.start(on_dump='sleep 2; :')")
    daemon.dump()
    daemon.order(
        "import fcntl\n"
        "os.closerange(3, 100)\n"
        "open('mine', 'w').write('text')\n"
        "mine = [os.open('mine', os.O_RDWR) for _ in range(20)]\n"
        "fcntl.lockf(mine[0], fcntl.LOCK_EX)\n"
    )
    assert daemon.dump().trigger["kind"] == "call"
    assert "live" in box.fr_dump("--list").stdout.split(f" {daemon.pid} ")[1].split()[0]
    daemon.order("report(offsets=[os.lseek(fd, 0, os.SEEK_CUR) for fd in mine])")
    assert set(daemon.process.value("offsets")) == {0}
    with (box.folder / "mine").open("w") as file, pytest.raises(BlockingIOError):
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    assert daemon.process.so_far().warnings == []


def test_a_crash_dumps_the_survivors(box, job):
    front, worker = job("front"), job("worker")
    worker.order("os.abort()", wait=False)
    dumps = dumps_by_pid(box, 2)
    assert "SIGABRT" in dumps[front.pid].trigger["reason"]


def test_from_outside_a_job_is_dumped_with_no_signal(box, job):
    members = [job("a", setup="contprof.start(dump_signal=None)"), job("b")]
    job("stranger", "theirs")
    summary = json.loads(box.fr_dump("--pid", str(members[1].pid), "--job", "--json").stdout)
    assert [process["pid"] for process in summary["processes"]] == [members[1].pid, members[0].pid]
    assert {dump.trigger["kind"] for dump in dumps_by_pid(box, 2).values()} == {"external"}


@pytest.mark.parametrize("parent_records", [True, False])
def test_children_and_siblings_are_one_job_and_other_programs_are_not(box, job, parent_records):
    stranger = box.spawn("contprof.start(); report(up=True); time.sleep(600)")
    stranger.value("up")
    launcher = box.spawn(f"""
        import multiprocessing

        def work(ready):
            contprof.start()
            ready.wait()
            time.sleep(600)

        if __name__ == "__main__":
            if {parent_records}:
                contprof.start()
            ready = multiprocessing.get_context("spawn").Barrier(3)
            workers = [multiprocessing.get_context(method).Process(target=work, args=(ready,))
                       for method in ("fork", "spawn")]
            for worker in workers:
                worker.start()
            ready.wait()
            report(pids=[worker.pid for worker in workers])
    """)
    pids = launcher.value("pids") + [launcher.pid] * parent_records
    os.kill(pids[0], signal.SIGUSR2)
    assert set(dumps_by_pid(box, len(pids))) == set(pids)
    assert ctl(box, launcher, "--job", "status").stdout.count("recording") == len(pids)


def test_pause_records_nothing_fires_nothing_and_shows_the_gap(box, job):
    member = job("before", setup="import torch; contprof.trigger_on(latency_ms=500)")
    assert "paused" in ctl(box, member, "pause").stdout
    member.order("contprof.mark('during'); contprof.observe('ttft', ms=900); torch.ones(1)")
    assert [mark.name for mark in member.dump().select("mark")] == ["before"]
    assert "torch is on" in ctl(box, member, "resume").stdout
    member.order("contprof.mark('after'); torch.zeros(1); time.sleep(0.3)")
    dump = member.dump()
    (gap,) = dump.select("gap")
    assert [mark.name for mark in dump.select("mark")] == ["before", "after"]
    assert dump.select("op", "aten::zeros") and not dump.select("op", "aten::ones")
    assert any(sample.start_ns > gap.end_ns for sample in dump.select("sample"))
    member.order("contprof.stop()")
    assert len(box.dumps()) == 2


def test_set_changes_the_programs_rules_and_adds_others(box, job):
    member = job("x", setup="contprof.trigger_on(latency_ms=9000, span='ttft', after_s=0)")

    def rules(*settings):
        lines = ctl(box, member, "set", *settings).stdout.split("\n")
        return sorted(line.removeprefix("  rule ") for line in lines if "rule" in line)

    assert rules("CONTPROF_LATENCY_MS=1s", "stall-s=30") == [
        "latency_ms=1000 span=ttft",
        "stall_s=30",
    ]
    assert "latency_ms=70 span=a b" in rules("latency_ms=70", "span=a b", "dump_dir=there")
    member.order("contprof.observe('ttft', ms=1500)")
    (path,) = wait_for(lambda: list(box.folder.glob("there/*.frd")))
    assert box.read(path).trigger["subject"]["limit_ms"] == 1000
    assert rules("latency_ms=off") == ["stall_s=30"]


def test_set_turns_sources_on_and_off_and_keeps_the_recording(box, job):
    member = job("kept", setup="import torch; contprof.start(sample_hz=0, torch='off')")
    ctl(box, member, "set", "sample_hz=200", "torch=auto")
    member.order("torch.ones(1); time.sleep(0.3)")
    assert "torch is off" in ctl(box, member, "set", "torch=off").stdout
    member.order("torch.zeros(1); contprof.start()")
    dump = member.dump()
    assert dump.select("sample") and dump.select("mark", "kept")
    assert dump.select("op", "aten::ones") and not dump.select("op", "aten::zeros")


def test_a_wrong_command_is_refused_whole(box, job):
    member = job("x")
    for words, cause in [
        (["halt"], "pause, resume"),
        (["set"], "NAME=VALUE"),
        (["set", "latency_ms", "5"], "NAME=VALUE"),
        (["set", "stall_s=5", "latency_ms=soon"], "latency_ms='soon'"),
        (["set", "latncy_ms=5"], "did you mean latency_ms"),
        (["set", "buffer=1GiB"], "at the program's start"),
        (["set", "on_dump=true"], "at the program's start"),
        (["set", "span=x"], "give a limit"),
        (["set", "latency_ms=5", "span=" + "x" * 3000], "2 KiB"),
    ]:
        assert cause in ctl(box, member, *words, status=2).stderr
    assert "rule" not in ctl(box, member, "status").stdout
    assert (
        "not recording" in box.contprof("ctl", "--pid", str(os.getpid()), "pause", status=1).stderr
    )


def test_a_command_that_is_not_answered_is_never_obeyed(box, job):
    stopped, hung = job("stopped"), job("hung")
    hung.order("report(hung=True); ctypes.PyDLL(None).sleep(600)", wait=False)
    hung.process.value("hung")
    os.kill(stopped.pid, signal.SIGSTOP)
    result = ctl(box, hung, "--job", "pause", status=1)
    assert f"{hung.pid}): paused" in result.stdout and "SIGCONT" in result.stderr
    os.kill(stopped.pid, signal.SIGCONT)
    assert "recording" in ctl(box, stopped, "status").stdout


def test_run_makes_its_command_one_job(box):
    script = box.script("report(**{sys.argv[1]: contprof.stats()['job']})")
    both = f"{sys.executable} {script} a; {sys.executable} {script} b"
    first, second = (box.contprof("run", "--", "sh", "-c", both).values for _ in range(2))
    assert first["a"] == first["b"] != second["a"]


def test_set_starts_and_ends_a_stream(box, job):
    member = job("before")
    ctl(box, member, "set", "stream_dir=stream")
    member.order("contprof.mark('during')")
    ctl(box, member, "set", "stream_dir=")
    member.order("contprof.mark('after')")
    events = box.chrome(box.folder / "stream")["traceEvents"]
    assert [event["name"] for event in events if event.get("cat") == "mark"] == ["during"]
