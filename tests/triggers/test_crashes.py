"""Fatal signals, uncaught exceptions, SIGTERM and exit."""

import json
import os
import re
import signal
import sys

import pytest

from support.child import wait_for
from support.namespaces import contained

FAULTS = {
    signal.SIGSEGV: "ctypes.string_at(0)",
    signal.SIGABRT: "os.abort()",
    signal.SIGBUS: "file.truncate(0); mapping[0]",
}
CRASH = """
    import ctypes, faulthandler, mmap, resource

    def doomed():
        with contprof.span("last"):
            {fault}

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    file = open("mapped", "w+b")
    file.truncate(4096)
    mapping = mmap.mmap(file.fileno(), 4096)
    {before}
    contprof.start()
    {after}
    doomed()
"""
FROZEN = """
    import ctypes, signal

    contprof.trigger_on(latency_ms=50, cooldown_s=3600, after_s=3600)
    {setup}
    with contprof.span("request"):
        time.sleep(0.1)
        report(frozen=True)
        lock = ctypes.create_string_buffer(64)
        while True:  # with the GIL, and deaf to signals
            ctypes.PyDLL(None).pthread_mutex_lock(lock)
"""


@pytest.mark.parametrize("number", FAULTS)
@pytest.mark.parametrize("faulthandler", [None, "before", "after"])
def test_a_crash_leaves_one_dump_and_ends_as_it_would_have(box, number, faulthandler):
    parts = {"before": "", "after": "", faulthandler or "neither": "faulthandler.enable()"}
    result = box.run(CRASH.format(fault=FAULTS[number], **parts), status=-number)
    summary = box.summary()
    assert summary["trigger"]["kind"] == "crash"
    assert summary["trigger"]["reason"] == f"{number.name} in thread MainThread"
    assert [work["name"] for work in summary["open"]] == ["last"]
    assert any(frame.startswith("doomed ") for frame in summary["threads"][0]["python"][:2])
    assert result.stderr.count("Fatal Python error") == (faulthandler is not None)
    assert list(box.ring_dir.iterdir()) == []


def test_a_core_file_shows_the_fault_itself(box):
    with open("/proc/sys/kernel/core_pattern") as pattern:
        if not pattern.read().startswith("core"):
            pytest.skip("core files go elsewhere on this machine")
    code = """
        import ctypes, resource

        resource.setrlimit(resource.RLIMIT_CORE, (resource.getrlimit(resource.RLIMIT_CORE)[1],) * 2)
        contprof.start(buffer="1MiB")
        ctypes.c_char.from_address(0x1234).value
    """
    box.run(code, status=-signal.SIGSEGV)
    (core,) = box.folder.glob("core*")
    # The note holds the signal, SEGV_MAPERR and the address.
    siginfo = b"".join(n.to_bytes(8, "little") for n in (signal.SIGSEGV, 1, 0x1234))
    assert b"IGISCORE\0\0\0\0" + siginfo in core.read_bytes()[: 1 << 20]
    core.unlink()


def test_a_crash_on_a_thread_wins_over_a_main_thread_that_is_about_to_exit(box):
    code = """
        import ctypes

        contprof.start()
        threading.Thread(target=ctypes.memset, args=(0, 0, 1), daemon=True, name="bad").start()
        while not os.path.exists("dumps"):
            pass
    """
    box.run(code, status=-signal.SIGSEGV)
    assert box.read().trigger["reason"] == "SIGSEGV in thread bad"


def test_a_crash_that_cannot_be_dumped_leaves_its_ring_and_cause(box):
    box.dump_dir.touch()
    result = box.run("contprof.start(); os.abort()", status=-signal.SIGABRT)
    box.dump_dir.unlink()
    trigger = json.loads(box.fr_dump("--pid", str(result.pid), "--json").stdout)["trigger"]
    assert (trigger["kind"], trigger["reason"]) == ("crash", "SIGABRT in thread MainThread")


def test_a_handler_that_mends_faults_is_left_to_it(box):
    source = """
        #include <signal.h>
        #include <sys/mman.h>
        static char* page;
        static void mend(int number) { mprotect(page, 4096, PROT_WRITE); }
        void install() {
          page = mmap(0, 4096, 0, MAP_PRIVATE | MAP_ANON, -1, 0);
          signal(SIGSEGV, mend);
        }
        void fault() { mprotect(page, 4096, PROT_NONE); *page = 1; }
    """
    box.library("mender.so", source)
    code = """
        import ctypes

        mender = ctypes.CDLL("./mender.so")
        mender.install()
        contprof.start()
        for _ in range(1000):
            mender.fault()
        os.kill(os.getpid(), 9)
    """
    result = box.run(code, status=-signal.SIGKILL)
    assert (result.stderr, box.dumps()) == ("", [])
    assert "SIGKILL" in box.fr_dump("--pid", str(result.pid)).stdout


