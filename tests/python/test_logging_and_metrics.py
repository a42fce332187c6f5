"""The recorder's lines in `logging`, and its metrics."""

import signal
import textwrap

import pytest

from support.child import wait_for

SERVER = """
    import logging, contprof.wsgi
    contprof.wsgi.Middleware(None)
"""
TO_STDOUT = """
    logging.basicConfig(stream=sys.stdout, format="%(name)s %(levelname)s %(message)s")
"""


def program(*parts):
    return "".join(map(textwrap.dedent, (SERVER, *parts)))


def announcements(result):
    """How many there were in the log, and how many on stderr."""
    return result.stdout.count("wrote a dump"), result.stderr.count("contprof: wrote a dump")


def test_lines_go_to_a_configured_log_in_a_forked_child_too(box):
    # On a busy machine a line may not be taken in time, and then goes to stderr.
    dumps = """
        def dump_until_logged():
            logged = []
            logging.getLogger("contprof").addFilter(lambda record: not logged.append(record))
            wait_for(lambda: contprof.dump() and logged)

        dump_until_logged()
        if os.fork() == 0:
            contprof.wsgi.Middleware(None)
            dump_until_logged()
            sys.exit()
        assert os.wait()[1] == 0
    """
    result = box.run(program(TO_STDOUT, dumps))
    assert result.stdout.count("contprof WARNING contprof: wrote a dump") >= 2
    assert sum(announcements(result)) == len(box.dumps())


@pytest.mark.parametrize(
    "setup",
    [
        "",
        "import logging.config; logging.basicConfig(); logging.config.dictConfig({'version': 1})",
        "logging.basicConfig(); logging.getLogger('contprof').addFilter(lambda record: 1 / 0)",
    ],
)
def test_lines_reach_stderr_once_if_logging_is_no_use(box, setup):
    assert announcements(box.run(program(setup, "\ncontprof.dump()"))) == (0, 1)


def test_a_line_reaches_stderr_once_while_the_gil_is_stuck(box):
    hang = """
        import ctypes
        reader, writer = os.pipe()
        report(pipe=writer)
        contprof.counter("said while holding the GIL", None)
        ctypes.PyDLL(None).read(reader, ctypes.create_string_buffer(1), 1)
        time.sleep(0.2)
    """
    process = box.spawn(program(TO_STDOUT, "sys.setswitchinterval(100)", hang))
    pipe = process.value("pipe")
    wait_for(lambda: "a counter was left out" in process.so_far().stderr)
    process.popen.send_signal(signal.SIGUSR2)
    wait_for(lambda: announcements(process.so_far())[1])
    with open(f"/proc/{process.pid}/fd/{pipe}", "w") as writer:
        writer.write("x")
    result = process.wait()
    assert announcements(result) == (0, 1) and "a counter" not in result.stdout


@pytest.mark.parametrize("death", ["os._exit(0)", "os.kill(os.getpid(), 9)", "sys.exit()"])
def test_a_line_is_out_before_the_process_dies(box, death):
    result = box.run(program(TO_STDOUT, f"contprof.dump(); {death}"), status=None)
    assert sum(announcements(result)) == 1


def test_a_flood_of_lines_loses_none(box):
    result = box.run(program(TO_STDOUT, "for n in range(1000): contprof._native.say(b'n=%d' % n)"))
    numbers = [line.split("n=")[1] for line in (result.stdout + result.stderr).splitlines()]
    assert sorted(map(int, numbers)) == list(range(1000))


def test_metrics_go_to_a_chosen_registry_and_count_on_across_restarts(box):
    result = box.run("""
        import prometheus_client, contprof.prometheus

        registry = prometheus_client.CollectorRegistry()
        contprof.prometheus.register(registry)
        contprof.prometheus.register(registry)
        for count in 1, 2:
            contprof.start()
            contprof.counter("depth", None)
            contprof.dump()
            value = registry.get_sample_value
            wait_for(lambda: value("contprof_triggers_total", {"kind": "call"}) == count)
            wait_for(lambda: value("contprof_lost_total", {"reason": "bad_value"}) == count)
            wait_for(lambda: value("contprof_held_seconds", {"lane": "overview"}) > 0)
            contprof.stop()
        report(default=b"contprof" in prometheus_client.generate_latest())
    """)
    assert result.values == {"default": False}


def test_a_server_without_prometheus_does_not_import_it(box):
    code = program("time.sleep(0.1); report(imported='prometheus_client' in sys.modules)")
    assert box.run(code).values == {"imported": False}


def test_our_python_threads_leave_signals_to_the_program(box):
    result = box.run("""
        import signal
        from contprof._serving import recorder

        recorder.start({"on_dump": print, "on_incident": print}, serves_requests=True)
        warm_up = recorder.WarmUp()
        warm_up.begin()
        warm_up.end_within(600)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
        os.kill(os.getpid(), signal.SIGHUP)
        time.sleep(0.05)
        report(threads=len(sys._current_frames()), got=signal.sigwait([signal.SIGHUP]))
    """)
    assert result.values == {"threads": 5, "got": signal.SIGHUP}
