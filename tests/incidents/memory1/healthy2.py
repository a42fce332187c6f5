"""A writer gathers rows and flushes them every seventy steps, which makes a sawtooth."""

import resource
import time

import numpy as np

import contprof

WANT = {"dumps": 0}


def set_budget(kind, extra_mib):
    field = "VmSize:" if kind == resource.RLIMIT_AS else "VmData:"
    with open("/proc/self/status") as status:
        used = next(int(line.split()[1]) for line in status if line.startswith(field))
    resource.setrlimit(kind, (used * 1024 + extra_mib * 2**20, resource.getrlimit(kind)[1]))


def main():
    contprof.start()
    set_budget(resource.RLIMIT_DATA, 900)
    contprof.trigger_on(memory=90)
    pending = []
    for number in range(330):
        pending.append(np.full(750_000, number, dtype=np.float64))
        if len(pending) == 70:
            print(sum(float(rows[::100].sum()) for rows in pending))
            pending.clear()
        contprof.step()
        time.sleep(0.044)


if __name__ == "__main__":
    main()
