"""A request on rank 0 waits to receive from the next stage, which is collecting garbage."""

import gc

import torch
import torch.distributed as dist

import contprof
from faults.harness import LIMIT_MS, Case, Fault
from faults.service import answer, object_graph
from faults.training import join, leave, run_ranks


def clear_cache():
    gc.collect()


def main(rank):
    why = "the wait, or what the late rank did meanwhile"
    case = Case(Fault("collective gc", "clear_cache", rank=1, why=why))
    cache = object_graph(case.ms) if rank == 1 else []
    join()
    dist.barrier()
    activations = torch.ones(4096)
    if rank == 0:
        contprof.trigger_on(latency_ms=LIMIT_MS, span="request", after_s=0.2)
        for n in case.rounds:
            with case.timed(n), contprof.span("request", id=f"r{n}"):
                dist.send(activations, 1)
                dist.recv(activations, 1)
        case.finish()
    else:
        for n in case.rounds:
            dist.recv(activations, 0)
            answer(case.random)
            if n == case.bad:
                clear_cache()
            dist.send(activations, 0)
    leave()
    cache.clear()


run_ranks(2, main)
