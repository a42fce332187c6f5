"""pytorch/pytorch#15849.

Mechanism: a DataLoader ends its workers after each epoch and forks new ones, which repeat
their costly set-up. The step that crosses into the next epoch waits for that.
Wanted: the step waited for the DataLoader, whose new worker was in build_index.
Settings: step_ms=600, with contprof.step().
"""

import os
import tempfile
import time

import torch

import contprof

WANT = {
    "cause": ["data_loader"],
    "mentions": [
        "build_index|worker_init|new worker|starting|started|start-up|startup|first batch"
    ],
}


def build_index(worker):
    offsets = {}
    deadline = time.monotonic() + 1.2
    while time.monotonic() < deadline:
        offsets.update((record, record * 512) for record in range(10_000))
    torch.utils.data.get_worker_info().dataset.offsets = offsets


class Records(torch.utils.data.Dataset):
    offsets = None

    def __len__(self):
        return 160

    def __getitem__(self, index):
        return torch.full((16,), float(self.offsets[index]))


def train():
    model = torch.nn.Linear(16, 1)
    loader = torch.utils.data.DataLoader(Records(), 4, num_workers=1, worker_init_fn=build_index)
    model(torch.ones(16)).sum().backward()
    for _ in range(2):
        for batch in loader:
            model(batch).sum().backward()
            time.sleep(0.02)
            contprof.step()


if __name__ == "__main__":
    tempfile.tempdir = os.getcwd()
    torch.set_num_threads(1)
    contprof.trigger_on(step_ms=600)
    train()
    time.sleep(1)
