"""The last of three ranks filters its samples in Python. All have the rule, and all are late."""

import torch
import torch.distributed as dist

import contprof
from faults.harness import LIMIT_MS, Case, Fault
from faults.service import look_up_cache
from faults.training import join, leave, run_ranks


def filter_samples(count):
    kept = 0
    for sample in range(count):
        kept += sample % 3 == 0
    return kept


def main(rank):
    why = "the wait, or what the late rank did meanwhile"
    case = Case(Fault("collective python", "filter_samples", rank=2, why=why))
    count = case.size(filter_samples, 200_000)
    join()
    dist.barrier()
    contprof.trigger_on(step_ms=LIMIT_MS, after_s=0.2)
    for n in case.rounds:
        look_up_cache(case.random)
        filter_samples(count if (rank, n) == (2, case.bad) else 1000)
        dist.all_reduce(torch.ones(1024))
        contprof.step()
        case.lap(n)
    if rank == 2:
        case.finish()
    leave()


run_ranks(3, main)