def test_switched_off_or_stopped_no_handler_is_left(box):
    code = """
        import threading
        from support.child import report

        def caught():
            return [line for line in open("/proc/self/status") if line.startswith("SigCgt")]

        threading.Thread().start()  # libc takes a signal for itself
        before = caught()
        import contprof
        contprof.start(dump_on_crash=False, dump_on_sigterm="off", dump_signal=None)
        off = caught()
        contprof.start(dump_on_crash=True, dump_on_sigterm="always")
        on = caught()
        contprof.stop()
        report(same=[before == each for each in (off, on, caught())])
    """
    result = box.run(code, prelude=False)
    assert result.values["same"] == [True, False, True]


RAISES = """
    def load():
        raise MemoryError("hunter2")

    if sys.argv[1] == "on":
        contprof.start()
    {how}
"""


@pytest.mark.parametrize(
    ("how", "status"),
    [
        ("load()", 1),
        ("sys.excepthook = lambda *_: print('mine', file=sys.stderr); load()", 1),
        ("threading.Thread(target=load).start()", 0),
        ("import multiprocessing as m; m.get_context('fork').Process(target=load).start()", 0),
    ],
)
def test_an_uncaught_exception_is_dumped_and_printed_as_it_would_have_been(box, how, status):
    script = box.script(RAISES.format(how=how))
    plain, recorded = (box.launch(sys.executable, script, on).wait(status) for on in ("off", "on"))
    printed = re.sub("contprof: wrote.*\n", "", recorded.stderr)
    if sys.version_info < (3, 11):  # where a frame that re-raises cannot be taken out
        printed = re.sub(r'  File ".*contprof/_children.py".*\n.*\n', "", printed)
    assert printed == plain.stderr
    (dump,) = (dump for dump in map(box.read, box.dumps()) if dump.trigger["kind"] == "crash")
    assert dump.trigger["reason"] == f"uncaught MemoryError in load ({script.name}:4)"
    assert dump.select("mark", "uncaught exception")[0].stack[-1].function == "load"
    assert "hunter2" not in repr(dump)


def test_running_out_of_gpu_memory_is_named(box):
    code = "import torch; contprof.start(); raise torch.cuda.OutOfMemoryError('20 GiB')"
    box.run(code, status=1)
    assert "OutOfMemoryError" in box.read().trigger["reason"]


@pytest.mark.parametrize(
    ("ending", "status"), [("sys.exit(3)", 3), ("raise KeyboardInterrupt", -2)]
)
def test_a_wish_to_end_is_no_crash(box, ending, status):
    box.run(f"contprof.start(); {ending}", status=status)
    assert (box.dumps(), list(box.ring_dir.iterdir())) == ([], [])


def test_threads_that_keep_dying_of_one_thing_give_one_dump(box):
    box.run("""
        contprof.start()
        for _ in range(20):
            (thread := threading.Thread(target=lambda: 1 / 0)).start()
            thread.join()
    """)
    assert "ZeroDivisionError" in box.read().trigger["reason"]


def test_sigterm_ends_an_idle_process_with_nothing_left(box):
    process = box.spawn("contprof.trigger_on(stall_s=1); report(up=True); time.sleep(600)")
    process.value("up")
    process.popen.terminate()
    assert process.wait(-signal.SIGTERM).stderr == ""
    assert (box.dumps(), list(box.ring_dir.iterdir())) == ([], [])


@pytest.mark.parametrize("setup", ["", "signal.signal(signal.SIGTERM, print)"])
def test_sigterm_dumps_a_frozen_process(box, setup):
    process = box.spawn(FROZEN.format(setup=setup))
    process.value("frozen")
    process.popen.terminate()
    trigger = box.read(wait_for(box.dumps)[0]).trigger
    assert trigger["kind"] == "signal" and trigger["reason"].startswith("SIGTERM")
    assert (trigger["subject"]["name"], trigger["subject"]["unfinished"]) == ("request", True)
    if not setup:
        process.wait(-signal.SIGTERM)


def test_a_server_that_handles_sigterm_and_raises_it_again_ends_cleanly(box):
    code = """
        import signal

        contprof.start()
        seen = []
        before = signal.signal(signal.SIGTERM, lambda *_: seen.append(1))
        signal.raise_signal(signal.SIGTERM)
        report(seen=seen, was_default=before == signal.SIG_DFL)
        signal.signal(signal.SIGTERM, before)
        signal.raise_signal(signal.SIGTERM)
    """
    result = box.run(code, status=-signal.SIGTERM)
    assert result.values == {"seen": [1], "was_default": True}
    assert (box.dumps(), list(box.ring_dir.iterdir())) == ([], [])


