"""A saliency helper registers a new forward hook for every image and never removes it. Each
hook's closure keeps a mask, until torch cannot allocate under a data limit.
"""

import resource
import time

import torch

import contprof

WANT = {
    "cause": ["memory"],
    "mentions": ["make_mask", "leak|grown|grew|growing"],
    "never": ["OOM killer", "fragmentation"],
    "bytes": 930_000_000,
}


def make_mask(image):
    return torch.full((3, 512, 512), float(image.mean()))


def explain(net, image):
    mask = make_mask(image)
    seen = {}

    def remember(module, inputs, output):
        seen["shape"] = (output.shape, mask.shape)

    net[0].register_forward_hook(remember)
    with torch.no_grad():
        return net(image).argmax().item()


def set_budget(kind, extra_mib):
    field = "VmSize:" if kind == resource.RLIMIT_AS else "VmData:"
    with open("/proc/self/status") as status:
        used = next(int(line.split()[1]) for line in status if line.startswith(field))
    resource.setrlimit(kind, (used * 1024 + extra_mib * 2**20, resource.getrlimit(kind)[1]))


def main():
    net = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10))
    net(torch.rand(64))
    contprof.start()
    time.sleep(0.5)
    set_budget(resource.RLIMIT_DATA, 900)
    for _ in range(450):
        explain(net, torch.rand(64))
        contprof.step()
        time.sleep(0.046)


if __name__ == "__main__":
    main()
