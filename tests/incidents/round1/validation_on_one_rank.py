"""pytorch/pytorch#54059.

Mechanism: only rank 0 validates, but through the data-parallel wrapper, whose forward pass
broadcasts the model's buffers. Rank 1 has gone on to a barrier. A small wrapper stands in for
DistributedDataParallel, which takes seconds to import.
Wanted: rank 0 is in a broadcast under validate, while rank 1 is in a barrier.
Settings: collective_timeout_s=2, with contprof.step().
"""

import multiprocessing
import os
import time

import torch
import torch.distributed as dist

import contprof

WANT = {"cause": ["mismatch", "skipped"], "mentions": ["validate", "broadcast", "barrier"]}


class Replica(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(16, 16)
        self.norm = torch.nn.BatchNorm1d(16)

    def forward(self, inputs):
        dist.broadcast(self.norm.running_mean, 0)
        return self.norm(self.linear(inputs))


def validate(model):
    model.eval()
    with torch.no_grad():
        return model(torch.randn(8, 16)).mean()


def train(rank, trained):
    os.environ.update(RANK=str(rank), WORLD_SIZE="2", GLOO_SOCKET_IFNAME="lo")
    contprof.trigger_on(collective_timeout_s=2)
    store = dist.FileStore(f"store-{os.getppid()}", 2)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2)
    model = Replica()
    for _ in range(25):
        model.zero_grad()
        model(torch.randn(8, 16)).square().mean().backward()
        dist.all_reduce(model.linear.weight.grad)
        time.sleep(0.01)
        contprof.step()
    trained.set()
    if rank == 0:
        validate(model)
    dist.barrier()


def launch():
    trained = multiprocessing.Event()
    ranks = [multiprocessing.Process(target=train, args=(i, trained)) for i in range(2)]
    for rank in ranks:
        rank.start()
    trained.wait(6)
    time.sleep(4)
    print("still running", [rank.is_alive() for rank in ranks])
    for rank in ranks:
        rank.kill()


if __name__ == "__main__":
    torch.set_num_threads(1)
    launch()
