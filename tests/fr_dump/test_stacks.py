"""The threads of real hangs and crashes, as the summary shows them."""

import platform
import re
import signal

import pytest

from support.child import wait_for
from support.perfetto_import import Perfetto

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="others are not unwound")

FIRST_SCREEN = 24


def first_dump(box, process):
    wait_for(lambda: box.dumps() or process.so_far().status is not None)
    assert box.dumps(), process.so_far().stderr
    return box.dumps()[0]


def stuck_lines(process):
    script = process.popen.args[1]
    lines = enumerate(script.read_text().split("\n"), 1)
    return [f"({script.name}:{number})" for number, text in lines if "# stuck" in text]


def first_screen(box, dump):
    return "\n".join(box.fr_dump(dump).stdout.split("\n")[:FIRST_SCREEN])


def test_a_deadlock_among_hundreds_of_threads_is_on_the_first_screen(box):
    process = box.spawn("""
        contprof.trigger_on(latency_ms=1000, after_s=0)
        for _ in range(200):
            threading.Thread(target=threading.Event().wait).start()
        a, b, both = threading.Lock(), threading.Lock(), threading.Barrier(2)

        def refund():
            with b:
                both.wait()
                a.acquire()  # stuck

        threading.Thread(target=refund, name="refunds").start()
        with a:
            both.wait()
            with contprof.span("transfer", id=7):
                b.acquire()  # stuck
    """)
    dump = first_dump(box, process)
    screen = first_screen(box, dump)
    assert [line in screen for line in stuck_lines(process)] == [True, True], screen
    assert box.fr_dump(dump).stdout.count("\n") < 120
    main, other, *idle = box.summary(dump)["threads"]
    assert (main["name"], other["name"], len(idle)) == ("MainThread", "refunds", 200)
    assert [(work["name"], work["args"]) for work in main["open"]] == [("transfer", "id=7")]
    assert (main["syscall"], main["holds_gil"], main["native_cut"]) == ("futex", False, False)
    assert "[interpreter]" in main["native"] and "_PyEval" not in str(main["native"])


def test_a_hang_that_holds_the_gil_shows_its_line_and_its_native_call(box):
    process = box.spawn("""
        import ctypes
        pause = ctypes.PyDLL(None).pause
        contprof.trigger_on(latency_ms=1000, after_s=0)
        with contprof.span("request"):
            pause()  # stuck
    """)
    dump = first_dump(box, process)
    (line,) = stuck_lines(process)
    assert f"{line}, holds the GIL, sleeping in pause" in first_screen(box, dump)
    assert "pause (libc.so.6)" in box.summary(dump)["threads"][0]["native"]
    with Perfetto(box.chrome_file(dump)) as perfetto:
        assert perfetto.problems() == []
        assert perfetto.query("""select 1 from slice join args using (arg_set_id)
            where category = 'native_stack' and string_value = 'pause (libc.so.6)'""")


@pytest.mark.parametrize("mode", ["blocked", "all", "off"])
def test_a_running_thread_has_a_native_stack_only_on_request(box, mode):
    process = box.spawn(
        """
        import ctypes
        libc, lock = ctypes.PyDLL(None), ctypes.c_int()
        libc.pthread_spin_init(ctypes.byref(lock), 0)
        libc.pthread_spin_lock(ctypes.byref(lock))
        contprof.trigger_on(latency_ms=1000, after_s=0)
        with contprof.span("request"):
            libc.pthread_spin_lock(ctypes.byref(lock))  # stuck
        """,
        env={"CONTPROF_NATIVE_STACKS": mode},
    )
    dump = first_dump(box, process)
    assert f"{stuck_lines(process)[0]}, holds the GIL" in first_screen(box, dump)
    summary = box.summary(dump)
    innermost = summary["threads"][0]["native"][:1]
    if mode == "all" and innermost:
        assert innermost == ["pthread_spin_lock (libc.so.6)"]
    else:  # on a busy machine the thread may get no turn in time
        assert (innermost, summary["lost"]["native_stack_missed"] > 0) == ([], mode == "all")
    assert ("native_stacks=all" in box.fr_dump(dump, "--full").stdout) == (mode == "blocked")


@pytest.mark.parametrize("first", ["faulthandler.enable()", "contprof.start()"])
def test_a_crash_shows_the_function_that_faulted(box, first):
    box.run(
        f"""
        import ctypes, faulthandler, resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        {first}
        contprof.start(), faulthandler.enable()
        ctypes.CDLL(None).pthread_spin_lock(None)
        """,
        status=-signal.SIGSEGV,
    )
    native = box.summary()["threads"][0]["native"]
    assert native[:2] == ["<signal>", "pthread_spin_lock (libc.so.6)"]


def test_an_uncaught_exception_is_shown_with_its_line(box):
    box.run("contprof.start()\ndef fail(): raise KeyError\nfail()", status=1)
    assert "died of KeyError in fail" in first_screen(box, box.only_dump())
    screen = box.fr_dump(box.only_dump(), "--full").stdout
    assert re.search(
        r"Uncaught exception \(type=KeyError\) on MainThread.*\n +fail \(.*:3\)", screen
    )
