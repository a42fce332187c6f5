"""What `--explain` makes of recordings whose every time is known."""

import itertools
import json
import random

import pytest

from support.made_up_service import (
    MAIN,
    ON_CPU,
    OTHER,
    STREAM,
    WAITS_FOR_GIL,
    Service,
    frames,
    serve,
    usual_work,
)


def explain(box, *services, flags=()):
    for service in services:
        service.dump(box.dump_dir)
    return json.loads(box.fr_dump(box.dump_dir, "--explain", "--json", *flags).stdout)


def blamed(explanation):
    return [
        (
            found["cause"],
            pytest.approx(found["ms"], rel=0.06),
            (found["where"] or {}).get("function"),
        )
        for found in explanation["findings"]
    ]


def collects(s, ms=300):
    s.add("gc", ms, "gc generation 2", generation=2)
    s.spend(ms, "handle", "allocate")


def another_collects(s, ms=300):
    s.add("gc", ms, "gc generation 2", tid=OTHER, generation=2)
    s.other(ms, "janitor")
    s.spend(ms, "handle", flags=WAITS_FOR_GIL)


def waits_for_gil(s, ms=300):
    s.other(ms, "export", "flush", "json/encoder.py:encode")
    s.spend(ms, "handle", flags=WAITS_FOR_GIL)


def sleeps(s, ms=300):
    s.spend(ms, "handle", "retry", flags=0, call="clock_nanosleep")


def computes(s, ms=300):
    s.spend(ms, "handle", "validate", "validate.<locals>.<genexpr>", "re/__init__.py:match")


def alternates(s, ms=300):
    for _ in range(15):
        s.spend(ms / 30, "handle", "rank", "score")
        s.spend(ms / 30, "handle", "rank", "compare")


def multiplies(s, ms=300):
    s.ops(1, ms, "handle", "project", op="aten::bmm")


def compiles(s, ms=300):
    where = {"function": "block", "file": "/srv/model.py", "line": 3}
    s.add("compile", ms, "recompile", reason="size mismatch at index 0", **where)
    s.spend(ms, "handle")


def starves(s, ms=300):
    s.add("usage", ms, cpu_us=0, run_queue_us=int(ms * 1000))
    s.spend(ms, "handle", "parse", flags=ON_CPU)


def loads(s, ms=300):
    s.add("annotation", ms, "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__")
    s.spend(ms, "handle", "__getitem__", flags=0)


def takes_its_turn(s, ms=300):
    s.spend(ms, "handle", "admit", "threading.py:Semaphore.acquire", "threading.py:wait", flags=0)


def waits_for_a_lock(s, ms=300):
    s.other(ms, "watch", "reload", flags=0)
    s.spend(ms, "handle", "read_settings", flags=0, call="futex")


def waits_for_its_job(s, ms=300):
    s.other(ms, "concurrent/futures/thread.py:_worker", "resize")
    s.spend(ms, "handle", "concurrent/futures/_base.py:result", "threading.py:wait", flags=0)


def waits_for_kernel(s, ms=300):
    s.add("kernel", ms, "attention", tid=STREAM, device=0)
    synchronises(s, ms)


def synchronises(s, ms=300):
    s.add("cuda_call", ms, "cudaStreamSynchronize")
    s.spend(ms, "handle", "log_loss")


FAULTS = {
    collects: ("gc", "allocate"),
    another_collects: ("gc", "janitor"),
    waits_for_gil: ("gil", "flush"),
    sleeps: ("blocked", "retry"),
    computes: ("python", "validate"),
    alternates: ("python", "rank"),
    multiplies: ("op", "project"),
    compiles: ("compile", "block"),
    starves: ("cpu_starved", "parse"),
    loads: ("data_loader", "__getitem__"),
    takes_its_turn: ("queue", "admit"),
    waits_for_a_lock: ("blocked", "reload"),
    waits_for_its_job: ("python", "resize"),
    waits_for_kernel: ("gpu", "log_loss"),
    synchronises: ("gpu_sync", "log_loss"),
}


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.__name__)
def test_one_fault_is_the_only_finding(box, fault):
    explanation = explain(box, serve(fault, limit_ms=100))
    cause, function = FAULTS[fault]
    assert blamed(explanation) == [(cause, 300, function)]
    assert explanation["findings"][0]["evidence"]
    assert (explanation["peers"], explanation["usual_ms"]) == (29, pytest.approx(20))


