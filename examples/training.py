"""Trains a small model whose steps become slower part of the way through.

    contprof run --auto -- python examples/training.py
    fr-dump --explain

It never mentions contprof, and needs no GPU or download.
"""

import statistics
import time

import torch

STEPS = 400
SLOW_FROM = 200


def load_batch():
    time.sleep(0.05)  # stands in for reading from storage
    inputs = torch.randn(64, 32)
    return inputs, inputs.sum(1, keepdim=True)


def upload_metrics(losses):
    # The bug: once it is turned on, every step waits for the dashboard.
    time.sleep(0.02)
    return statistics.fmean(losses[-10:])


def main():
    torch.set_num_threads(1)
    model = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.GELU(), torch.nn.Linear(64, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    losses = []
    for step in range(STEPS):
        inputs, targets = load_batch()
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        if step >= SLOW_FROM:
            upload_metrics(losses)
    print(f"the loss fell from {losses[0]:.2f} to {losses[-1]:.2f}")


if __name__ == "__main__":
    main()
