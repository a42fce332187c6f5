"""The only request decodes with a growing cache, and compiles for each length."""

import torch

import contprof
from faults.harness import LIMIT_MS, Case, Fault
from faults.service import answer


@torch.compile(backend="aot_eager", dynamic=False)
def next_token(cache):
    return (cache @ cache.T).softmax(-1).sum()


def generate(lengths):
    for length in lengths:
        next_token(torch.ones(length, 16))


torch.set_num_threads(1)
generate([2])
case = Case(Fault("compile", "next_token generate", why="what was compiled, or its caller"))
contprof.trigger_on(latency_ms=LIMIT_MS, span="request")
with case.timed(case.bad), contprof.span("request", id="only"):
    answer(case.random)
    with case.charge():
        generate(range(3, 8))
case.finish()
