import importlib.util
import signal
import stat
import subprocess
import sys

import pytest

from support.sandbox import CONTPROF, FR_DUMP


def test_the_ring_is_private_and_gone_at_exit(box):
    process = box.spawn("""
        os.umask(0)
        contprof.start(buffer="4MiB")
        report(ring=contprof.stats()["ring"])
        wait_for(lambda: os.path.exists("go"))
    """)
    path = process.value("ring")
    (ring,) = box.ring_dir.iterdir()
    assert str(ring) == path
    assert (stat.S_IMODE(ring.stat().st_mode), ring.stat().st_size) == (0o600, 4 << 20)
    (box.folder / "go").touch()
    assert process.wait().stderr == ""
    assert not ring.exists() and not box.dump_dir.exists()


def test_start_again_keeps_the_recording_unless_an_option_changes(box):
    result = box.run("""
        contprof.trigger_on(latency_ms=10)
        contprof.mark("first")
        contprof.start()
        contprof.start(buffer="32MiB")
        contprof.dump()
        contprof.start(buffer="2MiB")
        contprof.observe("second", ms=20)
        report(rings=os.listdir("rings"))
    """)
    before, after = map(box.read, box.dumps())
    assert [mark.name for mark in before.select("mark")] == ["first"]
    assert (after.select("mark"), after.trigger["subject"]["name"]) == ([], "second")
    (line,) = result.warnings
    assert "begins again" in line and len(result.values["rings"]) == 1


def test_a_restart_that_fails_keeps_the_old_recording(box):
    result = box.run("""
        contprof.start()
        contprof.mark("kept")
        try:
            contprof.start(ring_dir=__file__ + "/rings")
        except OSError as error:
            report(error=error)
        contprof.dump()
    """)
    assert "ring_dir" in result.values["error"]
    assert len(box.read().select("mark", "kept")) == 1


def test_stop_gives_everything_back_even_while_other_threads_record(box):
    result = box.run("""
        def work():
            while True:
                with contprof.span("work"):
                    contprof.step()
                    time.sleep(0)

        def held():
            return [len(os.listdir(path)) for path in ("/proc/self/task", "/proc/self/fd", "rings")]

        for _ in range(2):
            threading.Thread(target=work, daemon=True).start()
        before = held()
        for _ in range(25):
            contprof.start(buffer="1MiB")
            time.sleep(0.002)
            contprof.stop()
        contprof.stop()
        wait_for(lambda: held() == before)
        report(**contprof.stats())
    """)
    assert (result.values, result.stderr) == ({"running": False}, "")


def test_forks_during_dumps_and_restarts_never_hang(box):
    result = box.run("""
        def meddle():
            while not done:
                contprof.start(buffer="1MiB")
                contprof.dump()
                contprof.stop()

        done, statuses = False, set()
        thread = threading.Thread(target=meddle)
        thread.start()
        for _ in range(40):
            if (child := os.fork()) == 0:
                contprof.start(buffer="1MiB")
                path = contprof.dump()
                contprof.stop()
                os._exit(0 if path else 1)
            statuses.add(os.waitpid(child, 0)[1])
        done = True
        report(statuses=list(statuses))
    """)
    assert (result.values["statuses"], list(box.ring_dir.iterdir())) == ([0], [])


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_multiprocessing_worker_leaves_its_dump_and_no_ring(box, method):
    result = box.run(f"""
        import multiprocessing

        def work():
            contprof.trigger_on(latency_ms=10, after_s=3600)
            contprof.observe("in worker", ms=20)

        if __name__ == "__main__":
            contprof.start()
            worker = multiprocessing.get_context("{method}").Process(target=work)
            worker.start()
            worker.join()
            report(pid=worker.pid, status=worker.exitcode)
    """)
    (dump,) = (dump for dump in map(box.read, box.dumps()) if dump.trigger["kind"] == "latency")
    assert result.values == {"pid": dump.header["pid"], "status": 0}
    assert list(box.ring_dir.iterdir()) == []


@pytest.mark.parametrize(
    "work",
    [
        'with contprof.span("work", value=Slow()): contprof.step()',
        "contprof.counter(Slow(), Slow())",
        "contprof.dump()",
        "contprof.stats()",
    ],
)
def test_busy_daemon_threads_do_not_spoil_the_exit(box, work):
    code = f"""
        class Slow(os.PathLike):
            # Gives up the GIL inside contprof, where the exit then finds the thread.
            def __fspath__(self):
                time.sleep(0.001)
                return "slow"

            def __float__(self):
                time.sleep(0.001)
                return 1.0

        class Lingers:
            def __del__(self, sleep=time.sleep):
                sleep(0.1)

        def forever():
            while True:
                {work}

        contprof.start(sample_hz=1000)
        for _ in range(3):
            threading.Thread(target=forever, daemon=True).start()
        time.sleep(0.1)
        sys.modules["lingers"] = Lingers()
        sys.exit(5)
    """
    assert "Traceback" not in box.run(code, status=5).stderr
    assert list(box.ring_dir.iterdir()) == list(box.dump_dir.glob(".*")) == []