def test_a_handler_that_calls_the_one_before_it_makes_no_loop(box):
    code = """
        import faulthandler, signal

        contprof.start()
        faulthandler.register(signal.SIGTERM, chain=True)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # ours go back in front
        signal.raise_signal(signal.SIGTERM)
    """
    assert box.run(code, status=-signal.SIGTERM).stderr.count("most recent call first") == 1


def test_a_containers_first_process_still_ignores_sigterm(box):
    script = box.script("""
        contprof.start()
        os.kill(1, 15)
        report(pid=os.getpid(), has_ring=os.path.exists(contprof.stats()["ring"]))
    """)
    result = box.launch(*contained(sys.executable, script)).wait()
    assert result.values == {"pid": 1, "has_ring": True}


def test_sigterm_does_not_lose_a_dump_that_is_not_due_yet(box):
    code = """
        contprof.trigger_on(latency_ms=10, after_s=3600)
        contprof.observe("ttft", ms=20)
        os.kill(os.getpid(), 15)
    """
    box.run(code, status=-signal.SIGTERM)
    assert box.read().trigger["subject"]["name"] == "ttft"


@pytest.mark.parametrize(
    ("option", "ending", "status", "kind"),
    [
        ("dump_on_sigterm='always'", "os.kill(os.getpid(), 15)", -signal.SIGTERM, "signal"),
        ("dump_on_exit=True", "sys.exit(3)", 3, "exit"),
        ("dump_on_exit=True", "os._exit(4)", 4, "exit"),
    ],
)
def test_every_sigterm_or_exit_dumps_if_asked(box, option, ending, status, kind):
    box.run(f"contprof.start({option}); contprof.mark('last'); {ending}", status=status)
    assert (box.read().trigger["kind"], len(box.read().select("mark", "last"))) == (kind, 1)
    assert os.listdir(box.ring_dir) == []


def test_a_native_handler_that_chains_politely_still_survives_sigterm(box):
    source = """
        #include <signal.h>
        static struct sigaction old;
        static void note(int number, siginfo_t* info, void* context) {
          if (old.sa_handler != SIG_DFL) old.sa_sigaction(number, info, context);
        }
        void install() {
          struct sigaction mine = {.sa_sigaction = note, .sa_flags = SA_SIGINFO};
          sigaction(SIGTERM, &mine, &old);
        }
    """
    box.library("polite.so", source)
    result = box.run("""
        import ctypes, signal

        contprof.start()
        ctypes.CDLL("./polite.so").install()
        signal.raise_signal(signal.SIGTERM)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # ours go back in front
        signal.raise_signal(signal.SIGTERM)
        report(alive=True)
    """)
    assert result.values == {"alive": True}


def test_sigterm_still_kills_a_process_that_sleeps_in_the_kernel(box):
    source = """
        #include <sys/prctl.h>
        #include <unistd.h>
        void sleep_in_vfork() {
          if (vfork() == 0) prctl(PR_SET_PDEATHSIG, 9), write(2, "asleep", 6), sleep(200), _exit(0);
        }
    """
    box.library("nfs.so", source)
    process = box.spawn("import ctypes; contprof.start(); ctypes.CDLL('./nfs.so').sleep_in_vfork()")
    wait_for(lambda: process.so_far().stderr)
    process.popen.terminate()
    assert process.wait(-signal.SIGTERM).stderr == "asleep"


def test_a_sigabrt_that_is_survived_is_dumped_and_keeps_the_ring(box):
    result = box.run("""
        import signal

        contprof.start()
        signal.signal(signal.SIGABRT, lambda *_: None)
        signal.raise_signal(signal.SIGABRT)
        report(has_ring=os.path.exists(contprof.stats()["ring"]))
    """)
    assert result.values["has_ring"] and "SIGABRT" in box.read().trigger["reason"]


def test_an_exception_that_cannot_be_dumped_leaves_its_ring(box):
    box.dump_dir.touch()
    result = box.run("contprof.start(); 1 / 0", status=1)
    box.dump_dir.unlink()
    text = box.fr_dump("--pid", str(result.pid)).stdout
    assert "crash: uncaught exception" in text and "ZeroDivisionError" in text


