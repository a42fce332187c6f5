"""fr-dump --pid and --list, and what becomes of a killed process's ring."""

import json
import os
import signal
import sys

import pytest

from support.child import wait_for
from support.namespaces import contained

DEADLOCK = """
    def take_both(first, second):
        with contprof.span("transfer"), first:
            ready.wait()
            second.acquire()  # stuck

    contprof.start()
    contprof.mark("lead-up")
    a, b, ready = threading.Lock(), threading.Lock(), threading.Barrier(2)
    threading.Thread(target=take_both, args=(b, a), name="other").start()
    report(ring=contprof.stats()["ring"])
    take_both(a, b)
"""
IDLE = """
    contprof.start()
    contprof.mark(sys.argv[1])
    report(ring=contprof.stats()["ring"])
    time.sleep(600)
"""


def from_outside(box, pid, *more, **options):
    return json.loads(box.fr_dump("--pid", str(pid), "--json", *more, **options).stdout)


def killed(box, mark):
    process = box.spawn(IDLE, mark)
    process.value("ring")
    process.kill()
    return process.pid


def marks(box, path):
    return [mark.name for mark in box.read(path).select("mark")]


@pytest.mark.parametrize("fate", [None, signal.SIGSTOP, signal.SIGKILL])
def test_a_deadlock_is_dumped_with_its_stuck_line(box, fate):
    process = box.spawn(DEADLOCK)
    process.value("ring")
    lines = process.popen.args[1].read_text().split("\n")
    stuck = f"take_both (snippet0.py:{next(n for n, t in enumerate(lines, 1) if '# stuck' in t)})"

    def stuck_threads(summary):
        return {t["name"] for t in summary["threads"] if t["python"][:1] == [stuck]}

    wait_for(lambda: len(stuck_threads(from_outside(box, process.pid))) == 2)
    if fate:
        os.kill(process.pid, fate)
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WSTOPPED | os.WNOWAIT)
    summary = from_outside(box, process.pid)
    assert stuck_threads(summary) == {"MainThread", "other"}
    assert [work["name"] for work in summary["open"]] == ["transfer"] * 2
    trigger = summary["trigger"]
    assert (trigger["kind"], trigger["recovered"]) == ("external", fate == signal.SIGKILL)
    assert (summary["sources"]["python"], marks(box, summary["file"])) == ("on", ["lead-up"])
    assert stuck in box.fr_dump("--pid", str(process.pid)).stdout
    assert process.so_far().stderr == ""


def test_a_hang_longer_than_the_window_keeps_its_lead_up(box):
    process = box.spawn(DEADLOCK, env={"CONTPROF_WINDOW": "1s"})
    process.value("ring")
    wait_for(lambda: any(w["ms"] > 1200 for w in from_outside(box, process.pid)["open"]))
    assert marks(box, from_outside(box, process.pid)["file"]) == ["lead-up"]


def test_a_conversion_leaves_only_its_output(box):
    process = box.spawn(IDLE, "here")
    process.value("ring")
    (box.folder / "tmp").mkdir()
    box.fr_dump("--pid", str(process.pid), "-o", "t.json", env={"TMPDIR": box.folder / "tmp"})
    assert '"here"' in (box.folder / "t.json").read_text()
    assert box.dumps() == list((box.folder / "tmp").iterdir()) == []


