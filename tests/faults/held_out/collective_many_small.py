"""One step reduces its metrics one at a time, on every rank."""

import torch
import torch.distributed as dist

import contprof
from faults.harness import Case, Fault
from faults.training import join, learn, leave, random_batch, repeats_for, run_ranks, warm_model


def reduce_metrics(count):
    for _ in range(count):
        dist.all_reduce(torch.ones(250_000))


def main(rank):
    model, optimizer = warm_model()
    case = Case(Fault("collective", "reduce_metrics", why="no rank is more guilty"))
    join()
    many = 10 * repeats_for(case.ms, lambda: reduce_metrics(10))
    for n in case.rounds:
        learn(model, optimizer, random_batch())
        case.lap(n)
        reduce_metrics(many if n + 1 == case.bad else 1)
    if rank == 0:
        contprof.dump()
        case.finish()
    leave()


run_ranks(2, main)