def test_a_loader_workers_fault_is_dumped_though_its_ring_goes_with_it(box):
    code = """
        import ctypes, torch

        class Faulty(torch.utils.data.IterableDataset):
            def __iter__(self):
                contprof.mark("in the worker")
                yield ctypes.string_at(0)

        contprof.start()
        list(torch.utils.data.DataLoader(Faulty(), num_workers=1, multiprocessing_context="fork"))
    """
    box.run(code, status=1)
    dumps = [dump for dump in map(box.read, box.dumps()) if dump.select("mark", "in the worker")]
    assert dumps[0].trigger["reason"].startswith("SIGSEGV")


@pytest.mark.parametrize("ending", ["ctypes.CDLL(None).strlen(None)", "ctypes.CDLL(None).abort()"])
@pytest.mark.parametrize("faulthandler", [False, True])
def test_no_thread_goes_on_working_while_a_crash_is_dumped(box, ending, faulthandler):
    code = f"""
        import ctypes, faulthandler, glob, resource, signal

        def work():
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            while not glob.glob("dumps/*.frd"):
                pass
            os.execv("/bin/true", ["true"])

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        {"faulthandler.enable()" * faulthandler}
        contprof.start(on_dump="true")
        threading.Thread(target=work).start()
        threading.Thread(target=lambda: {ending}).start()
        work()
    """
    box.run(code, status=-signal.SIGSEGV if "strlen" in ending else -signal.SIGABRT)
    assert box.read().trigger["kind"] == "crash"


def test_a_crash_is_dumped_while_other_threads_are_in_malloc(box):
    source = """
        #include <stdlib.h>
        void churn() { for (;;) { void* volatile block = malloc(50000); free(block); } }
    """
    box.library("churn.so", source)
    code = """
        import ctypes, resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        contprof.start()
        for _ in range(2):
            threading.Thread(target=ctypes.CDLL("./churn.so").churn).start()
        time.sleep(0.02)
        os.abort()
    """
    for _ in range(6):  # threads share arenas as they do in a program that has many
        box.run(code, status=-signal.SIGABRT, env={"MALLOC_ARENA_MAX": 1})
    assert [box.read(dump).trigger["kind"] for dump in box.dumps()] == ["crash"] * 6


@pytest.mark.parametrize(("limit", "field"), [("RLIMIT_DATA", "VmData"), ("RLIMIT_AS", "VmSize")])
def test_a_crash_is_dumped_though_the_program_has_used_up_its_limit(box, limit, field):
    code = f"""
        import ctypes, resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        contprof.start()
        for number in range(50_000):
            contprof.mark("work", number=number)
        used = int(open("/proc/self/status").read().partition("{field}:")[2].split()[0]) << 10
        libc = ctypes.CDLL(None)
        mmap, abort = libc.mmap, libc.abort
        resource.setrlimit(resource.{limit}, (used + (4 << 20), resource.RLIM_INFINITY))
        while mmap(None, 4096, 3, 0x22, -1, 0) != -1:
            pass
        abort()
    """
    box.run(code, status=-signal.SIGABRT)
    assert len(box.read().select("mark", "work")) == 50_000


def test_a_double_free_is_dumped_though_malloc_aborts_with_its_lock_held(box):
    source = """
        #include <stdlib.h>
        void free_twice() {
          void* volatile blocks[] = {malloc(50000), malloc(50000), malloc(50000)};
          free(blocks[1]), free(blocks[1]);
        }
    """
    box.library("twice.so", source)
    code = """
        import ctypes, resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        contprof.start(latency_ms=5000)
        with contprof.span("request"):
            ctypes.CDLL("./twice.so").free_twice()
    """
    assert "double free" in box.run(code, status=-signal.SIGABRT).stderr
    assert box.read().trigger["reason"].startswith("SIGABRT")


@pytest.mark.parametrize(
    ("before", "ending"),
    [
        ("from os import _exit", "_exit(0)"),
        ("import posix", "posix._exit(status=0)"),
        ("from os import execv", "execv('/bin/true', ['true'])"),
        ("", "ctypes.CDLL(None).quick_exit(0)"),
        ("", "os.setuid(65534)"),
        ("libc.signal(15, libc._exit)", "os.kill(os.getpid(), 15); time.sleep(60)"),
    ],
)
def test_a_clean_end_is_not_reported_as_a_kill(box, before, ending):
    if "setuid" in ending and os.geteuid() != 0:
        pytest.skip("only root can change its user")
    code = f"import ctypes; libc = ctypes.CDLL(None)\n{before}\ncontprof.start()\n{ending}"
    box.run(code, status=15 if "kill" in ending else 0)
    assert box.run("contprof.start()").said == []
    assert box.dumps() == [] and not os.listdir(box.ring_dir)
