"""One step waits for its batch, and then sorts a large tensor."""

import time

import torch
from torch.utils.data import DataLoader, Dataset

import contprof
from faults.harness import LIMIT_MS, Case, Fault
from faults.training import learn, random_batch, warm_model


class Shards(Dataset):
    def __len__(self):
        return len(case.rounds)

    def __getitem__(self, index):
        if index == case.bad:
            with case.charge(0):
                download_shard(680 - case.ms)
        return random_batch()


def download_shard(ms):
    time.sleep(ms / 1e3)


def log_quantiles(count):
    return values[:count].sort()


model, optimizer = warm_model()
values = torch.rand(8_000_000)
case = Case(Fault("data_loader", "download_shard"), Fault("op", "log_quantiles", ops="aten::sort"))
count = case.size(log_quantiles, 400_000)
contprof.trigger_on(step_ms=LIMIT_MS)
for n, batch in enumerate(DataLoader(Shards(), batch_size=None)):
    if n == case.bad:
        with case.charge(1):
            log_quantiles(count)
    learn(model, optimizer, batch)
    case.lap(n)
case.finish()
