"""A feature bank is extended with torch.cat at every step, so one ever larger tensor replaces
the last and no single allocation lives long. The process ends by SIGKILL.
"""

import os
import signal
import time

import torch

import contprof

WANT = {
    "cause": ["memory", "killed"],
    "mentions": ["extend_bank", "leak|grown|grew|growing"],
    "never": ["OOM killer", "fragmentation"],
    "bytes": 262_000_000,
}


def encode(net):
    with torch.no_grad():
        return net(torch.randn(1280, 32))


def extend_bank(bank, features):
    return torch.cat([bank, features])


def main():
    contprof.start()
    net = torch.nn.Linear(32, 512)
    bank = torch.empty(0, 512)
    for _ in range(100):
        started = time.monotonic()
        bank = extend_bank(bank, encode(net))
        contprof.step()
        time.sleep(max(0.02, 0.12 - (time.monotonic() - started)))
    time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main()
