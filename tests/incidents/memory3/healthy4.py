"""A pool's worker gathers scratch arrays as it goes, but is replaced after forty tasks, so
memory makes a sawtooth.
"""

import multiprocessing
import resource
import time
from pathlib import Path

import numpy as np

import contprof

WANT = {"dumps": 0}


SCRATCH = []


def featurize(number):
    SCRATCH.append(np.full(500_000, float(number)))
    time.sleep(0.045)
    return float(SCRATCH[-1].mean())


def allow_more(megabytes):
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    ceiling = int(fields["VmData"].split()[0]) * 1024 + megabytes * 10**6
    _, hard = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (ceiling, hard))


def main():
    contprof.start()
    time.sleep(0.5)
    allow_more(1200)
    contprof.trigger_on(memory=90)
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=40) as pool:
        for number in range(260):
            pool.apply(featurize, (number,))
            contprof.step()


if __name__ == "__main__":
    main()
