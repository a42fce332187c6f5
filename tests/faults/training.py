"""A small model on one thread, and Gloo ranks that share one `import torch`."""

import gc
import os
import sys
import time
import traceback

import torch
import torch.distributed as dist
from torch import nn

import contprof

torch.set_num_threads(1)
torch.manual_seed(0)
WIDTH = 128


def mlp(depth=4, width=WIDTH):
    return nn.Sequential(*(m for _ in range(depth) for m in (nn.Linear(width, width), nn.GELU())))


def random_batch(rows=128):
    return torch.randn(rows, WIDTH)


def learn(model, optimizer, batch):
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()


def warm_model(depth=4):
    """A model and an optimizer whose lazy imports and first allocations are behind them."""
    model = mlp(depth)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    learn(model, optimizer, random_batch())
    gc.freeze()
    return model, optimizer


def run_ranks(world_size, main):
    """Each rank starts the recorder with `join()`. A trigger in one dumps them all."""
    os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "CONTPROF_JOB": f"faults-{os.getpid()}"}
    torch.optim.SGD([torch.zeros(1)])  # imports much, once for all
    pids = []
    for rank in range(world_size):
        pids.append(os.fork())
        if pids[-1] != 0:
            continue
        os.environ |= {"RANK": str(rank), "WORLD_SIZE": str(world_size)}
        try:
            main(rank)
            contprof.stop()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    sys.exit(any([os.waitpid(pid, 0)[1] for pid in pids]))  # noqa: C419 (waits for every one)


def join():
    contprof.start(all_ranks=True)
    rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    store = dist.FileStore("store", world_size)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=world_size)


def repeats_for(ms, work):
    """How many calls of `work`, which all ranks make together, take about `ms`."""
    dist.barrier()
    times = []
    for _ in range(3):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    repeats = torch.tensor(max(1, round(ms / 1e3 / sorted(times)[1])))
    dist.broadcast(repeats, 0)
    return int(repeats)


def leave():
    """No rank ends before a dump that is due has reached them all."""
    time.sleep(1)
    dist.destroy_process_group()
