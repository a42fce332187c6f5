"""What becomes of the events of a torch.profiler trace."""

import collections
import gzip
import json
import random
from pathlib import Path

import pytest

from support.chrome_trace import assert_strictly_nested, slices
from support.dump_file import OVERLAPPING, UNFINISHED, Event, Frame
from support.dump_writer import pack_blocks, write_dump
from support.kineto import (
    BASE_NS,
    KEPT,
    PID,
    as_dump,
    event,
    exact_slices,
    exported,
    read_original,
    save,
    trace_text,
)

REAL_TRACES = Path(__file__).parents[3] / "shared/gpu-traces"
needs_real_traces = pytest.mark.skipif(not REAL_TRACES.is_dir(), reason=f"{REAL_TRACES} is absent")
# Kernels, and in microseconds their sum, the span, idle time and compute time.
FIGURES = {
    "alexnet-a100": (79, 10_692, 12_920_244, 12_854_103, 10_630),
    "nccl-a100": (2700, 162_532, 660_551, 503_051, 115_656),
    "two-ranks/rank-0": (1154, 606_519, 1_222_847, 675_191, 210_320),
    "two-ranks/rank-1": (1104, 651_026, 1_231_186, 651_136, 271_973),
    "multi-stream-a100": (3, 369),
}


def union_ns(pieces):
    total = reached = 0
    for piece in sorted(pieces, key=lambda piece: piece.start_ns):
        total += max(piece.end_ns - max(piece.start_ns, reached), 0)
        reached = max(reached, piece.end_ns)
    return total


@needs_real_traces
@pytest.mark.parametrize("name", FIGURES)
def test_real_gpu_traces_keep_their_figures(box, name):
    path = REAL_TRACES / f"{name}.json.gz"
    theirs, ours = read_original(gzip.decompress(path.read_bytes())), exported(box, path)
    assert exact_slices(ours) == exact_slices(theirs)
    assert_strictly_nested(ours)
    kernels, work = slices(ours, "kernel"), slices(ours, "kernel", "gpu_memcpy", "gpu_memset")
    span_ns = max(piece.end_ns for piece in work) - min(piece.start_ns for piece in work)
    times_ns = [sum(k.end_ns - k.start_ns for k in kernels), span_ns, span_ns - union_ns(work)]
    times_ns.append(union_ns(k for k in kernels if not k.name.startswith("nccl")))
    figures = (len(kernels), *(round(ns / 1000) for ns in times_ns))
    assert figures[: len(FIGURES[name])] == FIGURES[name]

    def launches(trace):
        keys = ("correlation", "device", "stream", "grid", "registers per thread")
        return sorted([piece.args[key] for key in keys] for piece in slices(trace, "kernel"))

    assert launches(ours) == launches(theirs)
    assert not any(box.summary(path)["lost"].values())


@needs_real_traces
def test_nccl_collectives_end_with_their_kernels(box):
    dump = as_dump(box, REAL_TRACES / "nccl-a100.json.gz")
    calls = dump.select("collective")
    kernels = [kernel for kernel in dump.select("kernel") if kernel.name.startswith("nccl")]
    ranges = [piece for piece in dump.select("annotation") if piece.name.startswith("nccl:")]
    assert [(c.start_ns, c.end_ns) for c in calls] == [
        (piece.start_ns, max(piece.end_ns, kernel.end_ns))
        for piece, kernel in zip(ranges, kernels, strict=True)
    ]
    assert [call.number for call in calls] == list(range(1, 22))
    assert collections.Counter(call.name for call in calls) == {"all_reduce": 15, "broadcast": 6}
    sizes = {"group": "0", "backend": "nccl", "dtype": "float32", "bytes": 4 * 2_049_000}
    assert calls[2].args == sizes
    assert dump.header["groups"] == {"0": [0, 1]}


@pytest.fixture(scope="module")
def profiled(module_box):
    """A real trace with stacks, shapes and memory, and what the profiler itself counted."""
    result = module_box.run("""
        import torch, torch.distributed as dist
        from torch.profiler import profile, record_function, schedule
        dist.init_process_group("gloo", init_method=f"file://{os.getcwd()}/store", rank=0,
                                world_size=1)
        model = torch.nn.Linear(8, 64)
        def keep(p):
            p.export_chrome_trace("real.json.gz")
            report(counts={row.key: row.count for row in p.key_averages()})
        with profile(schedule=schedule(wait=0, warmup=1, active=2), record_shapes=True,
                     with_stack=True, profile_memory=True, on_trace_ready=keep) as p:
            for _ in range(3):
                p.add_metadata("note", 'a "quoted" word')
                with record_function("forward"):
                    loss = model(torch.ones(4, 8)).sum()
                loss.backward()
                dist.all_reduce(torch.ones(5))
                p.step()
    """)
    return module_box.folder / "real.json.gz", result.values["counts"]


