"""A service compiles one plan for each new input shape during its first seconds of traffic, and
is flat once it has seen them all.
"""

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
    set_budget(resource.RLIMIT_DATA, 1000)
    contprof.trigger_on(memory=90)
    plans = {}
    for request in range(320):
        shape = request % 100
        if shape not in plans:
            plans[shape] = np.full(500_000 + shape, 0.5)
        plans[shape][::16].sum()
        contprof.step()
        time.sleep(0.045)


if __name__ == "__main__":
    main()
