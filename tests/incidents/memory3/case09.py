"""A video pipeline writes its masks in order. One frame is dropped after a few seconds, so all
later masks wait in the reorder buffer until a supervisor kills the process.
"""

import heapq
import queue
import subprocess
import sys
import threading
import time

import numpy as np

import contprof

WANT = {
    "cause": ["memory", "killed"],
    "mentions": ["segment_frame", "leak|grown|grew|growing"],
    "never": ["OOM killer", "shared memory"],
    "bytes": 844_000_000,
}


def segment_frame(frame, number):
    return frame + np.float32(number % 7)


def infer(numbers, finished):
    frame = np.ones((720, 1280), dtype=np.float32)
    while True:
        number = numbers.get()
        if number != 110:
            finished.put((number, segment_frame(frame, number)))


def write_in_order(finished):
    waiting, expected = [], 0
    while True:
        heapq.heappush(waiting, finished.get())
        while waiting and waiting[0][0] == expected:
            heapq.heappop(waiting)[1].max()
            expected += 1


def serve():
    contprof.start()
    numbers, finished = queue.Queue(), queue.Queue()
    for _ in range(2):
        threading.Thread(target=infer, args=(numbers, finished), daemon=True).start()
    threading.Thread(target=write_in_order, args=(finished,), daemon=True).start()
    for number in range(340):
        numbers.put(number)
        time.sleep(0.04)
        contprof.step()
    print("over budget", flush=True)
    time.sleep(5)


def main():
    if "--child" in sys.argv:
        serve()
        return
    child = subprocess.Popen([sys.executable, __file__, "--child"], stdout=subprocess.PIPE)
    child.stdout.readline()
    child.kill()
    child.wait()


if __name__ == "__main__":
    main()
