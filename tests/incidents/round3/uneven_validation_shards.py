"""pytorch/torchtitan#1618 (mended by #1634 and #4807).

Mechanism: each rank validates until its own shard runs out, and every forward pass gathers the
weights. Rank 0 has one batch fewer, and goes on to reduce the loss while rank 1 still gathers.
Wanted: the ranks are in different collectives, an all_gather and an all_reduce.
Settings: stall_s=2 and collective_timeout_s=2, with two Gloo ranks.
"""

WANT = {
    "cause": ["mismatch", "skipped", "collective"],
    "mentions": ["all_gather|allgather|gather_weights", "all_reduce|allreduce|average_loss"],
}
import datetime
import multiprocessing as mp
import os

import torch
import torch.distributed as dist

import contprof


def gather_weights(shard):
    parts = [torch.empty_like(shard) for _ in range(2)]
    dist.all_gather(parts, shard)
    return torch.cat(parts)


def forward(shard, batch):
    return (batch @ gather_weights(shard)).square().mean()


def average_loss(loss):
    dist.all_reduce(loss)
    return loss / 2


def validate(rank, shard):
    batches = torch.randn(17, 64, 256)[1 - rank :: 2]
    return average_loss(sum(forward(shard, batch) for batch in batches))


def train(rank):
    contprof.trigger_on(stall_s=2, collective_timeout_s=2)
    torch.set_num_threads(1)
    dist.init_process_group(
        "gloo",
        store=dist.FileStore("store", 2),
        rank=rank,
        world_size=2,
        timeout=datetime.timedelta(seconds=4),
    )
    shard = torch.randn(128, 256)
    for _ in range(30):
        average_loss(forward(shard, torch.randn(64, 256)))
        contprof.step()
    try:
        with contprof.span("validation"):
            validate(rank, shard)
    except RuntimeError as error:
        print(f"rank {rank} gives up: {error}")


def main():
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    contprof.start()
    ranks = [mp.Process(target=train, args=(rank,)) for rank in range(2)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()


if __name__ == "__main__":
    main()
