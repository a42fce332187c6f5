"""A clustering service computes all pairwise differences by broadcasting. One customer sends a
hundred times the usual points, and NumPy's request is refused with an uncaught MemoryError.
"""

import collections
import resource
import time

import numpy as np

import contprof

WANT = {
    "cause": ["memory"],
    "mentions": ["neighbour_distances", "spike|at once|sudden|single|one allocation"],
    "never": ["OOM killer", "fragmentation"],
    "bytes": 9_216_000_000,
}


def neighbour_distances(points):
    offsets = points[:, None, :] - points[None, :, :]
    return np.sqrt((offsets * offsets).sum(-1))


def set_budget(kind, extra_mib):
    field = "VmSize:" if kind == resource.RLIMIT_AS else "VmData:"
    with open("/proc/self/status") as status:
        used = next(int(line.split()[1]) for line in status if line.startswith(field))
    resource.setrlimit(kind, (used * 1024 + extra_mib * 2**20, resource.getrlimit(kind)[1]))


def main():
    rng = np.random.default_rng(0)
    contprof.start()
    set_budget(resource.RLIMIT_DATA, 1000)
    recent = collections.deque(maxlen=100)
    for request in range(290):
        points = rng.random((12_000 if request == 285 else 120, 8))
        recent.append(neighbour_distances(points))
        contprof.step()
        time.sleep(0.045)


if __name__ == "__main__":
    main()
