"""A step recurses without a memo. By the dump, ops have flushed a small ring's detail."""

import torch

import contprof
from faults.harness import Case, Fault


def count_alignments(length):
    return 1 if length < 2 else count_alignments(length - 1) + count_alignments(length - 2)


def score_outputs(count):
    for _ in range(count):
        count_alignments(20)


def update_averages():
    for _ in range(4000):
        average.add_(average)


torch.set_num_threads(1)
average = torch.zeros(4)
case = Case(Fault("python", "count_alignments"), rounds=30)
count = case.size(score_outputs, 20)
contprof.start(buffer="2MiB")
for n in range(200):
    update_averages()
    if n == case.bad:
        score_outputs(count)
    contprof.step()
    case.lap(n)
contprof.dump()
case.finish()
