"""The dump signal beside other handlers, and in processes that have no ring."""

import importlib.util
import os
import signal
import sys

import pytest

from support.child import wait_for
from support.sandbox import CONTPROF

SEND = """
    import ctypes, faulthandler, resource, signal

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    heard = []

    def handle(number, _frame):
        heard.append(number)

    def send():
        written = contprof.stats()["dumps"]["written"]
        os.kill(os.getpid(), signal.SIGUSR2)
        wait_for_dumps(written + 1)
"""
TRITON = """
    import triton, triton.language as tl
    from triton.backends.compiler import GPUTarget

    @triton.jit
    def clear(place):
        tl.store(place, 0)

    def compile_kernel():
        source = triton.compiler.ASTSource(fn=clear, signature={"place": "*i32"})
        triton.compile(source, target=GPUTarget("cuda", 80, 32))
"""
needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")
START = "contprof.start()"
COMPILE = "compile_kernel()"
HANDLE = "signal.signal(signal.SIGUSR2, handle); signal.signal(signal.SIGTERM, handle)"


@needs_triton
@pytest.mark.parametrize(
    "steps",
    [(COMPILE, START, HANDLE), (HANDLE, START, COMPILE), (START, COMPILE, HANDLE)],
    ids=["compile first", "signal right after the compile", "handlers last"],
)
def test_llvm_neither_kills_nor_loses_a_handler_nor_hangs_a_later_fault(box, steps):
    code = f"""
    {"; ".join(steps)}
    send(), send()
    os.kill(os.getpid(), signal.SIGTERM)
    wait_for(lambda: len(heard) >= 3)
    report(heard=heard)
    ctypes.string_at(0)
    """
    env = {"TRITON_CACHE_DIR": box.folder / "cache"}
    result = box.run(SEND + TRITON + code, status=-signal.SIGSEGV, env=env)
    assert result.values["heard"] == [signal.SIGUSR2, signal.SIGUSR2, signal.SIGTERM]
    assert [box.read(path).trigger["kind"] for path in box.dumps()] == ["signal"] * 2 + ["crash"]


@needs_triton
def test_a_handler_that_llvm_hid_before_the_import_still_runs(box):
    code = f"""
    import os, signal
    heard = []
    signal.signal(signal.SIGUSR2, lambda number, _: heard.append(number))
    {COMPILE}
    import contprof
    from support.child import wait_for, wait_for_dumps
    {START}
    os.kill(os.getpid(), signal.SIGUSR2)
    wait_for_dumps(1), wait_for(lambda: heard)
    """
    box.run(TRITON + code, prelude=False, env={"TRITON_CACHE_DIR": box.folder / "cache"})


@pytest.mark.parametrize("is_later", [False, True])
@pytest.mark.parametrize(
    ("setup", "heard", "tracebacks"),
    [
        ("signal.signal(12, handle)", 2, 0),
        ("faulthandler.register(12)", 0, 2),
        ("faulthandler.register(12, chain=True)", 0, 2),
        ("signal.signal(12, handle); faulthandler.register(12, chain=True)", 2, 2),
        ("signal.signal(12, handle); signal.signal(12, signal.SIG_DFL)", 0, 0),
    ],
)
def test_each_signal_dumps_and_runs_the_programs_handlers_once(
    box, is_later, setup, heard, tracebacks
):
    first, second = (START, setup) if is_later else (setup, START)
    result = box.run(f"{SEND}\n    {first}; {second}; send(); send(); report(heard=len(heard))")
    assert result.values["heard"] == heard and len(box.dumps()) == 2
    assert result.stderr.count("most recent call first") == tracebacks


def test_a_native_one_shot_handler_that_is_set_later_does_not_let_the_signal_kill(box):
    source = """
        #include <signal.h>
        int calls;
        static void end(int number) { ++calls; signal(number, SIG_DFL); raise(number); }
        void install(void) {
          sigaction(SIGUSR2, &(struct sigaction){.sa_handler = end, .sa_flags = SA_RESETHAND}, 0);
        }
    """
    code = """
    library = ctypes.CDLL(sys.argv[1])
    contprof.start()
    library.install()
    wait_for(lambda: "has a handler already" in open("logs/1.err").read())
    send(), send()
    report(calls=ctypes.c_int.in_dll(library, "calls").value)
    """
    assert box.run(SEND + code, box.library("end.so", source)).values == {"calls": 2}


