"""Every epoch loads its own shard of data, trains on it and lets it go."""

import resource
import time

import torch

import contprof

WANT = {"dumps": 0}


def run_epoch(net):
    parts = []
    for _ in range(10):
        parts.append(torch.full((100_000, 100), 0.5))
        time.sleep(0.05)
    for number in range(55):
        net.zero_grad()
        net(parts[number % 10][:512]).square().mean().backward()
        contprof.step()
        time.sleep(0.04)


def set_budget(kind, extra_mib):
    field = "VmSize:" if kind == resource.RLIMIT_AS else "VmData:"
    with open("/proc/self/status") as status:
        used = next(int(line.split()[1]) for line in status if line.startswith(field))
    resource.setrlimit(kind, (used * 1024 + extra_mib * 2**20, resource.getrlimit(kind)[1]))


def main():
    contprof.start()
    set_budget(resource.RLIMIT_DATA, 1000)
    contprof.trigger_on(memory=90)
    net = torch.nn.Linear(100, 10)
    for _ in range(5):
        run_epoch(net)


if __name__ == "__main__":
    main()
