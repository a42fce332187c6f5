"""Spans and hooks behave as plain Python would."""

import importlib.util
import re
import sys

import pytest

from support.sandbox import CONTPROF

DISABLED = {"CONTPROF_DISABLE": 1}


@pytest.mark.parametrize("raised", ["SystemExit", "TimeoutError('late')", "ValueError('late')"])
@pytest.mark.parametrize(
    "call",
    [
        "contprof.span('s', path=Value())",
        "contprof.mark(Value())",
        "contprof.counter('c', Value())",
        "contprof.span('s').annotate(path=Value())",
        "Feature('hooks').call(float, Value())",
    ],
)
def test_a_signal_handlers_exception_reaches_the_program_and_a_values_does_not(box, raised, call):
    result = box.run(f"""
        import signal
        from contprof._hooks import Feature

        def handle(*_):
            raise {raised}

        class Value:
            def __float__(self):
                fail()
            __fspath__ = __float__

        contprof.start()
        signal.signal(signal.SIGALRM, handle)
        fail = lambda: int("a value's own error")
        {call}
        fail = lambda: signal.raise_signal(signal.SIGALRM)
        try:
            {call}
        except BaseException as error:
            report(raised=type(error).__name__)
    """)
    assert result.values == {"raised": raised.partition("(")[0]}


def test_an_exception_that_another_thread_sets_reaches_the_program(box):
    box.run("""
        import ctypes

        class Value:
            def __fspath__(self):
                me, error = ctypes.c_ulong(threading.get_ident()), ctypes.py_object(TimeoutError)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(me, error)
                for _ in range(1000):
                    pass

        try:
            contprof.span("s", path=Value())
        except TimeoutError:
            sys.exit(0)
        sys.exit("it was swallowed")
    """)


@pytest.mark.parametrize("env", [{}, DISABLED])
def test_spans_and_what_they_decorate_pickle_and_copy(box, env):
    pytest.importorskip("cloudpickle")
    code = """
        import cloudpickle, copy, pickle

        @contprof.span("double", kind="x", n=2, share=0.5, on=True, none=None)
        def double(x):
            return 2 * x

        @contprof.span("made")
        class Model:
            def __init__(self, size):
                self.size, self.scope = size, contprof.span("kept", size=size)

        contprof.start()
        with (model := Model(3)).scope:
            copies = copy.deepcopy(model), pickle.loads(pickle.dumps(model, 0))
        for one in copies:
            with one.scope:
                assert type(one) is Model and one.size == 3
        assert cloudpickle.loads(cloudpickle.dumps(double))(4) == 8
        contprof.dump()
    """
    box.run(code, env=env)
    if not env:
        spans = [(span.name, span.args) for span in box.read().select("span")]
        args = {"kind": "x", "n": 2, "share": 0.5, "on": True, "none": None}
        assert spans == [("made", {}), *[("kept", {"size": 3})] * 3, ("double", args)]


def test_calls_of_one_decorated_coroutine_each_end_their_own_span(box):
    box.run("""
        import asyncio, random

        scope = contprof.span("call")

        async def call(number, gate):
            with scope:
                scope.annotate(began=number)
                await gate
                scope.annotate(ended=number)

        async def main():
            gates = [asyncio.Future() for _ in range(300)]
            tasks = [asyncio.create_task(call(*pair)) for pair in enumerate(gates)]
            for gate in random.Random(0).sample(gates, len(gates)):
                await asyncio.sleep(0)
                gate.set_result(None)
            await asyncio.gather(*tasks)

        contprof.start()
        asyncio.run(main())
        contprof.dump()
    """)
    pairs = sorted((span.args["began"], span.args["ended"]) for span in box.read().select("span"))
    assert pairs == [(number, number) for number in range(300)]


def test_disabled_it_changes_nothing_in_the_process(box):
    code = """
        import atexit, gc, os, sys, threading

        def state():
            status = open("/proc/self/status").read().splitlines()
            hooks = (sys.excepthook, threading.excepthook, hash(os._exit), atexit._ncallbacks())
            kernel = [line for line in status if line.startswith(("Threads", "SigCgt"))]
            return list(sys.meta_path), list(gc.callbacks), dict(os.environ), hooks, kernel

        before = state()
        import contprof
        contprof.start(), contprof.trigger_on(latency_ms=1)
        assert contprof.span("s")(state) is contprof.span(state) is state
        assert state() == before
    """
    box.run(code, prelude=False, env=DISABLED | {"CONTPROF_JOB": "a parent's"})


def test_hooked_functions_stay_the_objects_that_they_were(box):
    box.run("""
        import _signal, faulthandler, inspect, traceback

        def functions():
            found = os._exit, os.execv, os.execve, _signal.signal, faulthandler.register
            return [(id(one), repr(one), one.__doc__) for one in found], os.execve in os.supports_fd

        before = functions()
        contprof.start()
        assert functions() == before and str(inspect.signature(os._exit)) == "(status)"
        try:
            os.execv("/missing", ["missing"])
        except FileNotFoundError as error:
            assert len(traceback.extract_tb(error.__traceback__)) == 1
    """)


