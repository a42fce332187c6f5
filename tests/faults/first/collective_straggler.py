"""Rank 1 of a DDP job uploads a checkpoint, and rank 0, which has the rule, waits for it."""

import time

from torch.nn.parallel import DistributedDataParallel

import contprof
from faults.harness import LIMIT_MS, Case, Fault
from faults.training import join, learn, leave, random_batch, run_ranks, warm_model


def upload_checkpoint(ms):
    time.sleep(ms / 1e3)


def main(rank):
    model, optimizer = warm_model()
    why = "the wait, or what the late rank did meanwhile"
    case = Case(Fault("collective blocked", "upload_checkpoint", rank=1, why=why))
    join()
    model = DistributedDataParallel(model)
    for n in case.rounds:
        if rank == 0 and n == 5:
            contprof.trigger_on(step_ms=LIMIT_MS, after_s=0.2)
        if rank == 1 and n == case.bad:
            upload_checkpoint(case.ms)
        learn(model, optimizer, random_batch())
        case.lap(n)
    if rank == 0:
        case.finish()
    leave()


run_ranks(2, main)
