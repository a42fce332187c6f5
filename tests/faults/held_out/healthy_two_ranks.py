"""Two ranks that take turns, by chance, to be a few milliseconds late."""

import time

import torch
import torch.distributed as dist

import contprof
from faults.harness import Case
from faults.training import join, leave, run_ranks


def main(rank):
    case = Case(rounds=60)
    case.random.seed(case.random.random() + rank)
    join()
    dist.barrier()
    for n in case.rounds:
        time.sleep(case.random.uniform(0.02, 0.028))
        dist.all_reduce(torch.ones(1024))
        contprof.step()
        case.lap(n)
    if rank == 0:
        contprof.dump()
        case.finish()
    leave()


run_ranks(2, main)
