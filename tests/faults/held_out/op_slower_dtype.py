"""The same product, of the same shapes, gets integers, for which there is no fast kernel."""

import torch

import contprof
from faults.harness import Case, Fault
from faults.service import look_up_cache


class Scorer(torch.nn.Module):
    def forward(self, features):
        return features @ features


def multiply_integers(size):
    Scorer()(torch.ones(size, size, dtype=torch.int64))


torch.set_num_threads(1)
case = Case(Fault("op", "forward", ops="aten::matmul aten::mm"), rounds=30)
size = case.size(multiply_integers, 400, power=3)
floats, integers = torch.ones(size, size), torch.ones(size, size, dtype=torch.int64)
scorer = Scorer()
scorer(floats)
contprof.start()
for n in case.rounds:
    with case.timed(n), contprof.span("request", id=f"r{n}", batch_size=size):
        look_up_cache(case.random)
        scorer(integers if n == case.bad else floats)
contprof.dump()
case.finish(request=f"r{case.bad}")
