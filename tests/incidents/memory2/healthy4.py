"""The garbage collector is run by hand every sixty steps, so cyclic garbage builds up and is
released in a regular sawtooth.
"""

import gc
import resource
import time

import numpy as np

import contprof

WANT = {"dumps": 0}


def handle(number):
    context = {"image": np.full(600_000, number, dtype=np.float64)}
    context["self"] = context
    return float(context["image"][::64].sum())


def set_budget(kind, extra_mib):
    field = "VmSize:" if kind == resource.RLIMIT_AS else "VmData:"
    with open("/proc/self/status") as status:
        used = next(int(line.split()[1]) for line in status if line.startswith(field))
    resource.setrlimit(kind, (used * 1024 + extra_mib * 2**20, resource.getrlimit(kind)[1]))


def main():
    contprof.start()
    set_budget(resource.RLIMIT_AS, 800)
    contprof.trigger_on(memory=90)
    gc.disable()
    for number in range(320):
        handle(number)
        if number % 60 == 59:
            gc.collect()
        contprof.step()
        time.sleep(0.044)


if __name__ == "__main__":
    main()
