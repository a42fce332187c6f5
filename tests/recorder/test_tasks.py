"""What is recorded of asyncio tasks that have an open span."""

import collections
import importlib.util
import itertools
import sys
import sysconfig

import pytest

from support.dump_file import ON_CPU, Frame

pytestmark = pytest.mark.skipif(
    sys.version_info >= (3, 16) or bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
    reason="the sampler cannot read this interpreter",
)

PARKED = r"""
    import asyncio, contextlib, gc, types

    if sys.argv[1] == "uvloop":
        from uvloop import run
    else:
        from asyncio import run

    async def forever():
        await asyncio.sleep(1000)

    async def semaphore():
        async with asyncio.Semaphore(0):
            pass

    async def queue():
        return [1, await asyncio.Queue().get(), 2]

    async def stream():
        async def chunks():
            yield 1
            await forever()

        async for _ in chunks():
            pass

    async def manager():
        @contextlib.asynccontextmanager
        async def connection():
            await forever()
            yield

        async with connection():
            pass

    async def awaitable():
        class Request:
            def __await__(self):
                return (yield from forever().__await__())

        await Request()

    async def legacy():
        @types.coroutine
        def wait(future):
            future._asyncio_future_blocking = True
            unrelated = (x for x in range(3))
            next(unrelated)
            yield future

        await wait(asyncio.Future())

    async def deep(depth=60):
        await (deep(depth - 1) if depth else forever())

    async def request(work):
        with contprof.span(work.__name__):
            await work()

    def chain_of(thing):
        # By Python's own account.
        chain = []
        while thing is not None:
            kind = next((k for k in ("cr", "gi", "ag") if hasattr(thing, k + "_frame")), None)
            if kind is None:
                is_wrapper = type(thing).__name__ in ("async_generator_asend", "coroutine_wrapper")
                thing = gc.get_referents(thing)[0] if is_wrapper else None
                continue
            frame = getattr(thing, kind + "_frame")
            code = frame.f_code
            name = getattr(code, "co_qualname", code.co_name)
            chain.append((name, code.co_filename, frame.f_lineno))
            thing = getattr(thing, "gi_yieldfrom" if kind == "gi" else kind + "_await")
        return chain

    def hog():
        time.sleep(0.1)

    async def blocker():
        with contprof.span("blocker"):
            for _ in range(3):
                hog()
                await asyncio.sleep(0.1)

    async def main():
        works = [forever, semaphore, queue, stream, manager, awaitable, legacy, deep]
        tasks = [asyncio.create_task(request(work)) for work in works]
        await asyncio.create_task(blocker())
        report(**{w.__name__: chain_of(t.get_coro()) for w, t in zip(works, tasks)})
        contprof.dump()

    contprof.start()
    run(main())
"""


@pytest.fixture(scope="module", params=["asyncio", "uvloop"])
def parked(request, module_box):
    if importlib.util.find_spec(request.param) is None:
        pytest.skip(f"needs {request.param}")
    chains = module_box.run(PARKED, request.param).values
    return chains, module_box.read(module_box.dumps()[-1])


def events_of(dump, span):
    return [event for event in dump.select("task") if event.number == span.number]


def total_ms(events):
    return sum(event.end_ns - event.start_ns for event in events) / 1e6


def test_await_chains_equal_the_interpreters_own(parked):
    chains, dump = parked
    assert len(chains) == 8
    for name, chain in chains.items():
        (span,) = dump.select("span", name)
        awaits = [event for event in events_of(dump, span) if not event.flags & ON_CPU]
        assert {event.stack for event in awaits} == {tuple(Frame(*frame) for frame in chain)}, name
        assert {event.tid for event in awaits} == {span.tid}
        assert total_ms(awaits) >= 0.6 * total_ms([span])
        assert len(awaits) <= 2 + total_ms([span]) / 1000


def test_the_task_that_blocks_the_loop_is_told_from_those_that_wait(parked):
    _, dump = parked
    (span,) = dump.select("span", "blocker")
    events = events_of(dump, span)
    assert all(a.end_ns <= b.start_ns for a, b in itertools.pairwise(events))
    assert span.start_ns <= events[0].start_ns and events[-1].end_ns <= span.end_ns
    running = [event for event in dump.select("task") if event.flags & ON_CPU]
    own = [event for event in running if event.number == span.number]
    assert total_ms(own) == pytest.approx(total_ms(dump.samples_in("hog")), rel=0.3)
    assert total_ms(own) >= 0.7 * total_ms(running)
    assert {event.stack[-1].function for event in events if event.stack} == {"sleep"}


