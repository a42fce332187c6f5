"""Ordinary Adam training with optimizer warm-up, a tiny loss history and a checkpoint
serialized in memory now and then.
"""

import io
import resource
import time

import torch

import contprof

WANT = {"dumps": 0}


def checkpoint(net, optimizer):
    out = io.BytesIO()
    torch.save({"net": net.state_dict(), "optimizer": optimizer.state_dict()}, out)
    return out.tell()


def set_budget(kind, extra_mib):
    field = "VmSize:" if kind == resource.RLIMIT_AS else "VmData:"
    with open("/proc/self/status") as status:
        used = next(int(line.split()[1]) for line in status if line.startswith(field))
    resource.setrlimit(kind, (used * 1024 + extra_mib * 2**20, resource.getrlimit(kind)[1]))


def main():
    net = torch.nn.Sequential(torch.nn.Linear(1024, 2048), torch.nn.Linear(2048, 512))
    optimizer = torch.optim.Adam(net.parameters())
    contprof.start()
    set_budget(resource.RLIMIT_AS, 1900)
    contprof.trigger_on(memory=90)
    losses = []
    for number in range(170):
        optimizer.zero_grad()
        loss = net(torch.randn(8, 1024)).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        if number % 50 == 49:
            checkpoint(net, optimizer)
        contprof.step()
        time.sleep(0.05)


if __name__ == "__main__":
    main()
