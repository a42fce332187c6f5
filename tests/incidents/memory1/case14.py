"""After steady training, the full evaluation subtracts targets of shape (N,) from predictions
of shape (N, 1). The broadcast asks for N by N floats, which the limit refuses.
"""

import resource
import time

import torch

import contprof

WANT = {
    "cause": ["memory"],
    "mentions": ["residual_error", "spike|at once|sudden|single|one allocation"],
    "never": ["OOM killer", "fragmentation"],
    "bytes": 6_400_000_000,
}


def residual_error(predicted, target):
    return (predicted - target).square().mean()


def sample(rows):
    x = torch.randn(rows, 32)
    return x, x[:, 0] * 2


def set_budget(kind, extra_mib):
    field = "VmSize:" if kind == resource.RLIMIT_AS else "VmData:"
    with open("/proc/self/status") as status:
        used = next(int(line.split()[1]) for line in status if line.startswith(field))
    resource.setrlimit(kind, (used * 1024 + extra_mib * 2**20, resource.getrlimit(kind)[1]))


def main():
    net = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))
    optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
    contprof.start()
    set_budget(resource.RLIMIT_AS, 1200)
    for _ in range(280):
        x, y = sample(256)
        optimizer.zero_grad()
        residual_error(net(x), y[:, None]).backward()
        optimizer.step()
        contprof.step()
        time.sleep(0.043)
    x, y = sample(40_000)
    print(residual_error(net(x), y))


if __name__ == "__main__":
    main()
