"""Prints two workloads' iterations a second. Arguments: the device, and start()'s options."""

import json
import sys
import time

import torch

import contprof

# Whole periods of gpu_fraction's cycle.
SECONDS = {"launch-bound": 4, "compute-bound": 2}


def rate(work, seconds, synchronize):
    work()
    synchronize()
    iterations, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < seconds:
        work()
        synchronize()
        iterations += 1
    return iterations / elapsed


def main():
    device, options = sys.argv[1], json.loads(sys.argv[2])
    if options is not None:
        contprof.start(**options)
    on_gpu = device == "cuda"
    tiny = torch.zeros(16, device=device)
    big = torch.randn((4096, 4096) if on_gpu else (256, 256), device=device)
    workloads = {
        "launch-bound": lambda: [tiny.add_(1) for _ in range(500)],
        "compute-bound": lambda: [big @ big for _ in range(10)],
    }
    synchronize = torch.cuda.synchronize if on_gpu else lambda: None
    rates = {
        name: rate(work, SECONDS[name] if on_gpu else 0.5, synchronize)
        for name, work in workloads.items()
    }
    if on_gpu and options is not None and options.get("gpu") != "off":
        assert contprof.stats()["sources"]["gpu"] == "on", contprof.stats()["sources"]
    print(json.dumps(rates))


if __name__ == "__main__":
    main()