def test_spans_carry_the_id_of_their_task_and_keep_nothing_alive(box):
    result = box.run("""
        import asyncio, gc, weakref

        def plain(name):
            with contprof.span(name):
                pass

        async def work(index):
            with contprof.span("task", index=index):
                await asyncio.sleep(0)
            with contprof.span("task", index=index):
                pass

        async def abandoned():
            with contprof.span("abandoned"):
                await asyncio.Future()

        async def main():
            gc.disable()
            addresses, alive = set(), weakref.WeakSet()
            for index in range(500):
                task = asyncio.create_task(work(index))
                addresses.add(id(task))
                alive.add(task)
                await task
            # More than a small ring has entries for.
            await asyncio.gather(*map(work, range(500, 1500)))
            asyncio.get_running_loop().call_soon(plain, "callback")
            await asyncio.to_thread(plain, "thread")
            task = weakref.ref(asyncio.create_task(abandoned()))
            await asyncio.sleep(0.05)
            gc.collect()
            report(addresses=len(addresses), alive=len(alive) + (task() is not None))

        contprof.start(buffer="8MiB")
        plain("outside")
        asyncio.run(main())
        contprof.dump()
    """)
    dump = box.read()
    assert result.values["alive"] == 0 and result.values["addresses"] < 100
    assert dump.lost["hidden_while_open"] > 0
    ids = collections.defaultdict(list)
    for span in dump.select("span", "task"):
        ids[span.number].append(span.args["index"])
    assert 0 not in ids and sorted(ids.values()) == [[index] * 2 for index in range(1500)]
    for name in ("outside", "callback", "thread"):
        assert [span.number for span in dump.select("span", name)] == [0]


def test_a_slow_request_is_seen_among_thousands_of_tasks_that_come_and_go(box):
    box.run("""
        import asyncio, random

        async def connection():
            with contprof.span("connection"):
                await asyncio.Event().wait()

        async def nap(seconds):
            await asyncio.sleep(seconds)

        async def client(seed):
            choose = random.Random(seed)
            async def request():
                with contprof.span("request"):
                    await nap(choose.uniform(0, 0.04))
            while True:
                task = asyncio.create_task(request())
                await asyncio.sleep(choose.uniform(0, 0.05))
                task.cancel()

        async def database():
            await asyncio.sleep(1.5)

        async def main():
            tasks = [asyncio.create_task(connection()) for _ in range(1500)]
            tasks += [asyncio.create_task(client(seed)) for seed in range(20)]
            await asyncio.sleep(0.2)
            with contprof.span("slow"):
                await database()
            contprof.dump()

        contprof.start(buffer="64MiB")
        asyncio.run(main())
    """)
    dump = box.read()
    (slow,) = dump.select("span", "slow")
    waits = [e for e in events_of(dump, slow) if "database" in (f.function for f in e.stack)]
    assert total_ms(waits) >= 0.5 * total_ms([slow])
    names = {span.number: span.name for span in dump.select("span")}
    awaited = collections.defaultdict(set)
    for event in dump.select("task"):
        if event.stack:
            awaited[names[event.number]].add(tuple(f.function.split(".")[-1] for f in event.stack))
    assert awaited["connection"] == {("connection", "wait")}
    assert awaited["request"] <= {("request", "nap", "sleep")}
    seen = {event.number for event in dump.select("task")}
    assert all(span.number in seen for span in dump.select("span", "connection"))


def test_tasks_beyond_those_that_can_be_watched_are_counted(box):
    result = box.run("""
        import asyncio

        async def connection(everyone):
            with contprof.span("connection"):
                await everyone.wait()

        async def main():
            everyone = asyncio.Event()
            tasks = [asyncio.create_task(connection(everyone)) for _ in range(8192 + 50)]
            await asyncio.sleep(0)
            report(lost=contprof.stats()["lost"]["task_unseen"])
            everyone.set()

        contprof.start()
        asyncio.run(main())
    """)
    assert result.values["lost"] == 50


def test_a_request_through_the_middleware_shows_where_its_handler_awaits(box):
    pytest.importorskip("anyio")
    box.run("""
        import anyio, contprof.asgi

        async def handler(scope, receive, send):
            await anyio.sleep(0.3)
            await send({"type": "http.response.start", "status": 200})
            await send({"type": "http.response.body"})

        async def send(message):
            pass

        async def main():
            app = contprof.asgi.Middleware(handler)
            async with anyio.create_task_group() as group:
                group.start_soon(app, {"type": "http", "method": "GET", "path": "/"}, None, send)

        anyio.run(main)
        contprof.dump()
    """)
    dump = box.read()
    (span,) = (span for span in dump.select("span") if span.name.startswith("GET"))
    longest = max(events_of(dump, span), key=lambda event: event.end_ns - event.start_ns)
    functions = [frame.function for frame in longest.stack]
    assert "handler" in functions and functions[-1] == "sleep"
