"""A DataLoader with no workers reads one sample from cold storage."""

import time

import torch
from torch.utils.data import DataLoader, Dataset

import contprof
from faults.harness import LIMIT_MS, Case, Fault
from faults.training import WIDTH, learn, warm_model


class Samples(Dataset):
    def __len__(self):
        return len(case.rounds) * 16

    def __getitem__(self, index):
        return read_sample(index)


def read_sample(index):
    if index == case.bad * 16 + 5:
        time.sleep(case.ms / 1e3)
    return torch.randn(WIDTH)


model, optimizer = warm_model()
case = Case(Fault("data_loader", "read_sample"))
contprof.trigger_on(step_ms=LIMIT_MS)
for n, batch in enumerate(DataLoader(Samples(), batch_size=16)):
    learn(model, optimizer, batch)
    case.lap(n)
case.finish()