def test_a_hook_that_fails_is_said_once_and_fails_no_import(box):
    (box.folder / "torch").mkdir()
    (box.folder / "torch" / "__init__.py").write_text(
        "import sys\n"
        "sys.modules['torch.autograd.profiler'] = type('Odd', (), {'__getattr__': None})()\n"
        "import torch.a, torch.b"
    )
    for name in "ab":
        (box.folder / "torch" / f"{name}.py").touch()
    (line,) = box.run("contprof.start(); import torch").said
    assert "part of torch is not recorded (TypeError" in line


def test_run_records_an_unchanged_program_and_keeps_its_pid_and_status(box):
    script = box.script(
        """
        import os, signal, sys
        from support.child import report

        report(pid=os.getpid(), arguments=sys.argv[1:], path=sys.path)
        signal.raise_signal(signal.SIGUSR2)
        sys.exit(7)
        """,
        prelude=False,
    )
    result = box.contprof(
        "run", "--window", "7s", "--", sys.executable, script, "--window", "secret", status=7
    )
    assert (result.values["pid"], result.values["arguments"]) == (
        result.pid,
        ["--window", "secret"],
    )
    assert not any("_bootstrap" in entry for entry in result.values["path"])
    header = box.read().header
    assert (header["pid"], header["window_s"], header["program"]) == (result.pid, 7, script.name)


def test_run_sets_a_rule_in_a_python_that_a_shell_starts(box):
    box.script('contprof.observe("ttft", ms=900)').rename(box.folder / "serve.py")
    box.contprof("run", "--latency-ms", "500", "--", "sh", "-c", "python -m serve; true")
    dump = box.read()
    assert (dump.header["program"], dump.trigger["kind"]) == ("serve", "latency")


def test_run_takes_a_folder_from_where_it_is_typed(box):
    command = "cd logs; python -c 'import contprof; contprof.dump()'"
    box.contprof("run", "--dump-dir", "dumps", "--stream-dir", "off", "--", "sh", "-c", command)
    assert box.read().trigger["kind"] == "call" and not list(box.folder.rglob("off"))


def test_run_still_runs_the_users_sitecustomize(box):
    (box.folder / "sitecustomize.py").write_text("MINE = True")
    code = "import contprof, sitecustomize; print(sitecustomize.MINE, contprof.stats()['running'])"
    result = box.contprof("run", "--", sys.executable, "-c", code, env={"PYTHONPATH": box.folder})
    assert (result.stdout, result.stderr) == ("True True\n", "")


def test_run_runs_the_program_even_if_it_cannot_record(box):
    result = box.contprof(
        "run", "--ring-dir", CONTPROF / "x", "--", sys.executable, "-c", "print(1)"
    )
    (line,) = result.said
    assert result.stdout == "1\n" and "is not recorded" in line


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["--", "sh", "-c", "kill -PIPE $$"], -signal.SIGPIPE, ""),
        (["--", "no-such-program"], 127, "no-such-program"),
        (["--", ""], 2, "name the program"),
        (["--", "/"], 126, "cannot run"),
        ([], 2, "name the program"),
        (["--buffer", "lots", "--", "true"], 2, "buffer='lots'"),
        (["--bufer", "2M", "--", "true"], 2, "--bufer"),
    ],
)
def test_run_ends_as_a_shell_would(box, arguments, status, words):
    assert words in box.contprof("run", *arguments, status=status).stderr


def test_a_dump_holds_no_arguments_or_environment(box):
    box.run("contprof.start(); contprof.dump()", "--key=hunter2", env={"API_KEY": "hunter2"})
    assert "hunter2" not in repr(box.read())


def test_the_module_exports_only_its_entry_points():
    module = importlib.util.find_spec("contprof._native").origin
    listing = subprocess.check_output(["nm", "-D", "--defined-only", "-P", module], text=True)
    assert sorted(line.split()[0] for line in listing.splitlines()) == [
        "InitializeInjectionNvtx2",
        "InitializeInjectionNvtxExtension",
        "PyInit__native",
        "PyInit__standby",
        *(f"ncclProfiler_v{version}" for version in (5, 6, 7)),
    ]


def test_the_wheel_needs_only_the_c_runtime():
    allowed = ("libc.", "libm.", "libgcc_s.", "libdl.", "libpthread.", "librt.", "ld-linux")
    for binary in (importlib.util.find_spec("contprof._native").origin, FR_DUMP):
        listing = subprocess.check_output(["objdump", "-p", binary], text=True)
        needed = [line.split()[1] for line in listing.splitlines() if "NEEDED" in line]
        assert needed and all(name.startswith(allowed) for name in needed), needed