@pytest.mark.parametrize("seed", range(12))
def test_any_two_faults_are_both_found_and_nothing_is_counted_twice(box, seed):
    chance = random.Random(seed)
    by_cause = {FAULTS[fault][0]: fault for fault in chance.sample(list(FAULTS), len(FAULTS))}
    del by_cause["gpu"]
    first, second = chance.sample(list(by_cause.values()), 2)
    long, short = chance.randint(300, 900), chance.randint(100, 250)
    explanation = explain(box, serve(lambda s: (second(s, short), usual_work(s), first(s, long))))
    expected = [(FAULTS[f][0], ms, FAULTS[f][1]) for f, ms in ((first, long), (second, short))]
    assert blamed(explanation)[:2] == expected
    assert sum(found["ms"] for found in explanation["findings"]) <= explanation["extra_ms"] + 0.01


def test_two_faults_of_one_cause_are_told_apart(box):
    service = serve(lambda s: (sleeps(s), s.spend(200, "handle", "save", flags=0)))
    assert blamed(explain(box, service)) == [("blocked", 300, "retry"), ("blocked", 200, "save")]


def test_the_text_reads_as_in_the_manual_and_starts_the_summary(box):
    serve(lambda s: (waits_for_gil(s, 702), collects(s, 55)), limit_ms=100).dump(box.dump_dir)
    top = [
        "request r20 took 777 ms; the median of 29 others is 20 ms. Of the extra 757 ms:",
        '   702 ms  waiting for the GIL, held by thread "metrics" in flush (app.py:15)',
    ]
    lines = box.fr_dump(box.dump_dir, "--explain").stdout.split("\n")
    assert lines[:2] == top
    assert "    55 ms  garbage collection, generation 2, in allocate (app.py:18)" in lines
    assert box.fr_dump(box.dump_dir).stdout.split("\n")[:2] == top
    assert box.summary()["explanation"]["findings"][0]["cause"] == "gil"


@pytest.mark.parametrize(
    ("count", "ms", "dims", "words"),
    [
        (600, 0.5, "[[8,8]]", "more ops, such as aten::mm,"),
        (20, 15, "[[8,8]]", "slower aten::mm"),
        (20, 15, "[[512,8]]", "bigger inputs to aten::mm"),
    ],
)
def test_more_ops_slower_ops_and_bigger_inputs(box, count, ms, dims, words):
    service = Service()
    for n in range(20):
        with service.span(id=n):
            if n == 15:
                service.ops(count, ms, "forward", dims=dims)
            else:
                service.ops(20, 0.5, "forward", dims="[[8,8]]")
    (found,) = explain(box, service)["findings"]
    assert (found["cause"], found["where"]["op"]) == ("op", "aten::mm")
    assert found["summary"].startswith(words)
    assert dims in found["evidence"]


def test_the_overview_alone_is_enough_and_the_setting_is_named(box):
    service = serve(lambda s: s.ops(600, 0.5, "handle", "decode"))
    service.detail_from_ns = service.now - 30 * 10**6
    explanation = explain(box, service)
    assert blamed(explanation) == [("op", 300, "decode")]
    assert "buffer" in explanation["findings"][0]["evidence"]


def test_without_samples_the_time_is_unknown_and_the_setting_is_named(box):
    def fault(service):
        with service.span("lookup"):
            service.wait(300)

    service = serve(fault, usual=lambda s: s.wait(20), limit_ms=100)
    service.events = [event for event in service.events if event.category != "sample"]
    service.sources["python"] = "off: sample_hz is 0"
    explanation = explain(box, service)
    assert blamed(explanation) == [("unknown", 300, None)]
    assert "sample_hz=auto" in explanation["findings"][0]["evidence"]
    assert '"lookup"' in explanation["findings"][0]["evidence"]


