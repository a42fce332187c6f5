"""A layer keeps a moving average of its activations and updates it without detach, so the
average holds the graph of every step. The user asks for a dump.
"""

import time

import torch

import contprof

WANT = {
    "cause": ["memory"],
    "mentions": ["soft_statistics", "leak|grown|grew|growing"],
    "never": ["OOM killer"],
    "bytes": 655_000_000,
}


class Centered(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("center", torch.zeros(1024))

    def forward(self, features):
        self.center = 0.99 * self.center + 0.01 * soft_statistics(features)
        return features - self.center.detach()


def soft_statistics(features):
    return torch.tanh(features).mean(0)


def main():
    model = torch.nn.Sequential(torch.nn.Linear(16, 1024), Centered(), torch.nn.Linear(1024, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    contprof.start()
    for _ in range(240):
        inputs = torch.randn(640, 16)
        with contprof.span("forward"):
            loss = (model(inputs) - inputs[:, :1]).square().mean()
        with contprof.span("backward"):
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        time.sleep(0.04)
        contprof.step()
    contprof.dump()


if __name__ == "__main__":
    main()
