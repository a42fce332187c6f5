"""Training reads from two DataLoader workers that are started again for each epoch."""

import resource
import time

import torch

import contprof

WANT = {"dumps": 0}


class Images(torch.utils.data.Dataset):
    def __len__(self):
        return 960

    def __getitem__(self, index):
        return torch.full((3, 96, 96), index / 960)


def set_budget(kind, extra_mib):
    field = "VmSize:" if kind == resource.RLIMIT_AS else "VmData:"
    with open("/proc/self/status") as status:
        used = next(int(line.split()[1]) for line in status if line.startswith(field))
    resource.setrlimit(kind, (used * 1024 + extra_mib * 2**20, resource.getrlimit(kind)[1]))


def main():
    contprof.start()
    set_budget(resource.RLIMIT_DATA, 1400)
    contprof.trigger_on(memory=90)
    net = torch.nn.Linear(3 * 96 * 96, 10)
    loader = torch.utils.data.DataLoader(Images(), batch_size=16, num_workers=2)
    for _ in range(4):
        for batch in loader:
            net.zero_grad()
            net(batch.flatten(1)).square().mean().backward()
            contprof.step()
            time.sleep(0.048)


if __name__ == "__main__":
    main()
