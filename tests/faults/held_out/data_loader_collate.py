"""A worker's collate function sorts a whole table, many times over, for one batch."""

import torch
from torch.utils.data import DataLoader

import contprof
from faults.harness import LIMIT_MS, Case, Fault
from faults.training import learn, random_batch, warm_model


def pad_batch(indices):
    if indices[0] == case.bad * 4:
        sort_by_length(repeats)
    return random_batch(256)


def sort_by_length(repeats):
    for _ in range(repeats):
        lengths.argsort()


model, optimizer = warm_model()
lengths = torch.rand(100_000)
case = Case(Fault("data_loader", "sort_by_length"), rounds=80)
repeats = case.size(sort_by_length, 3)
contprof.trigger_on(step_ms=LIMIT_MS, after_s=0.05)
for n, batch in enumerate(
    DataLoader(range(10 * len(case.rounds)), 4, num_workers=1, collate_fn=pad_batch)
):
    learn(model, optimizer, batch)
    case.lap(n)
case.finish()
