"""In one step all ranks average a large table. None is late."""

import torch
import torch.distributed as dist

import contprof
from faults.harness import Case, Fault
from faults.training import join, learn, leave, random_batch, repeats_for, run_ranks, warm_model


def average_embeddings(table, times):
    for _ in range(times):
        dist.all_reduce(table)


def main(rank):
    model, optimizer = warm_model()
    table = torch.zeros(16 << 20)
    case = Case(Fault("collective", "average_embeddings", why="no rank is more guilty"))
    join()
    times = repeats_for(case.ms, lambda: dist.all_reduce(table))
    for n in case.rounds:
        average_embeddings(table if n == case.bad else table[:256], times)
        learn(model, optimizer, random_batch())
        case.lap(n)
    if rank == 0:
        contprof.dump()
        case.finish()
    leave()


run_ranks(2, main)
