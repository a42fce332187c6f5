import collections
import math

import pytest

from support.chrome_trace import assert_strictly_nested, nest, slices
from support.dump_file import UNFINISHED
from support.sandbox import NO_EVENTS_OF_ITS_OWN


@pytest.fixture
def box(box):
    box.environment |= NO_EVENTS_OF_ITS_OWN
    return box


def record(box, code, **options):
    """Runs a snippet with the recorder on, and dumps at its end."""
    prologue = "contprof.start(sample_hz=0)\nif True:"
    return box.run(f"{prologue}{code}\ncontprof.dump()", **options)


def holds(outer, inner):
    return outer.start_ns <= inner.start_ns and inner.end_ns <= outer.end_ns


def test_each_kind_of_event_reaches_the_dump_and_the_timeline(box):
    record(
        box,
        """
        with contprof.span("request", id="abc", tokens=12):
            with contprof.span(name="decode"):
                contprof.mark("reload", version=2)
            contprof.observe("ttft", ms=812.0, model="m")
            contprof.counter("queue_depth", 7)
        for _ in range(3):
            contprof.step()
        hang = contprof.span("hang", id=1).__enter__()
        """,
    )
    dump = box.read()
    request, decode, hang = dump.select("span")
    (mark,), (observation,), (counter,) = map(dump.select, ["mark", "observation", "counter"])
    assert (request.name, request.args) == ("request", {"id": "abc", "tokens": 12})
    assert holds(request, decode) and holds(decode, mark)
    assert (mark.name, mark.args) == ("reload", {"version": 2})
    assert (counter.name, counter.args) == ("queue_depth", {"value": 7})
    assert observation.end_ns - observation.start_ns == pytest.approx(812e6, rel=1e-3)
    assert (hang.lane, hang.flags & UNFINISHED, hang.args) == ("open", UNFINISHED, {"id": 1})
    steps = [(step.number, step.flags & UNFINISHED) for step in dump.select("step")]
    assert steps == [(0, 0), (1, 0), (2, UNFINISHED)]
    assert dump.lost == {}

    trace = box.chrome()
    assert_strictly_nested(trace)
    assert list(trace)[:2] == ["traceEvents", "distributedInfo"]
    assert {piece.name: piece.args for piece in slices(trace, "user_annotation")} == {
        "request": {"id": "abc", "tokens": 12},
        "decode": {},
        "ttft": {"model": "m"},
        "ProfilerStep#0": {},
        "ProfilerStep#1": {},
        "ProfilerStep#2": {"unfinished": True},
        "hang": {"id": 1, "unfinished": True},
    }
    points = {(e["ph"], e["name"]) for e in trace["traceEvents"] if e["ph"] in "iC"}
    assert points == {("i", "reload"), ("C", "queue_depth"), ("i", "trigger: call")}


def test_before_start_and_after_stop_nothing_happens(box):
    result = box.run("""
        @contprof.span("decorated early")
        def everything():
            with contprof.span("span", id=1):
                contprof.step()
                contprof.mark("mark")
                contprof.observe("observation", ms=1)
                contprof.counter("counter", 1)

        everything()
        report(stats=contprof.stats(), rings=os.listdir("rings"))
        with contprof.span("across start"):
            contprof.start(sample_hz=0)
        everything()
        contprof.dump()
        with contprof.span("across stop"):
            contprof.stop()
        everything()
    """)
    assert result.values == {"stats": {"running": False}, "rings": []}
    assert result.warnings == []
    names = sorted(event.name for event in box.read().events)
    assert names == ["counter", "decorated early", "mark", "observation", "span", "step"]


