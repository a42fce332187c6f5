import collections
import sys
import sysconfig

import pytest

from support.chrome_trace import assert_strictly_nested, slices, track_names
from support.dump_file import HOLDS_GIL, ON_CPU, STACK_CUT, WAITS_FOR_CPU, Frame

READABLE = sys.version_info < (3, 16) and not sysconfig.get_config_var("Py_GIL_DISABLED")
needs_sampler = pytest.mark.usefixtures("sampler")


@pytest.fixture(scope="module")
def sampler(module_box):
    """Fails at once, where each test would wait long for samples that never come."""
    if not READABLE:
        pytest.skip("the sampler cannot read this interpreter")
    result = module_box.run('contprof.start(); report(**contprof.stats()["sources"])')
    assert result.values["python"] == "on"


def test_an_interpreter_is_either_sampled_or_refused_in_one_line(box):
    result = box.run("""
        for _ in range(2):
            contprof.stop()
            contprof.start()
        with contprof.span("work"):
            time.sleep(0.05)
        contprof.dump()
    """)
    dump = box.read()
    assert len(dump.select("span", "work")) == 1
    if READABLE:
        assert (dump.header["sources"]["python"], result.warnings) == ("on", [])
    else:
        (line,) = result.warnings
        assert "Python stacks are not sampled" in line and "3.10 to 3.15" in line
        assert dump.header["sources"]["python"].startswith("off: ")
        assert dump.select("sample") == []


def test_a_rate_of_zero_turns_sampling_off_quietly(box):
    result = box.run("contprof.start(sample_hz=0); time.sleep(0.1); contprof.dump()")
    assert (box.read().select("sample"), result.warnings) == ([], [])


PARKED = r"""
    import asyncio

    gate = threading.Lock()
    gate.acquire()

    def park():
        gate.acquire()

    class Model:
        def __init__(self, wait):
            if wait:
                self.forward()

        def forward(self):
            return [
                1,
                park(),
                2,
            ]

    def method():
        for i in range(100):  # long enough for the interpreter to specialise the call
            Model(i == 99)

    def generator():
        def inner():
            yield
            park()

        def outer():
            yield from inner()

        list(outer())

    def coroutine():
        async def inner():
            await asyncio.sleep(0)
            park()

        async def outer():
            await inner()

        asyncio.run(outer())

    def handler():
        try:
            raise ValueError
        except ValueError:
            sorted([1], key=lambda _: park())

    def foreign():
        source = "def größe(): 推理()\ndef 推理(): 𠀀()\n" + "\n" * 70000 + "def 𠀀(): park()"
        exec(compile(source, "/données/модель 🔥.py", "exec"), globals())
        größe()

    def recurse(depth=900):
        return recurse(depth - 1) if depth else park()

    def stack_of(thread):
        frame, stack = sys._current_frames()[thread.ident], []
        while frame:
            code = frame.f_code
            name = getattr(code, "co_qualname", code.co_name)
            stack.insert(0, (name, code.co_filename, frame.f_lineno))
            frame = frame.f_back
        return stack

    def launch(work):
        thread = threading.Thread(target=work, name=f"wörker {work.__name__}", daemon=True)
        thread.start()
        wait_for(lambda: stack_of(thread)[-1][0] == "park")
        return thread

    threads = [launch(method), launch(generator)]
    contprof.start()
    threads += map(launch, [coroutine, handler, foreign, recurse])
    time.sleep(0.05)
    report(**{thread.name.split()[1]: [thread.native_id, stack_of(thread)] for thread in threads})
    settled = time.time_ns()
    dump_when(lambda dump: {thread.native_id for thread in threads} <= {
        sample.tid for sample in dump.samples_in("park") if sample.end_ns > settled
    })
"""


@pytest.fixture(scope="module")
def parked(sampler, module_box):
    """For each parked thread: its id, its stack by Python's account, and its last sample."""
    values = module_box.run(PARKED).values
    last = {sample.tid: sample for sample in module_box.read().select("sample")}
    return {
        name: (tid, tuple(Frame(*frame) for frame in stack), last[tid])
        for name, (tid, stack) in values.items()
    }


@needs_sampler
@pytest.mark.parametrize("thread", ["method", "generator", "coroutine", "handler", "foreign"])
def test_stacks_equal_the_interpreters_own(parked, thread):
    _, expected, sample = parked[thread]
    assert sample.stack == expected
    assert not sample.flags & STACK_CUT


@needs_sampler
def test_a_deep_stack_keeps_its_innermost_frames_and_says_so(parked):
    _, expected, sample = parked["recurse"]
    assert sample.stack == expected[-256:]
    assert sample.flags & STACK_CUT


@needs_sampler
def test_threads_have_their_names_whether_older_or_newer_than_the_recorder(parked, module_box):
    dump = module_box.read()
    assert dump.threads[dump.header["pid"]] == "MainThread"
    for name, (tid, _, _) in parked.items():
        assert dump.threads[tid] == f"wörker {name}"


@needs_sampler
def test_frames_have_tracks_of_their_own_in_the_timeline(parked, module_box):
    trace = module_box.chrome()
    assert_strictly_nested(trace)
    (frame,) = (s for s in slices(trace, "python_sample") if s.args["function"] == "𠀀")
    assert frame.name == "𠀀 (модель 🔥.py:70003)"
    assert track_names(trace)[frame.track] == "wörker foreign: Python stack"


