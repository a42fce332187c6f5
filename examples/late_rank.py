"""A job for torchrun, in which rank 1 gets stuck loading a batch while the others wait for it."""

import time

import torch
import torch.distributed as dist


def load_batch(step):
    stuck = dist.get_rank() == 1 and step == 20
    time.sleep(6 if stuck else 0.01)  # stands in for reading from storage
    return torch.randn(1024)


dist.init_process_group("gloo")
for step in range(21):
    dist.all_reduce(load_batch(step))
dist.destroy_process_group()
