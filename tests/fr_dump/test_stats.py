"""The figures behind the report, against slow and plain ways of working them out."""

import collections
import itertools
import json
import random

import pytest

from support.browser import report_data
from support.dump_file import OVERLAPPING, UNFINISHED
from support.dump_writer import write_dump
from support.made_up_report import (
    LOADER,
    MS,
    ORIGIN_NS,
    PID,
    dump_of,
    event,
    header_for,
    repeated,
    report_of,
    training,
)

TICKS_PER_MS = 10
PARTS = ("compute_ms", "communication_ms", "data_ms", "idle_ms", "unrecorded_ms")


def views_of(box, events, *flags, **fields) -> dict:
    dump = dump_of(box.dump_dir, events, **fields)
    return report_data(report_of(box, dump, *flags))["processes"]["rows"][0]


def by_name(table: dict) -> dict:
    return {row["name"]: row for row in table["rows"]}


def ticks(one) -> range:
    start, end = ((ns - ORIGIN_NS) * TICKS_PER_MS // MS for ns in (one.start_ns, one.end_ns))
    return range(start, end)


def ticks_of(events, test) -> set[int]:
    return {tick for one in events if test(one) for tick in ticks(one)}


def in_ms(some_ticks):
    return pytest.approx(len(some_ticks) / TICKS_PER_MS, abs=1e-4)


def holding_detail_for(ms: float) -> dict:
    return {"held_s": {"overview": 300.0, "detail": ms / 1e3}, "lost": {"detail_overwritten": 9}}


def nested_ops(rng, begin, end, tid, depth=0):
    """Outer before inner. Some share an edge with the one around them."""
    edges = sorted(rng.choices(range(begin, end + 1), k=6 if depth else 40))
    for start, stop in zip(edges[::2], edges[1::2], strict=True):
        if 0 < stop - start < end - begin:
            yield event("op", f"op{rng.randrange(8)}", start / 10, stop / 10, tid)
            yield from nested_ops(rng, start, stop, tid, depth + 1)


@pytest.mark.parametrize("seed", range(4))
def test_self_time_is_the_time_as_the_innermost_op(box, seed):
    rng = random.Random(seed)
    ops = [op for tid in (PID, PID + 1) for op in nested_ops(rng, 0, 2000, tid)]
    first_tick = rng.choice([0, 700, 1500])
    held = [op for op in ops if op.lane == "overview" or ticks(op).stop > first_tick]
    fields = {"coverage": holding_detail_for(200 - first_tick / 10)} if first_tick else {}
    edges = [event("mark", "edge", ms, ms) for ms in (0, 200)]
    operators = views_of(box, held + edges, **fields)["operators"]

    innermost, total = {}, collections.Counter()
    for op in ops:
        covered = [tick for tick in ticks(op) if tick >= first_tick]
        innermost |= {(op.tid, tick): op.name for tick in covered}
        total[op.name] += len(covered)
    own = collections.Counter(innermost.values())
    assert operators["covered_ms"] == pytest.approx(200 - first_tick / 10)
    rows = by_name(operators["by_name"])
    assert set(+total) <= set(rows)
    for name, row in rows.items():
        assert row["self_ms"] == pytest.approx(own[name] / 10, abs=1e-4)
        assert row["total_ms"] == pytest.approx(total[name] / 10, abs=1e-4)


def random_range(rng, category, name, longest=60, **more):
    start = rng.randrange(2000 - longest)
    return event(category, name, start / 10, (start + rng.randint(1, longest)) / 10, **more)


@pytest.mark.parametrize("seed", range(4))
def test_gpu_time_and_step_time_count_each_moment_once(box, seed):
    rng = random.Random(seed)
    kinds = [("kernel", "gemm"), ("kernel", "ncclDevKernel_AllReduce"), ("memcpy", "Memcpy HtoD")]
    work = [
        random_range(rng, *rng.choice(kinds), tid=rng.randrange(3), device=rng.randrange(2))
        for _ in range(80)
    ]
    gaps = [random_range(rng, "gap", "gap", 200, reason="paused") for _ in range(seed % 3)]
    waits = [event("annotation", LOADER, 20 * step, 20 * step + 3) for step in range(10)]
    steps = [event("step", "step", 20 * step, 20 * step + 20) for step in range(10)]
    first_tick = 600 * (seed % 2)
    fields = {"coverage": holding_detail_for(200 - first_tick / 10)} if first_tick else {}
    views = views_of(box, work + gaps + waits + steps, **fields)

    blind = ticks_of(gaps, bool) | set(range(first_tick))
    assert [device["device"] for device in views["gpu"]["devices"]["rows"]] == [0, 1]
    for device in views["gpu"]["devices"]["rows"]:
        own = [one for one in work if one.args["device"] == device["device"]]
        compute, communication, memory = (
            ticks_of(own, lambda one, name=name: one.name == name) - blind for _, name in kinds
        )
        busy = compute | communication | memory
        span = set(range(min(busy), max(busy) + 1))
        assert device == {
            "device": device["device"],
            "span_ms": in_ms(span - blind),
            "busy_ms": in_ms(busy),
            "idle_ms": in_ms(span - blind - busy),
            "compute_ms": in_ms(compute),
            "communication_ms": in_ms(communication),
            "memory_ms": in_ms(memory),
            "overlap_ms": in_ms(compute & communication),
            "unrecorded_ms": in_ms(span & blind),
        }

    compute, communication, memory = (
        ticks_of(work, lambda one, name=name: one.name == name) for _, name in kinds
    )
    rest, expected = set(range(2000)), {}
    for part, claimed in [
        ("compute_ms", compute),
        ("communication_ms", communication),
        ("data_ms", memory | ticks_of(waits, bool)),
        ("unrecorded_ms", blind),
        ("idle_ms", set(rest)),
    ]:
        expected[part] = in_ms(rest & claimed)
        rest -= claimed
    assert {part: views["steps"]["all"][part] for part in PARTS} == expected


def test_training_on_a_cpu(box):
    left_open = event("step", "step", 200, 900, flags=UNFINISHED)._replace(lane="open")
    other_thread = event("op", "aten::pin_memory", 0, 200, tid=PID + 1)
    views = views_of(box, [*training(), left_open, other_thread])
    steps = views["steps"]
    assert (steps["unit"], steps["all"]["count"], len(steps["bars"]["rows"])) == ("step", 10, 10)
    assert [steps["usual"][part] for part in PARTS] == [80, 40, 60, 20, 0]
    assert (views["input"]["count"], views["input"]["median"]) == (10, 6)
    shapes = views["operators"]["by_shape"]["rows"]
    assert sorted((row["name"], row["shapes"], row["self_ms"]) for row in shapes) == [
        ("aten::addmm", "[[8,128]]", 27.5),
        ("aten::addmm", "[[8,64]]", 27.5),
    ]
    addmm = by_name(views["operators"]["by_name"])["aten::addmm"]
    assert (addmm["count"], addmm["self_ms"], addmm["allocated_bytes"]) == (10, 55, 20480)
    loading, communicating = views["recommendations"]["rows"]
    assert "num_workers" in loading["advice"]
    assert "30% of the usual step (6 ms of 20 ms)" in loading["evidence"]
    assert communicating["topic"] == "communication"


def test_the_incident_is_kept_out_of_the_usual_step(box):
    slow = event("step", "step", 200, 900, number=10)
    events = [*each_step("step", "step", 20), slow, event("annotation", LOADER, 200, 880)]
    views = views_of(box, events + each_step("op", "aten::mm", 18), slow=slow)
    steps = views["steps"]
    assert [steps["usual"][key] for key in ("count", "data_ms")] == [10, 0]
    assert [steps["incident"][key] for key in ("count", "data_ms")] == [1, 680]
    assert views["recommendations"]["rows"] == []


def test_spans_stand_in_for_steps_unless_they_share_their_thread(box):
    requests = each_step("span", "request", 15) + each_step("span", "parse", 2)
    assert views_of(box, requests)["steps"]["unit"] == "request"
    outliving = each_step("span", "request", 8, at=10, flags=OVERLAPPING)
    assert views_of(box, requests + outliving)["steps"]["unit"] == "parse"


def test_many_steps_share_bars_and_lose_no_time(box):
    views = views_of(box, training(3000))
    bars = views["steps"]["bars"]["rows"]
    assert len(bars) <= 256
    assert [sum(bar[key] for bar in bars) for key in ("count", "data_ms")] == [3000, 18000]


def test_latency_keeps_the_extremes_of_many(box):
    rng = random.Random(1)
    times = [rng.randrange(10, 20) / 10 for _ in range(20_000)]
    times[7777], times[15_000] = 2.9, 0.1
    spans = [event("span", "call", 3 * n, 3 * n + ms, id=n) for n, ms in enumerate(times)]
    (trend,) = views_of(box, spans)["latencies"]["rows"]
    assert trend["count"] == 20_000 and len(trend["points"]) <= 2000
    assert 1.4 <= trend["median"] <= 1.5
    assert {(2.9, "id=7777"), (0.1, "id=15000")} <= {tuple(p[1:]) for p in trend["points"]}


def test_a_cut_counts_only_its_own_time(box):
    views = views_of(box, training(), "--last", "0.05s", coverage=holding_detail_for(200))
    assert views["operators"]["covered_ms"] == pytest.approx(50)
    assert by_name(views["operators"]["by_name"])["aten::linear"]["total_ms"] == pytest.approx(20)


def test_without_detail_nothing_is_called_idle(box):
    events = [one for one in training() if one.lane != "detail"]
    events += [event("kernel", "gemm", 20 * n, 20 * n + 5, device=0) for n in range(10)]
    views = views_of(box, events, coverage=holding_detail_for(0))
    assert not views["operators"]["has_detail"]
    assert (views["gpu"]["kernel_count"], views["gpu"]["devices"]["rows"]) == (10, [])
    assert views["steps"]["all"]["idle_ms"] == 0 < views["steps"]["all"]["unrecorded_ms"]


TENSOR_CORES = {
    "ampere_fp16_s16816gemm_fp16_128x128_ldg8_f2f_stages_32x5_tn": True,
    "volta_h884gemm_128x128_ldg8_nn": True,
    "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x128x64": True,
    "void cutlass::Kernel<cutlass_80_tensorop_s1688gemm_64x64_16x6_tn_align4>": True,
    "nvjet_tst_128x64_64x8_2x1_v_bz_TNT": True,
    "void pytorch_flash::flash_fwd_kernel<Flash_fwd_kernel_traits<64>>": True,
    "ampere_sgemm_128x64_nn": False,
    "sm80_xmma_gemm_f32f32_f32f32_f32_nn_n_tilesize32x32x8_ffma_aligna4": False,
    "void cutlass::Kernel2<cutlass_80_simt_sgemm_128x128_8x4_nn_align1>": False,
    "void at::native::vectorized_elementwise_kernel<4, at::native::lgamma_kernel>": False,
}


def test_kernels_belong_to_the_ops_that_launched_them(box):
    events = []
    for number, (name, uses) in enumerate(TENSOR_CORES.items(), 1):
        events += [
            event("op", "aten::matmul", number, number + 0.5),
            event("op", "aten::mm" if uses else "aten::bmm", number + 0.1, number + 0.4),
            event("cuda_call", "cudaLaunchKernel", number + 0.2, number + 0.3, number=number),
            event("kernel", name, 20 + 2 * number, 22 + 2 * number, 7, number=number, device=0),
        ]
    summary = box.summary(dump_of(box.dump_dir, events))
    kernels = summary["gpu"]["kernels"]["rows"]
    assert {row["name"]: row["tensor_cores"] for row in kernels} == TENSOR_CORES
    assert (summary["gpu"]["tensor_core_ms"], summary["gpu"]["kernel_ms"]) == (12, 20)
    ops = summary["operators"]["by_name"]["rows"]
    assert {row["name"]: (row.get("gpu_ms"), row.get("tensor_core_ms")) for row in ops} == {
        "aten::matmul": (None, None),
        "aten::mm": (12, 12),
        "aten::bmm": (8, 0),
    }


def each_step(category, name, ms, at=0, **args):
    return [event(category, name, 20 * n + at, 20 * n + at + ms, **args) for n in range(10)]


BUSY = each_step("kernel", "volta_h884gemm", 18, device=0)
RETRIES = [event("counter", "GPU 0 alloc_retries", ms, ms, value=5 + ms) for ms in (0, 2)]


@pytest.mark.parametrize(
    ("topics", "events"),
    [
        ([], BUSY + RETRIES[:1] + each_step("gc", "gc generation 0", 0.1)),
        ([], BUSY + each_step("annotation", LOADER, 10)),
        ([], BUSY + each_step("kernel", "ncclKernel", 10, device=0)),
        ([], each_step("kernel", "fbgemm_gpu::permute_kernel", 18, device=0)),
        ([], [event("gc", "gc generation 2", -500, 0)]),
        (["gpu_idle"], each_step("kernel", "relu", 5, device=0)),
        (["tensor_cores"], each_step("kernel", "ampere_sgemm_128x64_nn", 18, device=0)),
        (["pinned_memory"], BUSY + each_step("memcpy", "Memcpy HtoD (Pageable -> Device)", 4)),
        (["allocator"], BUSY + RETRIES),
        (["gc"], each_step("gc", "gc generation 2", 3)),
        (["recompile"], each_step("compile", "recompile", 3, function="forward")),
    ],
)
def test_recommendations(box, topics, events):
    views = views_of(box, each_step("step", "step", 20) + events)
    assert [row["topic"] for row in views["recommendations"]["rows"]] == topics


def test_ops_that_overlap_take_nothing_from_others(box):
    events = [event("op", "outer", 0, 10), event("op", "async", 2, 12, flags=OVERLAPPING)]
    rows = views_of(box, events)["operators"]["by_name"]["rows"]
    assert {row["name"]: row["self_ms"] for row in rows} == {"outer": 10, "async": 10}


def test_more_ops_than_are_sorted_in_memory(box):
    inner = [event("op", "inner", n / 100, n / 100 + 0.004) for n in range(10_000)]
    blocks = itertools.chain(
        repeated([event("op", "outer", 0, 100)], 110, 200), repeated(inner, 110, 200)
    )
    dump = write_dump(box.dump_dir, header_for(ORIGIN_NS + 600_000 * MS), blocks)
    data = report_data(report_of(box, dump))
    rows = data["processes"]["rows"][0]["operators"]["by_name"]["rows"]
    assert {row["name"]: (row["count"], round(row["self_ms"], 3)) for row in rows} == {
        "outer": (110, 6600),
        "inner": (1_100_000, 4400),
    }
    assert 0 < data["timeline"]["count"] < data["timeline"]["of"] == 1_100_110

    # The summary takes only the last work, however long ago that was, yet tells of older damage.
    data = bytearray(dump.read_bytes())
    data[len(data) // 20] ^= 1
    dump.write_bytes(data)
    summary = json.loads(box.fr_dump(dump, "--json").stdout)
    assert "damaged" in summary["warnings"][0]
    operators = summary["operators"]
    busy_ms = operators["covered_ms"] - (600_000 - 22_000)
    assert operators["window_ms"] == 600_000 and 14_000 < busy_ms < 16_000
    assert operators["self_ms"] == pytest.approx(busy_ms / 2, abs=50)