def test_a_trace_from_torch_keeps_every_range(module_box, profiled):
    path, counts = profiled
    text = gzip.decompress(path.read_bytes()).decode()
    theirs = read_original(text.replace('/"', "'"))  # torch's way with quotes is not JSON
    ours = exported(module_box, path)
    assert exact_slices(ours) == exact_slices(theirs)
    assert_strictly_nested(ours)
    ops = collections.Counter(piece.name for piece in slices(ours, "cpu_op"))
    assert ops["aten::addmm"] == counts["aten::addmm"] == 2


def test_a_trace_from_torch_has_the_recorders_events(module_box, profiled):
    dump = as_dump(module_box, profiled[0])
    assert [step.number for step in dump.select("step")] == [1, 2]
    assert [forward.flags for forward in dump.select("annotation", "forward")] == [0, 0]
    assert any("nn.Module: Linear" in call.name for call in dump.select("python_call"))
    addmm = dump.select("op", "aten::addmm")[0]
    assert addmm.args["Input Dims"] == "[[64],[4,8],[8,64],[],[]]"
    assert json.loads(addmm.args["Input type"])[:3] == ["float"] * 3
    assert addmm.args["allocated_bytes"] == 4 * 64 * 4
    assert max(c.args["value"] for c in dump.select("counter", "CPU allocated_bytes")) >= 1024
    calls = [
        (c.name, c.number, c.args["bytes"], c.args["group"]) for c in dump.select("collective")
    ]
    assert calls == [("all_reduce", 1, 20, "0"), ("all_reduce", 2, 20, "0")]
    assert dump.header["rank"]["world_size"] == 1 and dump.lost == {}


@pytest.mark.parametrize("seed", range(3))
def test_any_ranges_come_in_order_and_nest_unless_flagged(box, seed):
    chance = random.Random(seed)
    cats = ["cpu_op", "python_function", "cuda_runtime", "other"]
    events = [
        event(f"n{i}", 2 * chance.randrange(900), 2 * int(chance.expovariate(0.05)) + 1000 * long)
        | {"cat": chance.choice(cats), "tid": chance.choice([1, 2, "a"])}
        for i in range(600)
        for long in [chance.random() < 0.02]
    ]
    dump = as_dump(box, save(box, events))
    assert {(e.name, e.start_ns, e.end_ns) for e in dump.events} == {
        (e["name"], BASE_NS + e["ts"] * 1000, BASE_NS + (e["ts"] + e["dur"]) * 1000) for e in events
    }
    for lane in ("overview", "detail"):
        ends = [e.end_ns for e in dump.events if e.lane == lane]
        assert ends and ends == sorted(ends)

    def cross(a, b):
        return a.tid == b.tid and a.start_ns < b.start_ns < a.end_ns < b.end_ns

    nested = [e for e in dump.events if not e.flags & OVERLAPPING]
    assert not any(cross(a, b) for a in nested for b in nested)
    for flagged in (e for e in dump.events if e.flags & OVERLAPPING):
        assert any(cross(flagged, other) or cross(other, flagged) for other in dump.events)


def test_an_annotation_keeps_its_place_when_python_calls_cross_it(box):
    calls = [
        event("__enter__", 0, 4, "python_function"),
        event("__exit__", 8, 4, "python_function"),
    ]
    dump = as_dump(box, save(box, [*calls, event("block", 2, 8, "user_annotation")]))
    flags = {e.name: e.flags for e in dump.events}
    assert flags == {"__enter__": OVERLAPPING, "block": 0, "__exit__": OVERLAPPING}


def test_begins_and_ends_are_paired_by_time(box):
    events = [
        event("", 8, ph="E", rows=2),
        event("stray", 0, ph="E"),
        event("never ends", 2, ph="B"),
        event("inner", 4, ph="B", rows=1, kept=True),
        event("other thread", 6, ph="B", tid=7),
        event("other thread", 20, ph="E", tid=7),
        event("request", 2, ph="b", cat="net") | {"id": "0x1"},
        event("request", 10, ph="e", cat="net", tid=7) | {"id": "0x1"},
    ]
    dump = as_dump(box, save(box, events))
    found = {
        e.name: (e.start_ns - BASE_NS, e.end_ns - BASE_NS, e.flags, e.args) for e in dump.events
    }
    assert found == {
        "never ends": (2000, 20_000, UNFINISHED, {}),
        "inner": (4000, 8000, 0, {"rows": 2, "kept": True}),
        "other thread": (6000, 20_000, 0, {}),
        "request": (2000, 10_000, OVERLAPPING, {"cat": "net"}),
    }
    assert dump.lost == {"unmatched_end": 1}


