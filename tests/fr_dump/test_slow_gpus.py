"""A slow GPU on one rank, in made-up jobs whose hosts run ahead of their GPUs."""

import json
import random
from pathlib import Path

import pytest

from support.dump_file import OVERLAPPING, Event
from support.dump_writer import pack_blocks, write_dump
from support.kineto import event, save, trace_text
from support.made_up_job import BEGIN_NS, MS, Job, S, Work

TWO_RANKS = Path(__file__).parents[3] / "shared/gpu-traces/two-ranks"
NCCL = "_Z40ncclDevKernel_AllReduce_Sum_f32_RING_LLP11ncclDevComm"
GEMM = "_Z4gemmPf"


def play(size, factor, idle_ms=lambda rank: 0, kernels=4, steps=60):
    """For each rank and step: when the call was enqueued, and its kernels, NCCL's last."""
    rng, now, played = random.Random(size), BEGIN_NS, [[] for _ in range(size)]
    for step in range(steps):
        for rank in range(size):
            at, work = now + idle_ms(rank) * MS, []
            for name in [GEMM, "add"] * (kernels // 2):
                ms = 40 / kernels * rng.uniform(0.95, 1.05)
                ms *= factor(rank, step) if name == GEMM else 1
                work.append((name, at, at := at + int(ms * MS)))
            played[rank].append((now + MS, work))
        now = max(steps[-1][1][-1][2] for steps in played) + MS // 2
        for steps in played:
            steps[-1][1].append((NCCL, steps[-1][1][-1][2], now))
    return played


def dump_all(box, played):
    job = Job(len(played), lambda *_: [Work(1)], steps=1)
    job.knows_clocks = False
    for rank, steps in enumerate(played):
        ahead = job.clock_ns[rank] = rank * 3600 * S
        lanes = {"collectives": [], "overview": [], "detail": []}
        for number, (enqueued, work) in enumerate(steps, 1):
            times, args = (enqueued + ahead, work[-1][2] + ahead), {"group": "0", "bytes": 8}
            call = ("collective", "all_reduce", 1000 + rank, OVERLAPPING, *times, number, args, ())
            lanes["collectives"].append(Event("collectives", *call))
            for name, start, end in work:
                lane = "overview" if end - start >= MS else "detail"
                kernel = ("kernel", name, 7, 0, start + ahead, end + ahead, 0, {"device": 0}, ())
                lanes[lane].append(Event(lane, *kernel))
        blocks = pack_blocks([one for lane in lanes.values() for one in lane])
        write_dump(box.dump_dir, job.header(rank, steps[-1][1][-1][2] + MS), blocks)


def findings(box, folder):
    return json.loads(box.fr_dump(folder, "--explain", "--json").stdout)["findings"]


@pytest.mark.parametrize(("size", "kernels"), [(2, 4), (8, 4), (3, 100)])
def test_a_slow_gpu_is_named_with_its_kernel(box, size, kernels):
    dump_all(box, play(size, lambda rank, step: 2 if rank == 1 else 1, kernels=kernels))
    (finding,) = findings(box, box.dump_dir)
    assert (finding["verdict"], finding["ranks"]) == ("straggler", [1])
    assert finding["ms"] == pytest.approx(20, abs=3) and finding["where"]["op"] == "gemm(float*)"


@pytest.mark.parametrize(
    "options",
    [
        {"factor": lambda rank, step: 1},
        {"factor": lambda rank, step: 1.1 if rank == 1 else 1},
        {"factor": lambda rank, step: 40 if (rank, step) == (1, 30) else 1},
        {"factor": lambda rank, step: 2 if rank == step % 4 else 1},
        {"factor": lambda rank, step: 1, "idle_ms": lambda rank: 20 * (rank == 1)},
    ],
    ids=["even", "slight", "once", "in turn", "idle"],
)
def test_no_gpu_is_blamed_unless_it_steadily_computes_while_the_others_wait(box, options):
    dump_all(box, play(4, **options))
    assert findings(box, box.dump_dir) == []


def test_a_slow_gpu_in_traces(box):
    for rank, steps in enumerate(play(4, lambda rank, step: 2 if rank == 3 else 1, steps=12)):
        events = []
        for number, (enqueued, work) in enumerate(steps, 1):
            at = (enqueued - BEGIN_NS) / 1000
            events.append(event("nccl:all_reduce", at, 50, "user_annotation"))
            events.append(event("cudaLaunchKernel", at + 9, 9, "cuda_runtime", correlation=number))
            for name, start, end in work:
                times = (start - BEGIN_NS) / 1000, (end - start) / 1000
                is_nccl = name == NCCL
                name, link = ("ncclDevKernel_AllReduce", number) if is_nccl else (name, 0)
                events.append(event(name, *times, "kernel", pid=0, tid=7, correlation=link))
        text = trace_text(events, distributedInfo={"rank": rank, "world_size": 4})
        save(box, text, f"traces/rank-{rank}.json")
    assert [(f["verdict"], f["rank"]) for f in findings(box, "traces")] == [("straggler", 3)]


@pytest.mark.skipif(not TWO_RANKS.is_dir(), reason=f"{TWO_RANKS} is absent")
def test_two_real_ranks_that_take_turns_waiting_have_no_straggler(box):
    assert "straggler" not in [finding["verdict"] for finding in findings(box, TWO_RANKS)]
