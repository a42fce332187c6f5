"""Early stopping keeps a copy of the weights after every epoch instead of only the best one.
Memory climbs as a staircase beneath each epoch's temporary data. The process ends by SIGKILL.
"""

import os
import signal
import time

import torch

import contprof

WANT = {
    "cause": ["memory", "killed"],
    "mentions": ["remember_weights", "leak|grown|grew|growing"],
    "never": ["OOM killer", "fragmentation"],
    "bytes": 1_007_000_000,
}


def remember_weights(net):
    return {name: value.clone() for name, value in net.state_dict().items()}


def run_epoch(net):
    data = torch.full((4000, 4096), 0.01)
    for number in range(20):
        with torch.no_grad():
            net.bias -= 0.01 * torch.nn.functional.linear(data[number], net.weight[:64]).mean()
        contprof.step()
        time.sleep(0.042)
    return net.bias.sum().item()


def main():
    net = torch.nn.Linear(4096, 4096)
    contprof.start()
    candidates = []
    for _ in range(15):
        candidates.append((run_epoch(net), remember_weights(net)))
    time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main()
