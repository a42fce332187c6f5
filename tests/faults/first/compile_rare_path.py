"""A compiled function that the warm-up missed is first called in a training step."""

import torch

import contprof
from faults.harness import Case, Fault
from faults.training import learn, random_batch, warm_model


@torch.compile(backend="aot_eager")
def penalty(x):
    for _ in range(20):
        x = x.sin() + x
    return x.mean()


def regularize(batch):
    return penalty(batch)


model, optimizer = warm_model()
torch.compile(lambda x: x.cos() + 1, backend="aot_eager")(random_batch())
case = Case(Fault("compile", "penalty regularize", why="what was compiled, or its caller"))
contprof.start()
for n in case.rounds:
    batch = random_batch()
    if n >= case.bad:
        regularize(batch)
    learn(model, optimizer, batch)
    case.lap(n)
contprof.dump()
case.finish()
