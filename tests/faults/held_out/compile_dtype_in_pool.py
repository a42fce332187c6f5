"""A pool's thread gets doubles, and dynamo alone traces a long function again."""

from concurrent.futures import ThreadPoolExecutor

import torch

import contprof
from faults.harness import Case, Fault
from faults.service import answer


@torch.compile(backend="eager")
def smooth(x):
    for _ in range(150):
        x = x * 0.5 + 1
    return x


def serve(n):
    dtype = torch.float64 if n == case.bad else torch.float32
    with case.timed(n), contprof.span("request", id=f"r{n}"):
        answer(case.random)
        smooth(torch.ones(64, dtype=dtype))


torch.set_num_threads(1)
pool = ThreadPoolExecutor(1)
pool.submit(smooth, torch.ones(64)).result()
case = Case(Fault("compile", "smooth serve", why="what was compiled, or its caller"))
contprof.start()
list(pool.map(serve, case.rounds))
contprof.dump()
case.finish(request=f"r{case.bad}")
