"""A model compiles while the recorder is on, but before the first request."""

import gc

import torch

import contprof
from faults.harness import Case
from faults.service import answer
from faults.training import mlp, random_batch

model = torch.compile(mlp(), backend="aot_eager")
case = Case(rounds=60)
contprof.start()
with torch.no_grad():
    model(random_batch(512))
    gc.freeze()
    for n in case.rounds:
        with case.timed(n), contprof.span("request", id=f"r{n}"):
            answer(case.random)
            model(random_batch(512))
contprof.dump()
case.finish()
