"""A compiled model meets a new batch size."""

import torch

import contprof
from faults.harness import LIMIT_MS, Case, Fault
from faults.service import look_up_cache
from faults.training import mlp, random_batch

model = mlp(depth=8)


@torch.compile(backend="aot_eager", dynamic=False)
def predict(batch):
    return model(batch).softmax(-1)


def serve(rows):
    with torch.no_grad():
        return predict(random_batch(rows))


serve(128)
case = Case(Fault("compile", "predict serve", why="what was compiled, or its caller"))
contprof.trigger_on(latency_ms=LIMIT_MS, span="request")
for n in case.rounds:
    with case.timed(n), contprof.span("request", id=f"r{n}"):
        look_up_cache(case.random)
        serve(100 if n == case.bad else 128)
case.finish()
