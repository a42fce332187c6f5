"""A server hot-swaps its index twice, holding the old and the new one for a moment, and keeps a
small latency log that grows slowly.
"""

import resource
import time

import numpy as np

import contprof

WANT = {"dumps": 0}


def load_index(version):
    return np.full((70_000, 1024), version, dtype=np.float32)


def set_budget(kind, extra_mib):
    field = "VmSize:" if kind == resource.RLIMIT_AS else "VmData:"
    with open("/proc/self/status") as status:
        used = next(int(line.split()[1]) for line in status if line.startswith(field))
    resource.setrlimit(kind, (used * 1024 + extra_mib * 2**20, resource.getrlimit(kind)[1]))


def main():
    contprof.start()
    set_budget(resource.RLIMIT_DATA, 950)
    contprof.trigger_on(memory=90)
    index, latencies = load_index(1), []
    for request in range(300):
        started = time.monotonic()
        if request in (100, 210):
            fresh = load_index(request)
            time.sleep(0.7)
            index = fresh
        index[request * 100 : request * 100 + 2000].sum(axis=1).argmax()
        latencies.append({"request": request, "seconds": time.monotonic() - started})
        contprof.step()
        time.sleep(0.042)


if __name__ == "__main__":
    main()
