"""What only real NCCL on GPUs can show. Each case runs once in each of its ranks."""

import ctypes
import datetime
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

import contprof

CASES = {}
SCRATCH = Path(os.environ.get("CONTPROF_DUMP_DIR", "."))
RANK = int(os.environ.get("RANK", 0))
FLOAT32, SUM = 7, 0


def case(gpus=2, check=None, variants=({},)):
    """`check` gets the output of each variant's ranks. Without one, all ranks must succeed."""

    def register(function):
        function.gpus, function.check, function.variants = gpus, check, variants
        CASES[function.__name__] = function
        return function

    return register


def join(backend="nccl", **options):
    torch.cuda.set_device(RANK)
    size = int(os.environ["WORLD_SIZE"])
    dist.init_process_group(backend, os.environ["STORE"], rank=RANK, world_size=size, **options)


class UniqueId(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 128)]


def own_all_reduce():
    """Goes round torch's process group, as vLLM does."""
    join("gloo")
    nccl, unique, comm = ctypes.CDLL("libnccl.so.2"), UniqueId(), ctypes.c_void_p()
    if RANK == 0:
        assert nccl.ncclGetUniqueId(ctypes.byref(unique)) == 0
    dist.broadcast(torch.frombuffer(unique.bytes, dtype=torch.uint8), 0)
    assert nccl.ncclCommInitRank(ctypes.byref(comm), dist.get_world_size(), unique, RANK) == 0

    def all_reduce(tensor):
        data, count = ctypes.c_void_p(tensor.data_ptr()), ctypes.c_size_t(tensor.numel())
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        assert nccl.ncclAllReduce(data, data, count, FLOAT32, SUM, comm, stream) == 0

    all_reduce(torch.ones(8, device="cuda"))
    torch.cuda.synchronize()
    return all_reduce


def captured(work, times):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(times):
            work()
    return graph


def collectives(from_plugin, size):
    time.sleep(1)  # for the threads that report completion
    trace = json.loads(subprocess.check_output(["fr-dump", contprof.dump(), "--to", "chrome"]))
    return [
        event
        for event in trace["traceEvents"]
        if event.get("cat") == "collective"
        and event["ph"] == "X"
        and event["args"]["group"].startswith("nccl:") == from_plugin
        and event["args"]["bytes"] == size
    ]


def check_completion(all_reduce, from_plugin):
    """Rank 1's GPU is late, so rank 0's call is long although it returns at once."""
    values = torch.ones(1 << 20, device="cuda")
    all_reduce(values[:16])
    torch.cuda.synchronize()
    if RANK == 1:
        torch.cuda._sleep(2_000_000_000)
    started = time.monotonic()
    all_reduce(values)
    torch.cuda.synchronize()
    waited_us = (time.monotonic() - started) * 1e6
    (call,) = collectives(from_plugin, values.nbytes)
    assert call["name"] == "all_reduce" and not call["args"].get("unfinished"), call
    assert call["dur"] > 0.8 * waited_us > 200_000, (call, waited_us)


@case()
def torch_nccl_completion():
    contprof.start(nccl_plugin=False)
    join()
    check_completion(dist.all_reduce, from_plugin=False)
    dist.destroy_process_group()


@case(variants=[{"CONTPROF_NCCL_PLUGIN": "on"}])
def plugin_completion():
    contprof.start()
    check_completion(own_all_reduce(), from_plugin=True)


@case(variants=[{"CONTPROF_NCCL_PLUGIN": "on"}])
def plugin_graph_replays():
    contprof.start()
    all_reduce, values = own_all_reduce(), torch.ones(1024, device="cuda")
    graph = captured(lambda: all_reduce(values), times=2)
    for _ in range(5):
        graph.replay()
    torch.cuda.synchronize()
    calls = collectives(True, values.nbytes)
    assert len(calls) == 10 and not any(call["args"].get("unfinished") for call in calls), calls
    assert values[0].item() == 2**10
    assert contprof.stats()["lost"]["collective_missed"] == 0


def check_timeout(runs, folder):
    ((waiting, _),) = runs
    assert waiting.returncode == -signal.SIGABRT, waiting.returncode
    (dump,) = folder.glob(f"*-{waiting.pid}-*-collective_timeout.frd")
    backend = "nccl2" if hasattr(torch._C._distributed_c10d, "ProcessGroupNCCL2") else "nccl"
    text = subprocess.check_output(["fr-dump", dump, "--attachment", f"torch_{backend}"])
    assert "all_reduce" in json.loads(text)["entries"][-1]["profiling_name"]
    assert list(folder.glob("torchs_own_*")), "torch's flight recorder wrote nothing"
    assert len({path.name.split("-")[-3] for path in folder.glob("*.frd")}) == 2
    return "both ranks dumped before the abort"


@case(check=check_timeout, variants=[{"TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": "4000"}])
def watchdog_timeout():
    os.environ["TORCH_FR_DUMP_TEMP_FILE"] = str(SCRATCH / "torchs_own_")
    contprof.start()
    join(timeout=datetime.timedelta(seconds=8))
    values = torch.ones(1024, device="cuda")
    dist.all_reduce(values)
    torch.cuda.synchronize()
    if RANK == 0:
        dist.all_reduce(values)
        torch.cuda.synchronize()
    time.sleep(30)
    os._exit(1)


def report_overhead(runs, _folder):
    assert all(rank.returncode == 0 for ranks in runs for rank in ranks)
    off, on = (json.loads(re.search("^{.*", ranks[0].output, re.M)[0]) for ranks in runs)
    return "; ".join(f"{name} {on[name] / off[name] - 1:+.1%}" for name in off)


@case(check=report_overhead, variants=[{"CONTPROF_NCCL_PLUGIN": mode} for mode in ("off", "on")])
def plugin_overhead():
    contprof.start(gpu="off")
    all_reduce, seconds = own_all_reduce(), {}
    for size in (4 << 10, 1 << 20, 64 << 20):
        values = torch.zeros(size // 4, device="cuda")
        graph = captured(lambda values=values: all_reduce(values), times=100)

        def eager(values=values):
            for _ in range(100):
                all_reduce(values)

        for name, work in {"eager": eager, "in a graph": graph.replay}.items():
            rounds = []
            for _ in range(10):
                started = time.perf_counter()
                work()
                torch.cuda.synchronize()
                rounds.append(time.perf_counter() - started)
            seconds[f"{size >> 10} KiB {name}"] = min(rounds)
    print(json.dumps(seconds))


if __name__ == "__main__":
    CASES[sys.argv[1]]()
