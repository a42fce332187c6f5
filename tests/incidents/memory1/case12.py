"""A camera thread fills an unbounded queue three times faster than the consumer drains it,
under an address-space limit with the memory trigger armed.
"""

import queue
import resource
import threading
import time

import numpy as np

import contprof

WANT = {
    "cause": ["memory"],
    "mentions": ["grab_image", "leak|grown|grew|growing"],
    "never": ["OOM killer", "fragmentation"],
}


def grab_image(number):
    return np.full((720, 1280, 3), number % 255, dtype=np.uint8)


def camera(frames, go, done):
    go.wait()
    try:
        for number in range(520):
            frames.put(grab_image(number))
            if number % 3 == 0:
                frames.ticks.release()
            time.sleep(0.026)
    except MemoryError:
        pass
    done.set()


def detect(image):
    return float(image[::8, ::8].astype(np.float32).std())


def set_budget(kind, extra_mib):
    field = "VmSize:" if kind == resource.RLIMIT_AS else "VmData:"
    with open("/proc/self/status") as status:
        used = next(int(line.split()[1]) for line in status if line.startswith(field))
    resource.setrlimit(kind, (used * 1024 + extra_mib * 2**20, resource.getrlimit(kind)[1]))


def main():
    contprof.start()
    frames, go, done = queue.Queue(), threading.Event(), threading.Event()
    frames.ticks = threading.Semaphore(0)
    threading.Thread(target=camera, args=(frames, go, done), daemon=True).start()
    time.sleep(0.5)
    set_budget(resource.RLIMIT_AS, 980)
    contprof.trigger_on(memory=90)
    go.set()
    while not done.is_set():
        if frames.ticks.acquire(timeout=0.2):
            detect(frames.get())
            contprof.step()


if __name__ == "__main__":
    main()
