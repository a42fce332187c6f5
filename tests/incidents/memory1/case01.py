"""A validation loss is summed as a tensor without no_grad, so every step's autograd graph and
its saved activations stay alive. The process ends by SIGKILL.
"""

import os
import signal
import time

import torch

import contprof

WANT = {
    "cause": ["memory", "killed"],
    "mentions": ["mix_features", "leak|grown|grew|growing"],
    "never": ["OOM killer", "shared memory"],
    "bytes": 944_000_000,
}


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.proj = torch.nn.Parameter(torch.randn(16, 512) * 0.1)
        self.head = torch.nn.Linear(512, 1)

    def mix_features(self, x):
        hidden = (x @ self.proj).tanh_()
        return torch.sigmoid(hidden)

    def forward(self, x):
        return self.head(self.mix_features(x))


def make_batch(rows):
    x = torch.randn(rows, 16)
    return x, x.sum(1, keepdim=True)


def main():
    net = Net()
    optimizer = torch.optim.SGD(net.parameters(), lr=0.001)
    contprof.start()
    running = 0.0
    for _ in range(300):
        x, y = make_batch(16)
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(net(x), y).backward()
        optimizer.step()
        x, y = make_batch(768)
        running = running + torch.nn.functional.mse_loss(net(x), y)
        contprof.step()
        time.sleep(0.035)
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main()
