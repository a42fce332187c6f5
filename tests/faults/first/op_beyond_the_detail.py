"""One request inverts a large matrix. By the dump, short ops have flushed a small ring."""

import torch

import contprof
from faults.harness import Case, Fault


def whiten(size):
    return torch.linalg.inv(torch.eye(size) + 0.001)


def update_counts(times):
    for _ in range(times):
        counts.add_(counts)


torch.set_num_threads(1)
counts = torch.zeros(4)
case = Case(Fault("op", "whiten", ops="aten::linalg_inv aten::linalg_inv_ex"))
size = case.size(whiten, 800, power=3)
contprof.start(buffer="2MiB")
for n in case.rounds:
    with case.timed(n), contprof.span("request", id=f"r{n}"):
        update_counts(1000)
        whiten(size if n == case.bad else 64)
update_counts(1_200_000)
contprof.dump()
case.finish(request=f"r{case.bad}")
