"""A dataset holds a big Python list of strings. Its forked DataLoader worker only reads them,
but reference counting makes it copy their pages. The trainer asks for a dump.
"""

import time

import torch

import contprof

WANT = {
    "cause": ["memory"],
    "mentions": ["copied|copy-on-write", "worker|fork"],
    "never": ["OOM killer", "fragmentation"],
    "bytes": 576_000_000,
}


class Captions(torch.utils.data.Dataset):
    def __init__(self):
        self.rows = [f"{i:09d} " + "a photo of something " * 16 for i in range(1_450_000)]

    def __len__(self):
        return 1450

    def __getitem__(self, index):
        rows = self.rows[index * 1000 : (index + 1) * 1000]
        return torch.tensor([len(row) for row in rows[:32]] + [sum(map(len, rows))]).float()


def main():
    data = Captions()
    contprof.start()
    net = torch.nn.Linear(33, 1)
    batches = iter(torch.utils.data.DataLoader(data, batch_size=5, num_workers=1))
    for _ in range(286):
        net.zero_grad()
        net(next(batches)).mean().backward()
        contprof.step()
        time.sleep(0.043)
    contprof.dump("host is filling up")
    time.sleep(1)


if __name__ == "__main__":
    main()
