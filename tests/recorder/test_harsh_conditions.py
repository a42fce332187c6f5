"""A hard life. The host carries on, with flat memory and at most one warning, and what it records
afterwards still has its name."""

import json
import sys
import textwrap

import pytest

from support.namespaces import contained
from support.sandbox import CONTPROF, FR_DUMP

FRAME = """
import signal, subprocess

def private_mib():
    (line,) = (line for line in open("/proc/self/status") if line.startswith("RssAnon"))
    return int(line.split()[1]) / 1024

def ordeal(times):
{ordeal}

def afterwards():
    with contprof.span("a name never seen before"):
        time.sleep(0.2)

contprof.start({options})
ordeal({times} // 10)
before = private_mib()
ordeal({times} - {times} // 10)
report(growth_mib=private_mib() - before)
{mend}
threading.Thread(target=afterwards, name="latecomer").start()
threading.enumerate()[-1].join()
report(dump=contprof.dump(), stats=contprof.stats())
"""


def endure(box, ordeal, times, options="buffer='4MiB'", mend="", setup=None, env=None):
    body = textwrap.indent(textwrap.dedent(ordeal), "    ")
    script = box.script(FRAME.format(ordeal=body, times=times, options=options, mend=mend))
    command = contained(sys.executable, script, setup=setup) if setup else [sys.executable, script]
    result = box.launch(*command, env=env).wait()
    dump = box.read(result.values["dump"])
    (span,) = dump.select("span", "a name never seen before")
    assert dump.threads[span.tid] == "latecomer" and dump.samples_in("afterwards")
    assert result.values["growth_mib"] < 2
    return result


def only_warning(result):
    (warning,) = result.warnings
    return warning


def test_a_million_span_names(box):
    ordeal = """
        for n in range(times):
            with contprof.span(f"request {times} {n}"):
                pass
    """
    assert endure(box, ordeal, 1_000_000).warnings == []


def test_a_hundred_thousand_threads(box):
    ordeal = """
        import _thread

        def work():
            contprof.mark("born")
            done.release()

        done = threading.Lock()
        done.acquire()
        for _ in range(times):
            _thread.start_new_thread(work, ())
            done.acquire()
    """
    result = endure(box, ordeal, 100_000)
    assert result.warnings == []


def test_a_thousand_forks(box):
    ordeal = """
        for n in range(times):
            if (child := os.fork()) == 0:
                if n % 4 == 0:
                    contprof.mark("work")
                os._exit(7)
            assert os.waitpid(child, 0)[1] == 7 << 8
        assert len(os.listdir("rings")) == 1
    """
    assert endure(box, ordeal, 1000, "buffer='2MiB'").warnings == []
    assert len(box.dumps()) == 1


def test_deep_recursion(box):
    ordeal = """
        def descend(depth):
            with contprof.span("level"):
                descend(depth - 1) if depth else time.sleep(0.03)

        sys.setrecursionlimit(20_000)
        for _ in range(times):
            descend(10_000)
    """
    result = endure(box, ordeal, 20)
    assert result.warnings == [] and result.values["stats"]["lost"]["hidden_while_open"] > 0


def test_a_hundred_starts_and_stops(box):
    ordeal = """
        for _ in range(times):
            contprof.stop()
            contprof.start(buffer="4MiB", stall_s=60)
            contprof.mark("work")
        assert len(os.listdir("/proc/self/fd")) < 20
    """
    assert endure(box, ordeal, 100).warnings == []


def test_a_thousand_signals_in_a_second(box):
    ordeal = """
        for _ in range(times):
            signal.raise_signal(signal.SIGUSR2)
            time.sleep(0.001)
        time.sleep(0.3)
    """
    assert "share dumps" in only_warning(endure(box, ordeal, 1000))
    triggers = [box.read(path).trigger for path in box.dumps()]
    assert sum(1 + t["merged"] for t in triggers if t["kind"] == "signal") == 1000
    assert len(triggers) < 100


@pytest.mark.parametrize(
    ("size", "fill", "buffer"),
    [
        ("64m", "", 128 << 20),
        ("1g", "; fallocate -l 991M /dev/shm/x", 16 << 20),
    ],
)
def test_a_small_or_full_shared_memory(box, size, fill, buffer):
    ordeal = "for n in range(times): contprof.mark('work', n=n)"
    mend = f"assert subprocess.run(['{FR_DUMP}', '--pid', '1', '-o', 't.json']).returncode == 0"
    setup = f"mount -t tmpfs -o size={size} shm /dev/shm{fill}"
    env = {"CONTPROF_RING_DIR": None, "CONTPROF_BUFFER": None}
    result = endure(box, ordeal, 20_000, "", mend, setup, env)
    assert "ring_dir" in only_warning(result) and result.values["stats"]["buffer"] == buffer


