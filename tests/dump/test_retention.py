"""dump_max and on_dump."""

import signal
import sys

import pytest

from support.child import wait_for


def test_dump_max_deletes_recovered_rings_and_repeats_first_and_whole_incidents(box):
    box.dump_dir.mkdir()
    keepsakes = [box.dump_dir / name for name in ("keepsake.txt", "my-own.frd")]
    for path in keepsakes:
        path.write_bytes(bytes(100_000))
    box.run("contprof.start(); contprof.dump('old and unique')")
    box.run("contprof.start(); os.kill(os.getpid(), 9)", status=-signal.SIGKILL)
    result = box.run("""
        import random

        contprof.start(dump_max="60KiB", sample_hz=0)
        for n in range(100):
            contprof.mark(random.Random(n).randbytes(24).hex())
        if (child := os.fork()) == 0:
            contprof.mark("child")
            open("up", "w")
            wait_for(lambda: os.path.exists("over"))
            os._exit(0)
        wait_for(lambda: os.path.exists("up"))
        paths = []
        for _ in range(16):
            paths.append(contprof.dump("storm"))
            wait_for(lambda: open("logs/5.err").read().count("(peer") == len(paths))
        open("over", "w")
        os.wait()
        report(paths=paths)
    """)
    dumps = {str(path): box.read(path) for path in box.dumps() if path not in keepsakes}
    first, *repeats = result.values["paths"]
    kept = [path in dumps for path in repeats]
    assert first in dumps and kept == sorted(kept) and not kept[0] and kept[-1]
    triggers = [dump.trigger for dump in dumps.values()]
    assert triggers[0]["reason"] == "old and unique" and not any(t["recovered"] for t in triggers)
    incidents = [trigger["incident"] for trigger in triggers[1:]]
    assert all(incidents.count(incident) == 2 for incident in incidents)
    assert sum(path.stat().st_size for path in box.dump_dir.glob("contprof-*")) <= 60 << 10
    assert all(path.exists() for path in keepsakes)


@pytest.mark.parametrize(
    "command", ["cp -t copies", "cp {path} copies", 'cp "{path}" copies', 'cp "$1" copies']
)
def test_a_command_gets_the_path_whatever_is_in_it(box, command):
    (box.folder / "copies").mkdir()
    folder = box.folder / "a b; $(touch oops) 'c' \"d\""
    env = {"CONTPROF_ON_DUMP": command, "CONTPROF_DUMP_DIR": folder}
    result = box.run("contprof.start(); contprof.dump()", env=env)
    (copy,) = (box.folder / "copies").iterdir()
    assert copy.read_bytes() == (folder / copy.name).read_bytes()
    assert result.warnings == [] and not (box.folder / "oops").exists()


def test_a_command_is_no_child_and_shares_no_descriptor_or_stdout(box):
    result = box.run("""
        import signal

        deaths = []
        signal.signal(signal.SIGCHLD, lambda *_: deaths.append(1))
        os.dup2(os.pipe()[0], 77)
        contprof.start(on_dump="ls /proc/self/fd > seen; echo noise; exit 3; :")
        for _ in range(3):
            contprof.dump()
        try:
            os.wait()
        except ChildProcessError:
            contprof.stop()
            report(deaths=deaths, seen=open("seen").read().split())
    """)
    assert result.values == {"deaths": [], "seen": ["0", "1", "2", "3"]}
    (warning,) = result.warnings
    assert "status 3" in warning and "noise" not in result.stdout


def test_a_command_runs_for_a_crash_and_for_a_recovered_ring(box):
    env = {"CONTPROF_ON_DUMP": "echo >> uploaded"}
    box.run("contprof.start(); os.kill(os.getpid(), 9)", status=-signal.SIGKILL, env=env)
    box.run("contprof.start(); os.abort()", status=-signal.SIGABRT, env=env)
    uploaded = box.folder / "uploaded"
    wait_for(lambda: uploaded.exists() and len(uploaded.read_text().split()) == 2)
    assert sorted(uploaded.read_text().split()) == sorted(map(str, box.dumps()))


def test_a_callback_gets_every_dump_even_if_it_raises_or_the_program_ends(box):
    result = box.run("""
        def upload(path):
            print(path.exists(), path)
            raise OSError("no route")

        contprof.start(on_dump=upload)
        contprof.trigger_on(latency_ms=10, after_s=3600)
        contprof.dump()
        contprof.dump()
        contprof.observe("ttft", ms=20)
    """)
    assert sorted(result.stdout.splitlines()) == [f"True {path}" for path in sorted(box.dumps())]
    (warning,) = result.warnings
    assert "no route" in warning and len(box.dumps()) == 3


def test_a_callbacks_thread_takes_no_signal_and_outlasts_os_exit(box):
    result = box.run("""
        import signal

        contprof.start(on_dump=lambda path: time.sleep(0.2) or report(uploaded=path))
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(0.1)
        signal.sigwait([signal.SIGTERM])
        contprof.dump()
        os._exit(0)
    """)
    assert result.values == {"uploaded": str(box.only_dump())}


def test_only_dumps_and_rings_under_the_names_that_we_gave_them_are_deleted(box):
    result = box.run("""
        import shutil

        contprof.start(dump_max="1KiB")
        ours, ring = contprof.dump(), contprof.stats()["ring"]
        changes = [("-call", "-keep"), (".frd", ".old.frd"), ("contprof-", "contprof-bug-")]
        users = [shutil.copy(ours, ours.with_name(ours.name.replace(*one))) for one in changes]
        users.append(ours.with_name(ours.name.replace("-20", "-21")))
        users[-1].write_text("notes")
        users.append(shutil.copy(ring, ring.replace(".ring", "-copy.ring")))
        contprof.dump("another")
        contprof.stop(), contprof.start()
        report(ours=ours.exists(), users=[os.path.exists(path) for path in users])
    """)
    assert result.values == {"ours": False, "users": [True] * 5}


@pytest.mark.parametrize("hook", ["'echo {path} >> theirs.log'", "note"])
def test_a_dead_rings_dump_goes_to_its_own_folder_and_waits_for_its_own_hook(box, hook):
    theirs = box.script(f"""
        def note(path):
            print(path, file=open("theirs.log", "a"), flush=True)

        contprof.start(dump_dir="theirs", dump_mode=0o640, on_dump={hook})
        sys.argv[1:] and os.kill(os.getpid(), 9)
    """)
    box.launch(sys.executable, theirs, "die").wait(-9)
    box.run("contprof.start(on_dump='touch ours.log')")
    (dump,) = box.folder.glob("theirs/*.frd")
    assert dump.stat().st_mode & 0o777 == 0o640 and box.read(dump).trigger["recovered"]
    assert box.dumps() == [] and list(box.folder.glob("*.log")) == []
    for _ in range(2):
        box.launch(sys.executable, theirs).wait()
    assert (box.folder / "theirs.log").read_text() == f"{dump}\n"
    assert list(dump.parent.iterdir()) == [dump]


def test_programs_of_one_name_that_share_a_folder_each_get_their_own_dumps(box):
    code = box.script("""
        contprof.start(on_dump=lambda path: print(path))
        sys.argv[1:] and os.kill(os.getpid(), 9)
    """).read_text()
    train, serve = (box.folder / name / "main.py" for name in ("train", "serve"))
    for script in (train, serve):
        script.parent.mkdir()
        script.write_text(code)
    box.launch(sys.executable, train, "die").wait(-9)
    assert box.launch(sys.executable, serve).wait().stdout == ""
    assert box.launch(sys.executable, train).wait().stdout == f"{box.only_dump()}\n"
