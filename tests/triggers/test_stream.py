"""Continuous mode: what reaches the files, and what happens when the disk or the clock fails."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import lz4.frame
import msgpack
import pytest

from support.child import wait_for
from support.chrome_trace import assert_strictly_nested, slices
from support.perfetto_import import Perfetto
from support.sandbox import NO_EVENTS_OF_ITS_OWN

TESTS = Path(__file__).parents[1]
HELPERS = """
import ctypes

def stream():
    return contprof.stats()["stream"]

def caught_up():
    began = time.monotonic()
    wait_for(lambda: time.monotonic() - began > stream()["behind_s"] + 0.01)

def fault(name, value):
    ctypes.c_int.in_dll(ctypes.CDLL(None), name).value = value

def flood(count):
    for number in range(count):
        contprof.mark("flood", text=os.urandom(40).hex())

if True:
"""


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    library = tmp_path_factory.mktemp("faults") / "faults.so"
    source = TESTS / "support" / "stream_faults.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    return {"LD_PRELOAD": library}


@pytest.fixture
def folder(box):
    box.environment["CONTPROF_STREAM_DIR"] = str(box.folder / "stream")
    box.environment |= NO_EVENTS_OF_ITS_OWN
    return box.folder / "stream"


def files(folder, lane="*"):
    return sorted(folder.glob(f"stream-*-{lane}.frd"), key=lambda path: path.name.split("-")[-2])


def values_in(path):
    with lz4.frame.open(path) as file:
        return list(msgpack.Unpacker(file))


def events_in(paths):
    blocks = [value for path in paths for value in values_in(path) if value["type"] == "events"]
    return sum(block["count"] for block in blocks if block["lane"] != "open")


def ops_by_the_recipe(path):
    text = (TESTS.parent / "docs" / "format.md").read_text()
    (recipe,) = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    return subprocess.check_output([sys.executable, "-c", recipe, path]).splitlines()


def test_every_event_arrives_once_across_threads_and_files(box, folder):
    program = """
        import torch
        contprof.start(stream_max="16MiB", buffer="128MiB")

        def work(thread):
            x = torch.ones(1)
            for batch in range(20):
                with contprof.span("batch", id=thread * 20 + batch):
                    for _ in range(1500):
                        x.sin()
                    time.sleep(0.02)

        with contprof.span("all"):
            threads = [threading.Thread(target=work, args=[n], name=f"w{n}") for n in range(3)]
            [thread.start() for thread in threads]
            [thread.join() for thread in threads]
    """
    assert box.run(program).said == []
    assert len(files(folder, "detail")) > 1
    assert sum(len(ops_by_the_recipe(path)) for path in files(folder)) >= 90_000
    alone = [box.summary(path) for path in files(folder)]
    whole = box.summary(folder)
    assert sum(one["events"].get("op", 0) for one in alone) >= whole["events"]["op"]
    assert sum(whole["events"].values()) == events_in(files(folder))
    assert whole["lost"]["stream_dropped"] == 0 and whole["warnings"] == whole["open"] == []
    assert [part["held"] for part in whole["parts"]] == ["overview and detail"]

    trace = box.chrome(folder)
    assert_strictly_nested(trace)
    assert sum(op.name == "aten::sin" for op in slices(trace, "cpu_op")) == 90_000
    spans = slices(trace, "user_annotation")
    assert sorted(span.args["id"] for span in spans if span.name == "batch") == list(range(60))
    assert "w2" in box.fr_dump(folder, "--to", "chrome").stdout

    documented = set(re.findall(r"`(\w+)`", (TESTS.parent / "docs" / "format.md").read_text()))
    for value in values_in(files(folder, "overview")[-1]):
        assert {value["type"], *value, *(key for s in value.get("whole", []) for key in s)} <= (
            documented
        )


def test_a_hang_is_in_the_file_being_written_and_in_one_left_by_a_kill(box, folder):
    process = box.spawn(
        HELPERS
        + """
        def stuck():
            with contprof.span("hang", id=7):
                time.sleep(0.1)
                caught_up()
                report(ready=True)
                time.sleep(600)

        contprof.start()
        with contprof.span("done"):
            caught_up()
        stuck()
    """
    )
    process.value("ready")
    first_end = box.summary(folder)["end_ns"]
    wait_for(lambda: box.summary(folder)["end_ns"] > first_end + 1.5e9)
    process.kill()
    (overview,) = files(folder, "overview")
    assert values_in(overview)[-1]["type"] == "checkpoint"
    for source in [folder, overview]:
        summary = box.summary(source)
        assert [(work["name"], work["args"]) for work in summary["open"]] == [("hang", "id=7")]
        assert summary["events"]["span"] == 2 and summary["warnings"] == []
    frames = [s for s in slices(box.chrome(folder), "python_sample") if "stuck" in s.name]
    assert max(frame.end_ns for frame in frames) + summary["begin_ns"] > summary["end_ns"] - 1e9
    with Perfetto(box.chrome_file(folder)) as perfetto:
        assert perfetto.problems() == []

    overview.write_bytes(overview.read_bytes()[:-9])  # as if the kill had come inside a write
    summary = box.summary(overview)
    assert summary["open"][0]["name"] == "hang" and "cut short" in summary["warnings"][0]


def test_the_folder_stays_within_its_limit_and_detail_goes_first(box, folder):
    folder.mkdir()
    others = [folder / "notes.txt", folder / "stream-mine-1-x-2026Z-1-detail.frd"]
    for path in others:
        path.write_bytes(bytes(2 << 20))
    program = (
        HELPERS
        + """
        import torch
        contprof.start(stream_max="1MiB", dump_max="1MiB", dump_dir=sys.argv[1])
        contprof.mark("first")
        caught_up()
        report(dump=str(contprof.dump()))
        x = torch.ones(1)
        while stream()["bytes"] < 2 << 20:
            for _ in range(2000):
                x.sin()
    """
    )
    processes = [box.spawn(program, folder) for _ in range(2)]
    results = [process.wait() for process in processes]
    ours = set(files(folder)) - set(others)
    assert 1 << 19 < sum(path.stat().st_size for path in ours) <= 1 << 20
    assert all(path.exists() for path in [*others, *(Path(r.values["dump"]) for r in results)])

    summary = json.loads(box.fr_dump(folder, "--last", "1h", "--json").stdout)
    assert len(summary["processes"]) == 2
    for process in summary["processes"]:
        assert process["events"]["mark"] == 1 and process["parts"][0]["held"] == "overview only"
        assert process["held_s"]["detail"] < process["held_s"]["overview"]
    assert box.summary(folder)["trigger"]["kind"] == "call"  # without a range, the dumps count


def test_old_files_go_also_those_of_earlier_runs_but_not_a_users_copy(box, folder):
    box.run("contprof.start()")
    old = files(folder)
    box.run("contprof.start()")
    copy = folder / old[0].name.replace("stream-", "stream-keep-")
    copy.write_bytes(old[0].read_bytes())
    for path in (*old, copy):
        os.utime(path, (time.time() - 7200,) * 2)
    recent = set(files(folder)) - set(old)
    box.run("contprof.start(stream_age='1h')")
    assert copy in recent and recent < set(files(folder))
    assert not any(path.exists() for path in old)


@pytest.mark.parametrize(
    ("damage", "mend", "cause"),
    [
        ("fault('disk', 2)", "fault('disk', 0)", "No space left"),
        ("os.rename(DIR, 'old'); open(DIR, 'w').close()", "os.remove(DIR)", "[Nn]ot a directory"),
    ],
    ids=["full", "replaced by a file"],
)
def test_a_failing_folder_drops_counts_warns_once_and_recovers(
    box, folder, faults, damage, mend, cause
):
    program = f"""
        DIR = os.environ["CONTPROF_STREAM_DIR"]
        contprof.start(sample_hz=0)
        contprof.mark("before")
        caught_up()
        {damage}
        wait_for(lambda: stream()["error"])
        flood(500)
        wait_for(lambda: stream()["dropped"] == 500)
        {mend}
        caught_up()
        contprof.mark("after")
        report(lost=contprof.stats()["lost"]["stream_dropped"], error=stream()["error"])
    """
    result = box.run(HELPERS + program, env=faults)
    assert len(result.said) == 1 and re.search(cause, result.said[0])
    assert result.values == {"lost": 500, "error": None}
    paths = files(folder) + files(box.folder / "old")
    summary = json.loads(box.fr_dump(*paths, "--json").stdout)
    assert summary["lost"]["stream_dropped"] == 500 and summary["warnings"] == []
    assert summary["events"] == {"mark": 2} and events_in(paths) == 2
    assert "incomplete" in [part["held"] for part in summary["parts"]]


def test_a_folder_that_vanishes_is_made_again(box, folder):
    program = """
        contprof.start()
        caught_up()
        os.rename(os.environ["CONTPROF_STREAM_DIR"], "gone")
        caught_up()
        contprof.mark("after")
    """
    (warning,) = box.run(HELPERS + program).said
    assert "made again" in warning and box.summary(folder)["events"]["mark"] == 1


def test_a_stuck_disk_holds_up_neither_the_program_nor_its_exit(box, folder, faults):
    program = """
        contprof.start(buffer="1MiB", sample_hz=0)
        fault("disk", 1)
        wait_for(lambda: stream()["behind_s"] > 1.5)
        flood(30_000)
        wait_for(lambda: contprof.stats()["lost"]["stream_dropped"] > 0)
        fault("disk", 0)
        caught_up()
        caught_up()
        report(**stream())
        fault("disk", 1)
    """
    result = box.run(HELPERS + program, env=faults)
    counts, summary = result.values, box.summary(folder)
    assert counts["events"] + counts["dropped"] == 30_000
    assert summary["events"] == {"mark": counts["events"]}
    assert summary["lost"]["stream_dropped"] == counts["dropped"]
    assert ["not keeping up" in line for line in result.said] == [True, False]
    assert "stuck" in result.said[1] and not list(box.ring_dir.iterdir())


@pytest.mark.parametrize("step_s", [-3600, 30 * 86400])
def test_a_stepped_clock_stretches_nothing_and_deletes_nothing(box, folder, faults, step_s):
    program = f"""
        contprof.start()
        contprof.mark("before")
        caught_up()
        with contprof.span("across"):
            fault("clock_step_s", {step_s})
            caught_up()
            contprof.mark("after")
        report(now=time.time_ns())
    """
    result = box.run(HELPERS + program, env=faults)
    sides = box.summary(folder)["processes"]
    # The recorder adds a mark and a line of its own, if it sees the step before the exit.
    marks = [side["events"]["mark"] for side in sides]
    assert marks in ([1, 1], [1, 2], [2, 1]) and len(result.said) == sum(marks) - 2
    assert all(span["max_ms"] < 600e3 for side in sides for span in side["top_spans"])
    last = json.loads(box.fr_dump(folder, "--last", "10m", "--json").stdout)
    assert "processes" not in last and abs(last["end_ns"] - result.values["now"]) < 600e9