@pytest.mark.parametrize(
    ("setup", "cause"),
    [
        ("-o size=4k none dumps; fallocate -l 4k dumps/x", "No space"),
        ("-r none dumps", "Read-only"),
    ],
)
def test_a_full_or_read_only_dump_folder(box, setup, cause):
    ordeal = "for _ in range(times): assert contprof.dump() is None"
    mend = "assert set(os.listdir('dumps')) <= {'x'}; subprocess.run(['umount', 'dumps'])"
    result = endure(box, ordeal, 50, mend=mend, setup="mkdir dumps; mount -t tmpfs " + setup)
    assert cause in only_warning(result) and result.values["stats"]["dumps"]["failed"] == 50


def test_a_dump_folder_that_keeps_vanishing(box):
    ordeal = """
        for _ in range(times):
            contprof.dump().unlink()
            os.rmdir("dumps")
    """
    assert endure(box, ordeal, 50).warnings == []


@pytest.mark.parametrize("step_s", [-86400, 86400])
def test_a_stepped_wall_clock(box, step_s):
    source = """
        #include <sys/syscall.h>
        #include <time.h>
        #include <unistd.h>
        long step_s;
        int clock_gettime(clockid_t clock, struct timespec* time) {
          int result = syscall(SYS_clock_gettime, clock, time);
          if (clock == CLOCK_REALTIME) time->tv_sec += step_s;
          return result;
        }
    """
    shim = box.library("step.so", source)
    ordeal = f"""
        import ctypes

        with contprof.span("across the step"):
            time.sleep(0.1)
            ctypes.c_long.in_dll(ctypes.CDLL("{shim}"), "step_s").value = {step_s}
            time.sleep(0.7)
    """
    options = "latency_ms=60_000, stall_s=60"
    result = endure(box, ordeal, 0, options, env={"LD_PRELOAD": shim})
    assert "wall clock" in only_warning(result)
    spans = box.read().select("span", "across the step")
    assert [0.8e9 <= span.end_ns - span.start_ns < 60e9 for span in spans] == [True, True]


def doctor(box, setup, status=0, **env):
    env = {"CONTPROF_RING_DIR": None, "CONTPROF_BUFFER": None, "PYTHONPATH": box.folder} | env
    (box.folder / "torch.py").write_text("class cuda: is_available = bool")
    result = box.launch(*contained(CONTPROF, "doctor", "--json", setup=setup), env=env).wait(status)
    return {check["check"]: check for check in json.loads(result.stdout)["checks"]}


def test_the_doctor_tells_what_goes_with_the_container(box):
    setup = "mount -t tmpfs -o size=64m shm /dev/shm; mkdir -p dumps; mount --bind dumps dumps"
    checks = doctor(box, setup, container="test")
    assert "private memory" in checks["ring"]["detail"] and "--shm-size" in checks["ring"]["mend"]
    checks = doctor(box, setup.replace("64m", "1g"), container="test")
    assert checks["ring lifetime"]["verdict"] == "warn"
    assert "outlives the container" in checks["dumps lifetime"]["detail"]
    checks = doctor(box, setup, CONTPROF_DUMP_DIR="/contprof-absent", container="test")
    assert "volume" in checks["dumps lifetime"]["mend"]


def test_the_doctor_fails_where_no_dump_would_be_had(box):
    checks = doctor(box, "mkdir dumps; mount -t tmpfs -r none dumps", status=1)
    assert (checks["dumps"]["verdict"], checks["python"]["verdict"]) == ("fail", "ok")
    assert "CONTPROF_BUFFER" in doctor(box, "true", 1, CONTPROF_BUFFER="lots")["options"]["detail"]


def test_the_doctor_tries_torch_and_touches_nothing(box):
    box.run("contprof.start(); os.kill(os.getpid(), 9)", status=-9)
    text = box.contprof("doctor").stdout
    assert "ok    torch" in text and str(box.ring_dir) in text
    assert len(list(box.ring_dir.iterdir())) == 1 and not box.dump_dir.exists()
