"""A model loads shard by shard for a few seconds and then serves requests with flat memory."""

import resource
import time

import torch

import contprof

WANT = {"dumps": 0}


def load_shard():
    return torch.full((2048, 2048), 0.001)


def set_budget(kind, extra_mib):
    field = "VmSize:" if kind == resource.RLIMIT_AS else "VmData:"
    with open("/proc/self/status") as status:
        used = next(int(line.split()[1]) for line in status if line.startswith(field))
    resource.setrlimit(kind, (used * 1024 + extra_mib * 2**20, resource.getrlimit(kind)[1]))


def main():
    contprof.start()
    set_budget(resource.RLIMIT_AS, 2400)
    contprof.trigger_on(memory=90)
    shards = []
    for _ in range(40):
        shards.append(load_shard())
        time.sleep(0.09)
    for number in range(200):
        (torch.randn(1, 2048) @ shards[number % 40]).sum().item()
        contprof.step()
        time.sleep(0.045)


if __name__ == "__main__":
    main()
