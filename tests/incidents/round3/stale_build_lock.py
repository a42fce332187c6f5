"""sgl-project/sglang#35989.

Mechanism: an earlier run was killed while it built an extension, and left the file that serves as
the build's lock. The first request that needs the extension polls for that file to go away.
Wanted: wait_for_builder, or its caller, sleeps in a loop that polls a path.
Settings: stall_s=2. The earlier run is not recorded.
"""

WANT = {
    "cause": ["blocked", "deadlock"],
    "mentions": ["wait_for_builder|load_extension", "poll|sleep|build/lock"],
}
import multiprocessing as mp
import os
import threading
import time

import contprof

LOCK = "build/lock"


def wait_for_builder():
    while os.path.exists(LOCK):
        time.sleep(0.1)


def load_extension():
    try:
        os.close(os.open(LOCK, os.O_CREAT | os.O_EXCL))
    except FileExistsError:
        wait_for_builder()
    else:
        time.sleep(5)
        os.remove(LOCK)


def interrupt_earlier_run():
    earlier = mp.Process(target=load_extension)
    earlier.start()
    while not os.path.exists(LOCK):
        time.sleep(0.01)
    earlier.kill()
    earlier.join()


def handle(number, with_texture):
    with contprof.span("request", id=number):
        if with_texture:
            load_extension()
        return sum(i * i for i in range(200_000))


def main():
    os.makedirs("build")
    interrupt_earlier_run()
    contprof.trigger_on(stall_s=2)
    for number in range(25):
        handle(number, with_texture=False)
    threading.Timer(6, os.remove, (LOCK,)).start()  # Only so that the case ends.
    handle(25, with_texture=True)


if __name__ == "__main__":
    main()
