"""sgl-project/sglang#28067.

Mechanism: one tensor-parallel rank has millions of live objects. A burst of allocations sets off
a full garbage collection there, which frees nothing. The other rank waits in its all_reduce.
Wanted: the slow batch is due to a garbage collection, on rank 1.
Settings: latency_ms=150 on the span "batch", with two Gloo ranks.
"""

WANT = {"cause": ["gc", "straggler", "late"], "mentions": ['garbage|gc.|"gc"| gc |generation 2']}
import datetime
import gc
import multiprocessing as mp
import os
import time

import torch
import torch.distributed as dist

import contprof


def build_prefix_cache(size):
    gc.collect()
    gc.disable()
    cache = [[index] for index in range(size)]
    gc.collect(1)
    gc.enable()
    return cache


def admit_requests(count):
    return [[number] for number in range(count)]


def serve(rank):
    contprof.start()
    torch.set_num_threads(1)
    dist.init_process_group(
        "gloo",
        store=dist.FileStore("store", 2),
        rank=rank,
        world_size=2,
        timeout=datetime.timedelta(seconds=10),
    )
    cache = build_prefix_cache(4_500_000 if rank == 1 else 0)
    weights = torch.randn(384, 384)
    dist.barrier()
    contprof.trigger_on(latency_ms=150, span="batch")
    durations = []
    for number in range(60):
        began = time.monotonic()
        with contprof.span("batch", id=number):
            cache += admit_requests(100_000 if (rank, number) == (1, 45) else 4)
            dist.all_reduce(weights @ weights)
        durations.append((round(time.monotonic() - began, 3), number))
    print(f"rank {rank}, slowest batches:", sorted(durations)[-2:], flush=True)
    time.sleep(1.2)
    dist.destroy_process_group()


def main():
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    contprof.start()
    ranks = [mp.Process(target=serve, args=(rank,)) for rank in range(2)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()


if __name__ == "__main__":
    main()