@needs_sampler
@pytest.mark.parametrize(
    ("work", "state"),
    [
        ("for _ in range(3_000_000): pass", HOLDS_GIL | ON_CPU),
        ("time.sleep(0.2)", 0),
        ("holding_gil.usleep(200_000)", HOLDS_GIL),
        ("sum(range(10_000_000))", HOLDS_GIL | ON_CPU),
        ("zlib.compress(noise)", ON_CPU),
    ],
    ids=["python", "sleep", "native wait", "native work", "native work without the GIL"],
)
def test_samples_tell_the_gil_and_the_cpu(box, work, state):
    box.run(f"""
        import ctypes, zlib

        holding_gil = ctypes.PyDLL(None)
        noise = os.urandom(4 << 20)

        def work():
            {work}

        contprof.start()
        dump_when(
            lambda dump: sum(s.number for s in dump.samples_in("work") if s.flags == {state}) >= 15,
            work,
        )
    """)
    counts = collections.Counter()
    for sample in box.read().samples_in("work"):
        # On a busy machine, a thread that has work to do may rightly be seen off the CPU.
        counts[sample.flags & ~WAITS_FOR_CPU | state & ON_CPU] += sample.number
    assert counts[state] >= 0.7 * counts.total(), counts


@needs_sampler
def test_idle_threads_share_one_record_among_many_samples(box):
    box.run("""
        gate = threading.Lock()
        gate.acquire()

        def idle():
            gate.acquire()

        for _ in range(32):
            threading.Thread(target=idle, daemon=True).start()
        contprof.start()
        dump_when(
            lambda dump: sum(s.number for s in dump.samples_in("idle")) >= 32 * 80,
            lambda: time.sleep(1),
        )
    """)
    runs = box.read().samples_in("idle")
    assert len({run.tid for run in runs}) == 32
    assert sum(run.number for run in runs) >= 5 * len(runs)


@needs_sampler
def test_threads_that_come_and_go_are_never_mixed_up(box):
    result = box.run("""
        roles = {}

        def even():
            time.sleep(0.004)

        def odd():
            time.sleep(0.004)

        def churn():
            for _ in range(30):
                works = [even, odd] * 4
                threads = [threading.Thread(target=work) for work in works]
                for thread, work in zip(threads, works):
                    thread.start()
                    roles.setdefault(thread.native_id, []).append(work.__name__)
                for thread in threads:
                    thread.join()

        contprof.start(sample_hz=1000)
        dump_when(lambda dump: len({s.tid for s in dump.samples_in("odd")}) >= 200, churn)
        report(roles=roles)
    """)
    dump, roles = box.read(), result.values["roles"]
    for role in ("even", "odd"):
        assert all(role in roles.get(str(sample.tid), []) for sample in dump.samples_in(role))
    assert_strictly_nested(box.chrome())


@needs_sampler
def test_new_code_at_an_old_address_has_its_own_name_file_and_line(box):
    result = box.run(r"""
        import itertools

        numbers, addresses = itertools.count(), []

        def generate():
            for number in itertools.islice(numbers, 60):
                scope = {"sleep": time.sleep}
                source = f"def made_{number}():" + "\n" * (1 + number % 7) + " sleep(0.004)"
                exec(compile(source, f"<made {number}>", "exec"), scope)
                addresses.append(id(scope[f"made_{number}"].__code__))
                scope[f"made_{number}"]()
                scope.clear()

        def enough(dump):
            return len({s.stack[-1] for s in dump.select("sample")}) >= 100

        contprof.start(sample_hz=1000)
        dump_when(enough, generate)
        report(reused=len(addresses) - len(set(addresses)))
    """)
    assert result.values["reused"] > 0
    frames = [sample.stack[-1] for sample in box.read().select("sample")]
    frames = [frame for frame in frames if frame.function.startswith("made_")]
    numbers = [int(frame.function.removeprefix("made_")) for frame in frames]
    assert len(set(numbers)) >= 50
    assert numbers == sorted(numbers)
    for number, frame in zip(numbers, frames, strict=True):
        assert frame.file == f"<made {number}>"
        assert frame.line in (1, 2 + number % 7)  # 1 while the call begins


@needs_sampler
def test_a_stack_that_changes_all_the_time_is_seldom_torn(box):
    box.run("""
        def a1(): a2()
        def a2(): a3()
        def a3(): pass
        def b1(x=1, y=2): b2()
        def b2(): b3()
        def b3(z=3): pass

        def work():
            for _ in range(300_000):
                a1()
                b1()

        contprof.start(sample_hz=1000)
        dump_when(lambda dump: len(dump.samples_in("a2")) >= 50, work)
    """)
    counts = collections.Counter()
    for sample in box.read().select("sample"):
        names = [frame.function for frame in sample.stack]
        if "work" in names:
            counts[" ".join(names[names.index("work") + 1 :])] += sample.number
    possible = [
        chain for chain in counts if "a1 a2 a3".startswith(chain) or "b1 b2 b3".startswith(chain)
    ]
    # A stack is read while it runs, so calls that last nanoseconds can be paired wrongly.
    assert sum(counts[chain] for chain in possible) >= 0.75 * counts.total(), counts


def test_a_generator_that_yields_all_the_time_keeps_its_callers(box):
    box.run(
        """
        contprof.start(sample_hz=1000)
        time.sleep(0.05)
        while time.thread_time() < 1:
            sum(i * i for i in range(1000))
        contprof.dump()
        """
    )
    stacks = [sample.stack for sample in box.read().select("sample")]
    assert len(stacks) > 20
    assert sum(len(stack) == 1 and "<genexpr>" in str(stack) for stack in stacks) <= 0.01 * len(
        stacks
    )