def test_an_ignored_signal_stays_ignored_for_children(box):
    result = box.run("""
        import signal, subprocess
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
        contprof.start()
        report(status=subprocess.call("kill -USR2 $$", shell=True))
    """)
    assert result.values == {"status": 0} and "is ignored here" in result.warnings[0]


CHILDREN = """
    import multiprocessing, psutil, subprocess

    if __name__ == "__main__":
        contprof.start(dump_signal=sys.argv[1])
        for method in ("fork", "spawn", "forkserver"):
            context = multiprocessing.get_context(method)
            context.Process(target=time.sleep, args=[600], daemon=True).start()
        plain = [sys.executable, "-c", "import time; print(flush=True); time.sleep(600)"]
        subprocess.Popen(plain, stdout=subprocess.PIPE).stdout.readline()
        children = psutil.Process().children(recursive=True)
        report(children=len(children))
        for count, child in enumerate(children, 1):
            wait_for(lambda: child.status() == "sleeping" and catches(child.pid))
            child.send_signal(int(sys.argv[1]))
            wait_for_dumps(count)
        report(alive=sum(child.status() != "zombie" for child in children))
        for child in children:
            child.kill()
"""
CATCHES = """
    def catches(pid):
        caught = open(f"/proc/{pid}/status").read().split("SigCgt:")[1].split()[0]
        return int(caught, 16) >> int(sys.argv[1]) - 1 & 1
"""


@pytest.mark.parametrize("number", [signal.SIGUSR2, signal.SIGUSR1])
def test_a_child_with_no_ring_passes_the_signal_to_its_job(box, number):
    result = box.run(CATCHES + CHILDREN, str(int(number)))
    # Three workers, the fork server, the resource tracker and a Python that knows nothing of us.
    assert result.values == {"children": 6, "alive": 6}
    reasons = [box.read(path).trigger["reason"] for path in box.dumps()]
    assert len(set(reasons)) == 6 and all(r.startswith(f"{number.name} to pid") for r in reasons)


WORKER = """
    def work():
        contprof.start()
        open(f"up-{os.getpid()}", "w")
        wait_for(lambda: os.path.exists("done"))
"""
PARENT = """
    import multiprocessing

    if __name__ == "__main__":
        for _ in range(2):
            multiprocessing.get_context("spawn").Process(target=work).start()
"""


@pytest.mark.parametrize("launcher", ["multiprocessing", "torchrun"])
def test_a_launcher_that_does_not_record_dumps_its_workers_as_one_incident(box, launcher):
    if launcher == "torchrun":
        pytest.importorskip("torch")
        flags = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
        script = box.script(WORKER + "    work()")
        job = box.launch(CONTPROF.with_name("torchrun"), *flags, script)
    else:
        job = box.spawn(WORKER + PARENT)
    wait_for(lambda: len(list(box.folder.glob("up-*"))) == 2, 120)
    os.kill(job.pid, signal.SIGUSR2)
    wait_for(lambda: len(box.dumps()) >= 2)
    (box.folder / "done").touch()
    job.wait()
    triggers = [box.read(path).trigger for path in box.dumps()]
    assert len(triggers) == 2 and triggers[0]["incident"] == triggers[1]["incident"]


def test_outside_any_job_the_signal_does_what_it_always_did(box):
    box.run("os.kill(os.getpid(), 12); time.sleep(60)", status=-signal.SIGUSR2)
    code = "import sys; print([name for name in sys.modules if 'contprof' in name])"
    assert box.launch(sys.executable, "-c", code).wait().stdout == "[]\n"


def test_a_process_that_has_stopped_recording_still_passes_the_signal_on(box):
    box.run("""
        contprof.start()
        if (child := os.fork()) == 0:
            contprof.mark("recording")
            contprof.stop()
            os.kill(os.getpid(), 12)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        wait_for_dumps(1)
    """)


def test_the_signal_does_not_kill_while_python_is_taken_apart(box):
    code = """
    class Last:
        def __del__(self, kill=os.kill, pid=os.getpid(), write=os.write):
            kill(pid, 12)
            write(1, b"survived")

    contprof.start()
    signal.signal(signal.SIGUSR2, handle)
    last = Last()
    """
    assert box.run(SEND + code).stdout == "survived"


def test_a_child_that_drops_its_exit_handlers_keeps_its_signal_handler(box):
    code = """
    import atexit

    contprof.start()
    signal.signal(signal.SIGUSR2, handle)
    atexit._clear()  # as multiprocessing does in a forked child, from Python 3.13
    send()
    report(heard=heard)
    """
    assert box.run(SEND + code).values["heard"] == [signal.SIGUSR2]