def test_a_decorator_covers_the_work_of_each_kind_of_function(box):
    record(
        box,
        """
        import asyncio, inspect

        @contprof.span("plain")
        def plain(a, *, b):
            "Doc."
            contprof.mark("plain")
            return a + b

        @contprof.span("generator")
        def generator():
            sent = yield 1
            contprof.mark("generator")
            return sent

        @contprof.span("coroutine")
        async def coroutine():
            await asyncio.sleep(0)
            contprof.mark("coroutine")
            return 3

        @contprof.span("stream")
        async def stream():
            try:
                yield (yield 1)
            except KeyError:
                yield "caught"
            finally:
                contprof.mark("stream")

        class Model:
            @contprof.span
            def forward(self):
                contprof.mark("Model.forward")

            @contprof.span("class method")
            @classmethod
            def load(cls):
                contprof.mark("class method")
                return cls()

        async def main():
            assert await coroutine() == 3
            items = stream()
            assert await items.asend(None) == 1
            assert await items.asend("sent") == "sent"
            assert await items.athrow(KeyError()) == "caught"
            await items.aclose()

        assert plain(1, b=2) == 3
        assert (plain.__name__, plain.__doc__) == ("plain", "Doc.")
        assert str(inspect.signature(plain)) == "(a, *, b)"
        assert inspect.isgeneratorfunction(generator)
        assert inspect.iscoroutinefunction(coroutine)
        assert inspect.isasyncgenfunction(stream)
        items = generator()
        assert next(items) == 1
        try:
            items.send("sent")
        except StopIteration as stop:
            assert stop.value == "sent"
        asyncio.run(main())
        Model.load().forward()
        """,
    )
    dump = box.read()
    spans, marks = dump.select("span"), dump.select("mark")
    names = ["plain", "generator", "coroutine", "stream", "class method", "Model.forward"]
    assert [span.name for span in spans] == [mark.name for mark in marks] == names
    assert all(map(holds, spans, marks))
    assert not any(span.flags & UNFINISHED for span in spans)


def test_an_exception_passes_through_and_only_its_type_is_kept(box):
    result = record(
        box,
        """
        try:
            with contprof.span("request", id=1):
                raise KeyError("secret")
        except KeyError as error:
            report(caught=error.args)
        """,
    )
    assert result.values["caught"] == ["secret"]
    assert [span.args for span in box.read().select("span")] == [{"id": 1, "raised": "KeyError"}]


@pytest.mark.parametrize("tasks", [5, 5000])
@pytest.mark.parametrize("scope", ["contprof.span('task')", "shared"])
def test_overlapping_tasks_each_keep_their_own_start_and_end(box, tasks, scope):
    result = record(
        box,
        f"""
        import asyncio, random

        shared = contprof.span("task")

        async def task(gate):
            with {scope}:
                await gate.wait()

        async def main():
            gates = [asyncio.Event() for _ in range({tasks})]
            running = [asyncio.create_task(task(gate)) for gate in gates]
            await asyncio.sleep(0)
            order = random.Random(1).sample(range({tasks}), {tasks})
            for number in order:
                gates[number].set()
                await running[number]
            report(order=order)

        asyncio.run(main())
        """,
    )
    dump = box.read()
    spans = dump.select("span")
    assert sorted(range(len(spans)), key=lambda i: spans[i].end_ns) == result.values["order"]
    assert set(dump.lost) <= {"hidden_while_open"}
    trace = box.chrome()
    assert_strictly_nested(trace)
    assert len(slices(trace)) == tasks


def test_one_decorated_function_on_many_threads_and_in_recursion(box):
    record(
        box,
        """
        barrier = threading.Barrier(4)

        @contprof.span("descend")
        def descend(depth):
            barrier.wait()
            return depth and descend(depth - 1)

        threads = [threading.Thread(target=descend, args=[2]) for _ in range(4)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        """,
    )
    depths = collections.Counter(len(path) for path in nest(slices(box.chrome())))
    assert depths == {1: 4, 2: 4, 3: 4}


@pytest.mark.parametrize("seed", range(5))
def test_random_overlap_gives_strictly_nested_tracks_with_true_times(box, seed):
    result = record(
        box,
        f"""
        import random
        from concurrent.futures import ThreadPoolExecutor

        rng, live, history = random.Random({seed}), [], []
        pools = [ThreadPoolExecutor(1) for _ in range(2)]

        def act(number):
            roll = rng.random()
            if roll < 0.08:
                contprof.step()
            elif roll < 0.12:
                contprof.observe("observed", ms=rng.random())
            elif roll < 0.57 or not live:
                live.append((number, contprof.span("random", n=number).__enter__()))
                history.append(["start", number])
            else:
                number, span = live.pop(rng.choice([-1, -1, rng.randrange(len(live))]))
                span.__exit__(None, None, None)
                history.append(["end", number])

        for number in range(3000):
            if rng.random() < 0.1:
                rng.choice(pools).submit(act, number).result()
            else:
                act(number)
        report(history=history)
        """,
    )
    trace = box.chrome()
    assert_strictly_nested(trace)
    spans = [piece for piece in slices(trace) if piece.name == "random"]
    edges = [(piece.start_ns, "start", piece.args["n"]) for piece in spans]
    edges += [(s.end_ns, "end", s.args["n"]) for s in spans if "unfinished" not in s.args]
    assert [edge for _, *edge in sorted(edges)] == result.values["history"]