def test_a_subinterpreter_runs_and_is_told_why_it_cannot_import_contprof(box):
    if not importlib.util.find_spec("_testcapi"):
        pytest.skip("this Python has no _testcapi")
    code = """
        import _testcapi
        assert _testcapi.run_in_subinterp("print('ran', flush=True)") == 0
        _testcapi.run_in_subinterp("import contprof")
        contprof.dump()
    """
    result = box.launch(CONTPROF, "run", "--", sys.executable, box.script(code)).wait()
    assert result.stdout == "ran\n" and result.warnings == [] and len(box.dumps()) == 1
    assert "only in the main interpreter" in result.stderr


@pytest.mark.parametrize(
    "patch", ["gevent.monkey; gevent.monkey.patch_all()", "eventlet; eventlet.monkey_patch()"]
)
def test_on_dump_runs_under_green_threads_and_in_their_forks(box, patch):
    package = re.match(r"\w+", patch)[0]
    if not importlib.util.find_spec(package):  # importing it would change this process too
        pytest.skip(f"needs {package}")
    result = box.run(f"""
        import {patch}

        paths = []
        contprof.start(on_dump=paths.append)
        if (child := os.fork()) != 0:
            report(status=os.waitpid(child, 0)[1])
        path = contprof.dump()
        wait_for(lambda: path in paths)
    """)
    assert result.values == {"status": 0}


@pytest.mark.parametrize("options", ["", "max_overhead=0.1"])
def test_a_fork_beside_threads_that_run_their_first_op_leaves_no_lock_held(box, options):
    pytest.importorskip("torch")
    result = box.run(f"""
        import signal, torch

        def serve():
            while True:
                (thread := threading.Thread(target=x.neg)).start()
                thread.join()

        torch.set_num_threads(1)
        contprof.start(buffer="1MiB", {options})
        x = torch.ones(1)
        x.neg()  # a fork during its very first call would inherit a lock on one of torch's statics
        threading.Thread(target=serve, daemon=True).start()
        for _ in range(60):
            if (child := os.fork()) == 0:
                signal.alarm(20)
                (thread := threading.Thread(target=x.neg)).start()
                thread.join()
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
        report(torch=contprof.stats()["sources"]["torch"])
        os._exit(0)
    """)
    assert result.values == {"torch": "on"}


def test_a_python_without_contprof_says_so_only_on_the_users_stderr(box):
    lacking = f"{sys.executable} -c pass"
    (box.folder / "contprof.py").write_text("raise ImportError('not here')")
    command = f'export PYTHONPATH="$PYTHONPATH:$PWD"; {lacking}; echo "[$({lacking} 2>&1)]"'
    result = box.launch(CONTPROF, "run", "--", "sh", "-c", command).wait()
    assert result.stdout == "[]\n" and len(result.said) == 1 and "not here" in result.said[0]


def test_a_child_whose_stderr_is_captured_starts_without_a_word(box):
    box.environment["CONTPROF_DUMP_ON_CRASH"] = "0"  # so that it is a child that finds the ring
    script = box.script("""
        import subprocess

        for stderr in (subprocess.PIPE, None):
            subprocess.run([sys.executable, "-c", "import os; os.kill(os.getpid(), 9)"])
            assert not subprocess.run([sys.executable, "-c", "pass"], stderr=stderr).stderr
    """)
    result = box.launch(CONTPROF, "run", "--", sys.executable, script).wait()
    assert len(box.dumps()) == 2 and result.stderr.count("of the dead python") == 1


def test_methods_modules_and_other_callables_keep_their_nature(box):
    pytest.importorskip("torch")
    box.run("""
        import asyncio, copy, functools, pickle, torch, types, weakref

        contprof.start()
        span = contprof.span("x")
        patched, whole = torch.nn.Linear(1, 1, bias=False), span(torch.nn.Linear(1, 1, bias=False))
        patched.forward = span(patched.forward)
        for module in (patched, whole):
            for other in (copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
                torch.nn.init.constant_(other.weight, 7)
                assert other(torch.ones(1)) == 7 != module(torch.ones(1))

        class Holder:
            call = span(functools.partial(abs, -1))

        assert pickle.loads(pickle.dumps(Holder.call))() == 1
        assert sys.version_info >= (3, 14) or Holder().call() == 1  # from then on any partial binds
        cached = span(functools.lru_cache(abs))
        assert cached(-1) == cached(-1) == cached.cache_info().hits

        @span
        @types.coroutine
        def old_style():
            yield

        @span
        async def batches():
            yield Holder()

        async def main():
            await old_style()
            running = batches()
            assert weakref.ref(await anext(running))() is None

        asyncio.run(main())
    """)


def test_each_decorated_function_is_compiled_as_its_own(box):
    pytest.importorskip("torch")
    result = box.run("""
        import torch

        sizes = []

        def backend(graph, inputs):
            sizes.append(str(inputs[0].shape[0]))
            return graph

        for n in range(2, 14):
            exec(f"def f{n}(x): return x + {n}")
            function = contprof.span("x")(globals()[f"f{n}"])
            torch.compile(function, backend=backend, fullgraph=True)(torch.ones(n))
        report(sizes=sizes)
    """)
    assert result.values["sizes"] == [str(n) for n in range(2, 14)]


def test_a_console_still_shows_its_errors_itself_and_they_are_no_crash(box):
    result = box.run("""
        import code

        class Console(code.InteractiveInterpreter):
            def write(self, text):
                print(text, end="")

        contprof.start()
        Console().runsource("1 / 0")
    """)
    assert "ZeroDivisionError" in result.stdout and box.dumps() == []
