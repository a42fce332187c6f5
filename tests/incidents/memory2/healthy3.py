"""A producer thread runs ahead of its consumer until a bounded queue holds it back."""

import queue
import resource
import threading
import time

import numpy as np

import contprof

WANT = {"dumps": 0}


def produce(frames):
    for number in range(260):
        frames.put(np.full((1000, 1000), number, dtype=np.float32))
        time.sleep(0.018)
    frames.put(None)


def set_budget(kind, extra_mib):
    field = "VmSize:" if kind == resource.RLIMIT_AS else "VmData:"
    with open("/proc/self/status") as status:
        used = next(int(line.split()[1]) for line in status if line.startswith(field))
    resource.setrlimit(kind, (used * 1024 + extra_mib * 2**20, resource.getrlimit(kind)[1]))


def main():
    contprof.start()
    set_budget(resource.RLIMIT_AS, 1200)
    contprof.trigger_on(memory=90)
    frames = queue.Queue(maxsize=110)
    threading.Thread(target=produce, args=(frames,), daemon=True).start()
    while (frame := frames.get()) is not None:
        frame[::4].mean()
        contprof.step()
        time.sleep(0.053)


if __name__ == "__main__":
    main()