def test_odd_values_are_kept_or_named_but_never_raise(box):
    record(
        box,
        r"""
        import enum, fractions, pathlib, uuid

        class Broken:
            def __str__(self): raise RuntimeError
            __repr__ = __fspath__ = __str__

        contprof.mark(
            "odd", none=None, flag=True, low=-2**63, big=2**70, vast=10**5000, nan=float("nan"),
            inf=float("inf"), half=fractions.Fraction(1, 2), path=pathlib.Path("/a"),
            color=enum.Enum("Color", "RED").RED, uuid=uuid.UUID(int=0), shape=(2, 3),
            raw=b"secret", table={"secret": 1}, many=list(range(99)), broken=Broken(),
        )
        for name in (7, None, Broken(), ""):
            with contprof.span(name):
                pass
        """,
    )
    dump = box.read()
    args = dump.select("mark")[0].args
    assert math.isnan(args.pop("nan"))
    assert args == {
        "none": None,
        "flag": True,
        "low": -(2**63),
        "big": str(2**70),
        "vast": "int",
        "inf": math.inf,
        "half": 0.5,
        "path": "/a",
        "color": "RED",
        "uuid": "00000000-0000-0000-0000-000000000000",
        "shape": "[2, 3]",
        "raw": "<bytes>",
        "table": "<dict>",
        "many": "<list>",
        "broken": "Broken",
    }
    assert [span.name for span in dump.select("span")] == ["7", "None", "Broken", ""]
    assert len(slices(box.chrome())) == 4  # NaN is not JSON


def test_numbers_that_cannot_be_shown_are_counted_and_said_once(box):
    result = record(
        box,
        """
        for value in (float("nan"), float("inf"), "7", None, 10**400):
            contprof.counter("counter", value)
            contprof.observe("observation", ms=value)
        contprof.observe("observation", ms=-1)
        """,
    )
    dump = box.read()
    assert [str(event.args["value"]) for event in dump.events] == ["nan", "inf"]
    assert dump.lost == {"bad_value": 9}
    assert len(result.warnings) == 2


def test_hostile_text_survives_to_the_timeline(box):
    texts = ['"quoted\\"', "two\nlines\r", "🔥 推理", "\x1b[2J\x07", "nul\0byte", "%s {} %n"]
    record(
        box,
        f"""
        for text in {[*texts, chr(0xD800)]!a}:
            with contprof.span(text, **{{text: text}}):
                contprof.counter(text, 1)
        """,
    )
    expected = [(text, {text: text}) for text in [*texts, "\\ud800"]]
    assert [(span.name, span.args) for span in box.read().select("span")] == expected
    assert [(piece.name, piece.args) for piece in slices(box.chrome())] == expected


def test_huge_text_is_cut_between_characters_and_counted(box):
    record(
        box,
        """
        with contprof.span("é" * 10**6):
            pass
        with contprof.span("long", text="推" * 10**6):
            pass
        contprof.mark("many", **{f"key{i}": i for i in range(10_000)})
        """,
    )
    dump = box.read()
    (first, second), (mark,) = dump.select("span"), dump.select("mark")
    assert set(first.name) == {"é"} and set(second.args["text"]) == {"推"}
    assert 0 < len(mark.args) < 10_000
    assert dump.lost == {"text_cut": 3}


def test_wrong_calls_say_how_to_call(box):
    result = box.run("""
        for call in ("span()", "span('a', 1)", "mark()", "observe('a')", "counter('a', 1, b=2)"):
            try:
                eval("contprof." + call)
            except TypeError as error:
                report(**{call: str(error)})
    """)
    assert len(result.values) == 5
    for call, message in result.values.items():
        assert f"call it as {call.split('(')[0]}(name" in message


def test_the_values_in_a_tensor_are_not_recorded(box):
    pytest.importorskip("torch")
    record(
        box,
        """
        import torch

        secret = torch.tensor([31337.0])
        with contprof.span(secret, tensor=secret, scalar=secret[0], batch=[secret]):
            contprof.mark([secret], shape=secret.shape)
        """,
    )
    dump = box.read()
    assert [(e.name, e.args) for e in dump.select("span") + dump.select("mark")] == [
        ("<Tensor>", {"tensor": "<Tensor>", "scalar": "<Tensor>", "batch": "<list>"}),
        ("<list>", {"shape": "[1]"}),
    ]
