"""The process's own counters, against what the kernel says."""

import os
from pathlib import Path

import pytest

MIB = 1 << 20


def values(dump, name):
    return [event.args["value"] for event in dump.select("counter", name)]


def test_memory_and_faults_follow_the_process_and_rest_with_it(box):
    result = box.run("""
        import mmap, resource

        def truth():
            usage = resource.getrusage(resource.RUSAGE_SELF)
            pages = int(open("/proc/self/statm").read().split()[1])
            return [pages * mmap.PAGESIZE, usage.ru_minflt, usage.ru_majflt]

        contprof.start(buffer="4MiB", sample_hz=0)
        memory = mmap.mmap(-1, 64 << 20, flags=mmap.MAP_PRIVATE)
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        time.sleep(0.5)
        with contprof.span("resting"):
            time.sleep(1)
        with contprof.span("growing"):
            memory[:: mmap.PAGESIZE] = bytes(len(memory) // mmap.PAGESIZE)
        time.sleep(0.3)
        report(before=truth(), path=contprof.dump(), after=truth())
    """)
    dump = box.read()
    resting, growing = dump.select("span")
    names = ["rss_bytes", "minor_faults", "major_faults"]
    truths = zip(names, result.values["before"], result.values["after"], [MIB, 0, 0], strict=True)
    for name, before, after, slack in truths:
        assert min(before, after) - slack <= values(dump, name)[-1] <= max(before, after) + slack
    for name, growth in (
        ("rss_bytes", 64 * MIB),
        ("minor_faults", 64 * MIB // os.sysconf("SC_PAGESIZE")),
    ):
        events = dump.select("counter", name)
        # Of all the readings at rest only the last is written, which dates the change.
        *_, last = quiet = [e for e in events if resting.start_ns < e.end_ns < growing.start_ns]
        assert len(quiet) <= 2
        assert events[-1].args["value"] - last.args["value"] == pytest.approx(growth, rel=0.05)
    assert dump.header["sources"]["counters"].startswith("on")


def test_a_program_that_closes_all_descriptors_keeps_the_files_that_get_their_numbers(box):
    result = box.run("""
        contprof.start(sample_hz=0)
        contprof.dump().unlink()  # so that all threads are at rest
        os.closerange(3, 64)
        files = [open(__file__) for _ in range(8)]
        are_open = lambda: all(os.path.exists(f"/proc/self/fd/{file.fileno()}") for file in files)
        if (child := os.fork()) == 0:
            os._exit(are_open())
        report(in_child=os.waitpid(child, 0)[1] >> 8)
        memory = b"x" * (64 << 20)
        contprof.dump()
        contprof.start(sample_hz=0, window="1m")
        contprof.stop()
        report(after_stop=are_open())
    """)
    assert result.values == {"in_child": 1, "after_stop": True}
    sizes = values(box.read(), "rss_bytes")
    assert sizes[-1] - sizes[0] > 60 * MIB


def test_switched_off_there_is_no_thread_and_no_counter(box):
    result = box.run("""
        import pathlib
        contprof.start(counters=False)
        contprof.dump()
        report(names=[path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")])
    """)
    dump = box.read()
    assert "contprof-count\n" not in result.values["names"] and dump.select("counter") == []
    assert dump.header["sources"]["counters"] == "off: counters=off"


@pytest.fixture
def nested_cgroup():
    """A cgroup with no quota, inside one that has 3% of a CPU, which even a busy machine gives."""
    v1, v2 = Path("/sys/fs/cgroup/cpu"), Path("/sys/fs/cgroup")
    outer = (v1 if (v1 / "cpu.cfs_quota_us").exists() else v2) / f"contprof-test-{os.getpid()}"
    inner = outer / "inner"
    try:
        try:
            inner.mkdir(parents=True)
            quota = outer / ("cpu.cfs_quota_us" if outer.parent == v1 else "cpu.max")
            with quota.open("r+") as file:
                file.write("3000")
        except OSError as error:
            pytest.skip(f"no cgroup with a quota can be made here: {error}")
        yield inner
    finally:
        for folder in inner, outer:
            if folder.exists():
                folder.rmdir()


def test_throttling_is_placed_in_the_span_that_suffered_it(nested_cgroup, box):
    box.run(
        """
        import pathlib
        contprof.start(sample_hz=0)
        join = lambda cgroup: pathlib.Path(cgroup, "cgroup.procs").write_text(str(os.getpid()))
        join(sys.argv[1])
        time.sleep(1.5)
        with contprof.span("busy"):
            until = time.thread_time() + 0.03
            while time.thread_time() < until:
                pass
        join(sys.argv[2])
        contprof.dump()
        """,
        nested_cgroup,
        nested_cgroup.parent.parent,
    )
    dump = box.read()
    (busy,) = dump.select("span")
    events = dump.select("counter", "cgroup_throttled_ms")
    before = [e.args["value"] for e in events if e.end_ns <= busy.start_ns]
    assert len([e for e in events if busy.start_ns < e.end_ns < busy.end_ns]) >= 2
    assert events[-1].args["value"] - before[-1] > 100
    assert values(dump, "cgroup_throttled_ms") == sorted(values(dump, "cgroup_throttled_ms"))
