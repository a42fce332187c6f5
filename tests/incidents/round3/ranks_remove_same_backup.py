"""NVIDIA-NeMo/Speech#13581 (and #8130), from the repository that was NVIDIA/NeMo.

Mechanism: every rank, not only the first, removes the previous checkpoint's backup. The slower
rank finds it gone and dies. The other then fails in its next collective, for want of a peer.
Wanted: rank 1's FileNotFoundError in drop_backup, not the lost connection of rank 0.
Settings: the defaults, with two Gloo ranks.
"""

WANT = {"cause": ["crash", "dead"], "mentions": ["drop_backup", "FileNotFoundError|ENOENT"]}
import datetime
import multiprocessing as mp
import os
import time

import torch
import torch.distributed as dist

import contprof


def drop_backup():
    os.remove("model.bak")


def save_checkpoint(rank, model):
    replacing = os.path.exists("model.pt")
    dist.barrier()
    if rank == 0:
        if replacing:
            os.rename("model.pt", "model.bak")
        torch.save(model.state_dict(), "model.pt")
    dist.barrier()
    time.sleep(0.2 * rank)
    if replacing:
        drop_backup()


def train(rank):
    contprof.start()
    torch.set_num_threads(1)
    dist.init_process_group(
        "gloo",
        store=dist.FileStore("store", 2),
        rank=rank,
        world_size=2,
        timeout=datetime.timedelta(seconds=6),
    )
    model = torch.nn.Linear(256, 256)
    for step in range(1, 60):
        model.zero_grad()
        model(torch.randn(256, 256)).square().mean().backward()
        dist.all_reduce(model.weight.grad)
        if step % 20 == 0:
            save_checkpoint(rank, model)
        contprof.step()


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