def test_a_stopped_process_is_starved(box):
    assert blamed(explain(box, serve(lambda s: s.wait(300)))) == [("cpu_starved", 300, "respond")]


def test_a_gpu_that_waits_for_the_cpu_is_not_blamed(box):
    explanation = explain(box, serve(computes, usual=lambda s: waits_for_kernel(s, 20)))
    assert blamed(explanation) == [("python", 300, "validate")]
    assert "starved by the CPU" in explanation["findings"][0]["evidence"]


def test_with_no_peers_all_its_time_is_divided(box):
    explanation = explain(box, serve(sleeps, count=1, bad=0))
    assert (explanation["peers"], explanation["usual_ms"]) == (0, None)
    assert blamed(explanation) == [("blocked", 300, "retry")]


def test_peers_are_of_like_size(box):
    service = Service()
    for n in range(40):
        size = (1, 64)[n % 2]
        with service.span(id=n, batch_size=size):
            service.ops(size, 5, "forward")
            if n == 30:
                sleeps(service, 100)
    explanation = explain(box, service)
    assert (explanation["subject"]["args"], explanation["peers"]) == ("id=30 batch_size=1", 19)
    assert blamed(explanation) == [("blocked", 100, "retry")]
    assert explain(box, flags=["--request", "31"])["findings"] == []


@pytest.mark.parametrize("seed", range(4))
def test_jitter_a_warm_up_and_an_outer_span_are_healthy(box, seed):
    chance, service = random.Random(seed), Service()
    with service.span("load_model"):
        service.spend(900, "load")
    with service.span("epoch"):
        for n in range(200):
            with service.span(id=n):
                service.spend(chance.uniform(20, 120) + 200 * (n == 0), "handle")
    explanation = explain(box, service)
    assert (explanation["verdict"], explanation["findings"]) == ("healthy", [])
    assert "explanation" not in box.summary()


def test_trouble_that_lasts_is_compared_with_the_time_before(box):
    service = Service()
    for n in range(40):
        with service.span(id=n):
            usual_work(service)
            if n >= 12:
                computes(service, 100)
    assert blamed(explain(box, service)) == [("python", 100, "validate")]


def test_a_request_is_found_in_an_older_dump_and_a_wrong_id_is_refused(box):
    later = Service()
    later.wait(10**5)
    serve(sleeps).dump(box.dump_dir)
    later.incident = "b2"
    serve(computes, count=3, bad=1, service=later).dump(box.dump_dir)
    assert blamed(explain(box, flags=["--request", "r20"])) == [("blocked", 300, "retry")]
    refusal = box.fr_dump(box.dump_dir, "--explain", "--request", "nobody", status=1).stderr
    assert "no span has the id nobody; the last one has the id r" in refusal


def test_a_wait_in_a_span_named_as_a_queue_is_one(box):
    def fault(service):
        with service.span("in_queue"):
            sleeps(service)

    assert blamed(explain(box, serve(fault))) == [("queue", 300, "retry")]


@pytest.mark.parametrize(
    ("jobs", "has_spans", "cause", "start"),
    [
        (["export", "resize"], False, "queue", "queued behind"),
        (["resize"], False, "python", "waiting for thread"),
        (["resize"] * 2, True, "queue", "queued behind"),
        (["resize"], True, "python", "waiting for thread"),
    ],
)
def test_a_workers_backlog_is_told_from_a_long_job(box, jobs, has_spans, cause, start):
    service = Service()
    for n in range(20):
        with service.span(id=n):
            for job, ms in zip(jobs, [300, 20], strict=False) if n == 15 else [("resize", 20)]:
                if has_spans:
                    service.add("span", ms, "job", tid=OTHER)
                service.other(ms, "concurrent/futures/thread.py:_worker", job)
                service.spend(ms, "handle", "threading.py:wait", flags=0)
        service.other(60, "concurrent/futures/thread.py:_worker", flags=0)
        service.spend(60, "accept", flags=0)
    (found,) = explain(box, service, flags=["--request", "15"])["findings"]
    assert (found["cause"], found["where"]["function"]) == (cause, jobs[0])
    assert found["summary"].startswith(start)


