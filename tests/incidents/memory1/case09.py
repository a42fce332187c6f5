"""A dataset memoizes every decoded volume inside its one DataLoader worker, which grows while
the trainer stays flat. The trainer asks for a dump.
"""

import time

import numpy as np
import torch

import contprof

WANT = {
    "cause": ["memory"],
    "mentions": ["load_volume", "worker", "leak|grown|grew|growing"],
    "never": ["OOM killer", "fragmentation"],
    "bytes": 881_000_000,
}


class Scans(torch.utils.data.Dataset):
    def __init__(self):
        self.memo = {}

    def __len__(self):
        return 100_000

    def load_volume(self, index):
        return np.full((48, 64, 64), index % 17, dtype=np.float32)

    def __getitem__(self, index):
        if index not in self.memo:
            self.memo[index] = self.load_volume(index)
        return torch.from_numpy(self.memo[index][0, :8, :8].copy()).flatten()


def main():
    contprof.start()
    net = torch.nn.Linear(64, 1)
    batches = iter(torch.utils.data.DataLoader(Scans(), batch_size=4, num_workers=1))
    for _ in range(278):
        net.zero_grad()
        net(next(batches)).square().mean().backward()
        contprof.step()
        time.sleep(0.045)
    contprof.dump("host is filling up")
    time.sleep(1)


if __name__ == "__main__":
    main()