def test_a_running_ring_is_found_wherever_it_is_and_a_dead_one_by_its_folder(box):
    process = box.spawn(IDLE, "far")
    path = process.value("ring")
    unaware = {"CONTPROF_RING_DIR": None}
    assert from_outside(box, process.pid, env=unaware)["pid"] == process.pid
    process.kill()
    box.only_dump().unlink()
    assert "--ring-dir" in box.fr_dump("--pid", str(process.pid), env=unaware, status=1).stderr
    assert from_outside(box, process.pid, "--ring-dir", box.ring_dir, env=unaware)["events"]["mark"]
    assert box.summary(path)["trigger"]["recovered"]


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["--pid", str(os.getpid())], 1, "is not recording"),
        (["--pid", "2147483647"], 1, "there is no process"),
        (["--pid", "0"], 2, "--pid"),
        (["--pid", "serve.py"], 2, "--pid"),
        (["--job"], 2, "--pid"),
        (["--list", "--pid", "1"], 2, "--pid"),
        (["--list", "nowhere"], 1, "not a folder"),
        (["empty.ring"], 1, "no ring has its size"),
        (["foreign.ring"], 1, "not a contprof ring"),
        (["newer.ring"], 1, "ring version 9"),
        (["resized.ring"], 1, "layout"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(box, arguments, status, words):
    starts = {"foreign": b"ELF", "newer": b"contring\x09", "resized": b"contring\x02"}
    for name, start in starts.items():
        (box.folder / f"{name}.ring").write_bytes(start.ljust(1 << 20, b"\0"))
    (box.folder / "empty.ring").touch()
    assert words in box.fr_dump(*arguments, status=status).stderr


def test_the_list_shows_live_stopped_and_dead_rings_and_dumps(box):
    live, stopped, dead = processes = [box.spawn(IDLE, "x") for _ in range(3)]
    for process in processes:
        process.value("ring")
    os.kill(stopped.pid, signal.SIGSTOP)
    os.waitpid(stopped.pid, os.WUNTRACED)
    dead.kill()
    os.kill(live.pid, signal.SIGUSR2)
    (dump,) = wait_for(box.dumps)
    listing = json.loads(box.fr_dump("--list", "--json").stdout)
    ours = {r["pid"]: r["state"] for r in listing["rings"] if str(box.folder) in str(r["path"])}
    assert ours == {live.pid: "live", stopped.pid: "stopped", dead.pid: "dead"}
    assert [(d["path"], d["trigger"]["kind"]) for d in listing["dumps"]] == [(str(dump), "signal")]
    text = box.fr_dump("--list").stdout
    assert str(dump) in text and f"{dead.pid}  dead" in text


def test_the_next_start_turns_dead_rings_into_dumps_and_leaves_live_ones(box):
    live = box.spawn(IDLE, "live")
    live_ring = live.value("ring")
    os.kill(live.pid, signal.SIGSTOP)
    pids = [killed(box, f"life {n}") for n in range(3)]
    (box.ring_dir / "contprof-1-00000000000000aa.ring").write_bytes(bytes(4096))
    (foreign := box.ring_dir / "contprof-1-00000000000000bb.ring").write_bytes(b"not ours")
    result = box.run("contprof.start()")
    assert {str(path) for path in box.ring_dir.iterdir()} == {live_ring, str(foreign)}
    dumps = [box.read(path) for path in box.dumps()]
    assert [(d.header["pid"], d.select("mark")[0].name) for d in dumps] == [
        (pid, f"life {n}") for n, pid in enumerate(pids)
    ]
    assert {(d.trigger["kind"], d.trigger["recovered"]) for d in dumps} == {("crash", True)}
    (line,) = result.said
    assert f"pid {pids[-1]}" in line and "SIGKILL" in line
    assert marks(box, from_outside(box, pids[0])["file"]) == ["life 0"]


def test_processes_that_start_together_recover_a_ring_once(box):
    killed(box, "once")
    for process in [box.spawn("contprof.start()") for _ in range(6)]:
        process.wait()
    assert marks(box, box.only_dump()) == ["once"]


def test_a_crash_loop_with_no_room_for_dumps_keeps_only_the_newest_ring(box):
    box.dump_dir.touch()
    pids = [killed(box, "x") for _ in range(4)]
    result = box.run("contprof.start()")
    (ring,) = box.ring_dir.iterdir()
    assert ring.name.startswith(f"contprof-{pids[-1]}-") and str(ring) in result.stderr


def test_a_ring_left_by_exec_is_freed_and_is_no_crash(box):
    box.run("contprof.start(); os.execlp('true', 'true')")
    second = box.script("contprof.start()")
    result = box.run(f"""
        import posix

        contprof.start()
        posix.execv(sys.executable, [sys.executable, "{second}"])
    """)
    assert (result.stderr, box.dumps(), list(box.ring_dir.iterdir())) == ("", [], [])


def test_containers_whose_pids_collide_leave_each_other_alone(box):
    script = box.script(IDLE)
    first = box.launch(*contained(sys.executable, script, "first"))
    first_ring = first.value("ring")
    second = box.launch(*contained(sys.executable, script, "second"))
    second_ring = second.value("ring")
    assert "contprof-1-" in first_ring and "contprof-1-" in second_ring
    assert "several containers" in box.fr_dump("--pid", "1", status=1).stderr
    assert marks(box, from_outside(box, first.pid, "--job")["file"]) == ["first"]
    box.only_dump().unlink()

    second.kill()
    wait_for(lambda: " dead " in box.fr_dump("--list").stdout)
    box.launch(*contained(sys.executable, box.script("contprof.start()"))).wait()
    assert [str(path) for path in box.ring_dir.iterdir()] == [first_ring]
    assert marks(box, box.only_dump()) == ["second"]


def test_rings_killed_at_random_moments_are_whole(box):
    values = box.launch(sys.executable, "-m", "soak.kills", "6", "1").wait().values
    assert values["recovered"] >= 4 and values["events"] > 1000 and values["rings_left"] == []