def test_time_in_an_engines_queue_comes_from_the_span(box):
    service = Service()
    for n in range(20):
        with service.span(id=n, queue_ms=301.0 if n == 15 else 1.0):
            service.spend(320 if n == 15 else 20, "generate", flags=0)
    assert blamed(explain(box, service)) == [("queue", 300, None)]


@pytest.mark.parametrize(
    ("meanwhile", "expected"),
    [
        ([(300, "write_log")], ("event_loop", 300, "write_log")),
        ([(10, "other_request"), (10, None)] * 15, ("blocked", 300, "fetch")),
        ([(10, "parse"), (10, "respond")] * 15, ("blocked", 300, "fetch")),
    ],
)
def test_a_task_is_held_up_only_by_what_kept_it_from_running(box, meanwhile, expected):
    service = Service()
    idle = ("asyncio/base_events.py:_run_once", "selectors.py:select")
    for n in range(1, 20):
        stretches = [(20, None), *(meanwhile if n == 15 else [])]
        with service.span(id=n, task=n):
            awaited = frames("handle", "fetch", "asyncio/streams.py:read")
            service.add("task", sum(ms for ms, _ in stretches), number=n, stack=awaited)
            for ms, function in stretches:
                service.spend(ms, function) if function else service.spend(ms, *idle, flags=0)
    assert blamed(explain(box, service)) == [expected]


@pytest.mark.parametrize("loop_flags", [0, WAITS_FOR_GIL])
def test_a_handler_in_anyios_thread_is_found_beside_its_client(box, loop_flags):
    service, anyio = Service(), "site-packages/anyio/_asyncio.py:"
    for n in range(1, 20):
        ms = 320 if n == 15 else 20
        with service.span(id=n, task=n):
            service.add("task", ms, number=n, stack=frames(anyio + "run_sync_in_worker_thread"))
            service.other(ms, anyio + "WorkerThread.run", "endpoint" if n == 15 else "quick")
            pool = "concurrent/futures/thread.py:_worker"
            service.other(ms, pool, f"client{n}", "socket.py:readinto", flags=0, tid=OTHER - 2)
            service.spend(ms, "asyncio/runners.py:run", flags=loop_flags)
    assert blamed(explain(box, service)) == [("python", 300, "endpoint")]


def test_a_wait_is_followed_into_the_process_that_served_it(box):
    engine = Service(pid=MAIN + 5)
    for n in range(30):
        with engine.span("engine_step"):
            engine.spend(20, "step")
            if n == 20:
                collects(engine)
        engine.wait(1)
    receive = ("handle", "socket.py:readinto")
    front = serve(
        lambda s: s.spend(300, *receive, flags=0),
        usual=lambda s: s.spend(20, *receive, flags=0),
        limit_ms=100,
    )
    explanation = explain(box, front, engine)
    assert blamed(explanation) == [("gc", 300, "allocate")]
    assert explanation["findings"][0]["where"]["via"]["function"] == "handle"


@pytest.mark.parametrize("triggering", [(0,), (1,), (0, 1), ()])
def test_a_wait_is_followed_into_the_late_rank_whatever_its_clock(box, triggering):
    ranks = [Service(pid=MAIN + rank, rank=rank) for rank in range(2)]
    ranks[1].wait(700)
    for rank, service in enumerate(ranks):
        for n in range(1, 30):
            with service.span(
                "iteration", limit_ms=100 if n == 20 and rank in triggering else None
            ):
                usual_work(service)
                if (n, rank) == (20, 1):
                    collects(service)
                ms = 302 if (n, rank) == (20, 0) else 2
                service.add("collective", ms, "all_reduce", number=n, group="0", bytes=8)
                service.spend(ms, "sync", "site-packages/torch/distributed/c.py:wait", flags=0)
    (found,) = explain(box, *ranks)["findings"]
    assert (found["rank"], found["where"]["function"]) == (1, "allocate")
    assert found["ms"] == pytest.approx(300, rel=0.05)
    causes = found["cause"], found.get("behind")
    assert causes == (("gc", None) if triggering == (1,) else ("collective", "gc"))