def test_torch_1_had_other_names(box):
    events = [
        event("ProfilerStep#7", 0, 40, "Operator", tid="4242"),
        event("aten::mm", 2, 10, "Operator", tid="4242", **{"Input dims": [[2, 3]]}),
        event("cudaLaunchKernel", 4, 2, "Runtime", tid="4242", correlation=9),
        event("gemm", 8, 6, "Kernel", pid=1, tid="stream 7", correlation=9),
        event("Memcpy HtoD", 16, 2, "Memcpy", pid=1, tid="stream 7", bytes="64"),
        {"name": "add", "ph": "X", "ts": 20, "dur": 2, "tid": 1, "pid": "CPU functions"},
    ]
    dump = as_dump(box, save(box, events[:-1]))
    assert [(e.category, e.tid, e.number, e.args) for e in dump.events][:4] == [
        ("step", PID, 7, {}),
        ("cuda_call", PID, 9, {}),
        ("op", PID, 0, {"Input Dims": "[[2,3]]"}),
        ("kernel", 7, 9, {"device": 1}),
    ]
    assert dump.select("memcpy")[0].args == {"device": 1, "bytes": 64}
    assert box.summary(save(box, events[-1:]))["events"] == {"op": 1}


def test_what_is_skipped_is_counted(box):
    events = [
        event("fine", 0, 2),
        event("not ended", 2, -1),
        event("no time", "soon", 2),
        event("far off", 1e300, 2),
        event("untimed", -BASE_NS // 1000, 0, "kernel"),
        event("snapshot", 2, ph="O"),
        event("load", 2, ph="C", cpu=0.5, gpu=float("nan")),
        event("x" * 20_000, 4, 2),
        event("fwdbwd", 2, ph="s", cat="fwdbwd"),
        "no event",
    ]
    summary = box.summary(save(box, events))
    assert summary["events"] == {"op": 3, "counter": 1}
    counted = ["bad_duration", "gpu_untimed", "unknown_phase", "bad_value", "text_cut"]
    assert summary["lost"] == dict.fromkeys([*counted, "damaged_in_file"], 1) | {"bad_time": 2}
    assert summary["left_out"] == ["arrows that are not from a launch to its GPU work: 1"]
    assert summary["end_ns"] - summary["begin_ns"] == 6000


def test_nanoseconds_since_the_epoch_are_exact(box):
    text = '[{"ph":"X","cat":"cpu_op","name":"a","ts":1695835542514261.123,"dur":1e-3}]'
    start_ns = 1695835542514261123
    assert exact_slices(exported(box, save(box, text))) == {
        ("cpu_op", "a", start_ns, start_ns + 1): 1
    }


def test_a_range_of_time_clips(box):
    path = save(box, [event("early", 0, 1e6), event("long", 2e6, 8e6), event("late", 9e6, 5e5)])
    cut = exported(box, path, "--last", "4s")
    assert {(s.name, s.end_ns - s.start_ns, "clipped_start" in s.args) for s in slices(cut)} == {
        ("long", 4 * 10**9, True),
        ("late", 5 * 10**8, False),
    }
    assert "nothing was recorded" in box.fr_dump(path, "--since", "+1s", status=1).stderr


def rank_trace(rank):
    events = [event("aten::mm", 0, 10 + rank), event("cudaLaunchKernel", 2, 2, "cuda_runtime")]
    events.append(event(f"kernel {rank}", 6, 8, "kernel", pid=0, tid=7))
    return trace_text(events, distributedInfo={"rank": rank, "world_size": 12})


def test_a_folder_of_ranks(box):
    for rank in range(11):
        save(box, gzip.compress(rank_trace(rank).encode()), f"logs/run/rank{rank}.pt.trace.json.gz")
    save(box, '{"traceEvents": []}', "logs/run/rank11.pt.trace.json")
    save(box, '{"model": "gpt2"}', "logs/run/config.json")
    save(box, "[rank0]: started", "logs/run/job.log")
    result = box.fr_dump("logs", "--json")
    assert [one["rank"] for one in json.loads(result.stdout)["processes"]] == list(range(11))
    assert result.stderr.count("\n") == 1 and "rank11.pt.trace.json" in result.stderr
    box.fr_dump("logs", "--per-rank", "-o", "each")
    assert box.summary("each/rank-10.json.gz")["top_ops"][0]["total_ms"] == 0.02

    # Merged, the ranks' pids and GPUs are told apart again.
    box.fr_dump("logs", "-o", "merged.json")
    save(box, rank_trace(3) + rank_trace(4), "joined.json")
    for name, ranks in [("merged.json", range(11)), ("joined.json", [3, 4])]:
        found = [
            (p["rank"], p["pid"], p["top_kernels"][0]["name"])
            for p in box.summary(name)["processes"]
        ]
        assert found == [(rank, PID, f"kernel {rank}") for rank in ranks]


def test_our_own_trace_comes_back_as_it_was(box):
    stack = (Frame("main", "/srv/a.py", 3), Frame("work", "/srv/a.py", 9))

    def made(category, name, start_us, end_us, flags=0, number=0, frames=(), tid=11, **args):
        times = (BASE_NS + start_us * 1000, BASE_NS + end_us * 1000)
        return Event("overview", category, name, tid, flags, *times, number, args, frames)

    events = [
        made("op", "aten::mm", 10, 20, **{"Input Dims": "[[2,3]]"}),
        made("cuda_call", "cudaLaunchKernel", 12, 14, number=5),
        made("kernel", "gemm", 16, 30, number=5, tid=7, device=0),
        made("gc", "gc generation 2", 22, 28, generation=2),
        made("annotation", 'a "b"\n=cmd 😀', 8, 30, key=1.5),
        made("sample", "", 0, 40, flags=4 | 8, number=4, frames=stack),
        made("sample", "", 0, 40, number=4, frames=stack, tid=12),
        made("counter", "queue", 40, 40, value=3),
        made("mark", "reload", 42, 42, why="x"),
        made("observation", "ttft", 2, 44, flags=OVERLAPPING),
        made("collective", "all_reduce", 30, 50, flags=OVERLAPPING, number=9, group="0", bytes=4),
        made("sample", "", 40, 60, flags=64, number=2, frames=stack[:1]),
        made("step", "step", 0, 60, flags=OVERLAPPING, number=3),
        made("usage", "", 0, 100, cpu_us=50, run_queue_us=10),
    ]
    header = {"host": "h", "pid": 11, "program": "a.py", "end_ns": BASE_NS + 200_000}
    header |= {"trigger": {"kind": "call", "reason": "why", "time_ns": BASE_NS + 100_000}}
    header |= {"threads": [[11, "worker"], [12, "worker"]], "written_by": "contprof"}
    dump = write_dump(box.folder, header, pack_blocks(events))
    again = as_dump(box, box.chrome_file(dump))

    def comparable(some):
        kept = (e._replace(lane="", tid=e.tid * (e.category != "collective")) for e in some)
        return sorted(kept, key=lambda e: (e.category, e.tid, e.start_ns))

    assert comparable(again.events) == comparable(events)
    assert (again.trigger["kind"], again.trigger["reason"]) == ("call", "why")
    assert (again.header["host"], again.threads[12]) == ("h", "worker")


def test_a_real_recording_keeps_its_counts_and_losses_through_a_trace(box):
    box.run("""
        contprof.start()
        for step in range(20):
            with contprof.span("request", id=step):
                time.sleep(0.002)
            contprof.step()
        contprof.counter("depth", None)
        with contprof.span("still open"):
            contprof.dump()
    """)
    first = box.chrome_file()
    categories = (*KEPT, "python_sample", "thread_state")
    assert exact_slices(exported(box, first), *categories) == exact_slices(
        read_original(first.read_bytes()), *categories
    )
    before, after = box.summary(), box.summary(first)
    assert before["lost"]["bad_value"] == 1
    for key in ("lost", "held_s", "trigger", "top_spans", "open", "pid"):
        assert after[key] == before[key]


@pytest.mark.parametrize("cat", ["python_function", "cuda_runtime"])
def test_a_thread_whose_ids_the_profiler_did_not_know_is_no_process(box, cat):
    unknown = event("wait", 0, 90, cat, pid=0, tid=0)
    kernel = event("gemm", 20, 5, "kernel", pid=0, tid=7)
    path = save(box, [event("aten::mm", 10, 5), unknown, kernel])
    assert box.summary(path).get("pid") == PID
    assert {"wait", "gemm"} <= {one.name for one in as_dump(box, path).events}


def test_ranks_that_were_merged_under_pids_from_0_stay_apart(box):
    events = [event("aten::mm", 10, 5, pid=pid, tid=0) for pid in (0, 1)]
    events.append(event("run", 0, 90, "python_function", pid=0, tid=0))
    assert [process["pid"] for process in box.summary(save(box, events))["processes"]] == [0, 1]


H100_TRACE = REAL_TRACES.parent / "real/gpu-traces/qwen-h100.json.gz"


@pytest.mark.skipif(not H100_TRACE.exists(), reason=f"{H100_TRACE} is absent")
def test_a_real_trace_with_an_older_python_thread_is_one_process(box):
    assert box.summary(H100_TRACE).get("pid") == 25286
