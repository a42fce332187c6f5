"""A big embedding table is loaded once and a small history grows all along, both harmless.
After a flat phase, a diagnostics switch starts keeping a copy of a weight matrix every step.
The process ends by SIGKILL.
"""

import os
import signal
import time

import torch

import contprof

WANT = {
    "cause": ["memory", "killed"],
    "mentions": ["snapshot_layer", "leak|grown|grew|growing"],
    "never": ["OOM killer", "shared memory"],
    "bytes": 503_000_000,
}


def load_embeddings():
    return torch.ones(600_000, 256)


def snapshot_layer(layer):
    return layer.weight.detach().clone()


def describe(number, loss):
    return {"step": number, "loss": loss.item(), "note": f"{number:08d}" * 400}


def main():
    contprof.start()
    table = load_embeddings()
    layer = torch.nn.Linear(256, 2048)
    layer.weight.requires_grad_(False)
    history, diagnostics = [], []
    for number in range(360):
        layer.zero_grad()
        loss = layer(table[torch.randint(600_000, (16,))]).square().mean()
        loss.backward()
        history.append(describe(number, loss))
        if number >= 120:
            diagnostics.append(snapshot_layer(layer))
        contprof.step()
        time.sleep(0.036)
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main()
