"""A trainer sums the losses of twelve small batches before each backward pass, so graphs build
up and are freed again and again.
"""

import resource
import time
from pathlib import Path

import torch

import contprof

WANT = {"dumps": 0}


def allow_more(megabytes):
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    ceiling = int(fields["VmData"].split()[0]) * 1024 + megabytes * 10**6
    _, hard = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (ceiling, hard))


def main():
    model = torch.nn.Sequential(
        torch.nn.Linear(16, 2048), torch.nn.GELU(), torch.nn.Linear(2048, 1)
    )
    optimizer = torch.optim.AdamW(model.parameters())
    contprof.start()
    time.sleep(0.5)
    allow_more(1100)
    contprof.trigger_on(memory=90)
    for _ in range(20):
        losses = []
        for _ in range(12):
            losses.append(model(torch.randn(768, 16)).square().mean())
            time.sleep(0.03)
            contprof.step()
        optimizer.zero_grad()
        sum(losses).backward()
        optimizer.step()


if __name__ == "__main__":
    main()