def test_many_small_collectives_are_one_finding_with_the_work_between_them(box):
    numbers = iter(range(1, 10_000))

    def reduce(service, count):
        for _ in range(count):
            service.ops(1, 0.4, "reduce_metrics", op="aten::ones")
            service.add("collective", 0.6, "all_reduce", number=next(numbers), group="0")
            service.spend(
                0.6, "reduce_metrics", "site-packages/torch/distributed/c.py:wait", flags=0
            )

    service = serve(lambda s: reduce(s, 300), usual=lambda s: reduce(s, 2), service=Service(rank=0))
    explanation = explain(box, service)
    assert blamed(explanation) == [("collective", 300, "reduce_metrics")]
    assert (
        "it made 302, of at most 600 us each; its peers average 2"
        in (explanation["findings"][0]["evidence"])
    )


def test_users_text_stays_text(box):
    name = 'a"\n\x1b[31m😀'
    serve(lambda s: s.spend(300, name)).dump(box.dump_dir)
    assert blamed(explain(box)) == [("python", 300, name)]
    assert "\x1b" not in box.fr_dump(box.dump_dir, "--explain").stdout


def test_a_trace_of_torchs_profiler_is_explained_by_its_python_calls(box):
    events, now = [], 0
    for n in range(10):
        slow = 300_000 * (n == 7)
        calls = [("train.py(5): main", 10_000 + slow), ("train.py(9): save", slow)]
        slices = [("user_annotation", f"ProfilerStep#{n}", 10_000 + slow)]
        slices += [("python_function", *call) for call in calls]
        slices += [("python_function", "<built-in function sleep>", max(slow - 1, 0))]
        common = {"ph": "X", "pid": 1, "tid": 1, "ts": now}
        events += [common | {"cat": c, "name": name, "dur": us} for c, name, us in slices if us]
        now += 10_000 + slow
    trace = box.folder / "trace.json"
    trace.write_text(json.dumps({"traceEvents": events}))
    explanation = json.loads(box.fr_dump(trace, "--explain", "--json").stdout)
    assert blamed(explanation) == [("blocked", 300, "save")]


def test_a_straggler_is_found_in_traces_that_end_at_different_calls(box):
    for rank in range(3):
        events = []
        for n in range(40 - rank):
            late_us = 30_000 * (rank == 1)
            call = {"name": "gloo:all_reduce", "ts": n * 50_000 + late_us, "dur": 31_000 - late_us}
            events.append({"ph": "X", "cat": "user_annotation", "pid": 1, "tid": 1} | call)
        trace = {"distributedInfo": {"rank": rank, "world_size": 3}, "traceEvents": events}
        (box.folder / f"rank{rank}.json").write_text(json.dumps(trace))
    result = box.fr_dump(*sorted(box.folder.glob("rank*.json")), "--explain", "--json")
    (found,) = json.loads(result.stdout)["findings"]
    assert (found["verdict"], found["rank"], found["ms"]) == ("straggler", 1, pytest.approx(30))


def test_an_op_never_takes_the_line_of_the_sleep_that_the_next_sample_met(box):
    service = Service()
    lines = []
    for _ in range(60):
        with service.span():
            service.add("op", 8, "aten::mm")
            lines += [("forward", ON_CPU)] * 8 + [("fetch", 0)] * 15
            service.wait(23)
    end_ns, service.now = service.now, service.events[0].start_ns
    for (function, flags), run in itertools.groupby(lines[9::10]):
        service.spend(10 * len(list(run)), function, flags=flags)
    service.now = end_ns
    service.dump(box.dump_dir)
    parts = json.loads(box.fr_dump(box.dump_dir, "--explain", "--json").stdout)["usual"]
    assert {(part["cause"], part["where"]["function"]): part["ms"] for part in parts} == {
        ("blocked", "fetch"): pytest.approx(15, abs=0.2),
        ("op", "forward"): pytest.approx(8, abs=0.2),
    }
