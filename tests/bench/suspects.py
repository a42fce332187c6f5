"""What collections, counters, shapes and memory by op cost: `./dev bench suspects [ROUNDS]`."""

import gc
import random
import statistics
import sys
import time
from pathlib import Path

import torch

import contprof

CALLS = 5000


def cpu_ns_per_call(work):
    began = time.thread_time_ns()
    for _ in range(CALLS):
        work()
    return (time.thread_time_ns() - began) / CALLS


def compare(title, work, settings, rounds):
    """Each setting against the first, in shuffled pairs of rounds."""
    times = {name: [] for name in settings}
    for _ in range(rounds):
        for name in random.sample(list(settings), len(settings)):
            settings[name]()
            cpu_ns_per_call(work)  # a fresh start has pages to touch
            times[name].append(cpu_ns_per_call(work))
    (base_name, base), *others = times.items()
    print(f"{title}: {statistics.median(base):.0f} ns {base_name}")
    for name, measured in others:
        extra = statistics.median(a - b for a, b in zip(measured, base, strict=True))
        print(f"  {extra:+6.0f} ns {name}")


def recording(**options):
    def switch():
        contprof.stop()
        contprof.start(buffer="8MiB", sample_hz=0, **options)

    return switch


def without_callback():
    contprof.stop()
    gc.callbacks.clear()


def idle_share(seconds):
    recording()()
    time.sleep(0.5)
    tasks = Path("/proc/self/task").iterdir()
    (task,) = (task for task in tasks if (task / "comm").read_text() == "contprof-count\n")
    before = int((task / "schedstat").read_text().split()[0])
    time.sleep(seconds)
    return (int((task / "schedstat").read_text().split()[0]) - before) / 1e9 / seconds


def main():
    rounds = int(sys.argv[1]) if len(sys.argv) > 1 else 60
    torch.set_num_threads(1)
    x = torch.ones(4, 4)
    settings = {"unrecorded": without_callback, "recorded": recording()}
    compare("an empty young collection", lambda: gc.collect(0), settings, rounds)
    settings = {
        "recorded by default": recording(),
        "with shapes": recording(shapes=True),
        "with memory_by_op": recording(memory_by_op=True),
    }
    compare("x.add(x), one op and one allocation", lambda: x.add(x), settings, rounds)
    print(f"the counters' thread: {100 * idle_share(rounds / 6):.3f}% of a core")


if __name__ == "__main__":
    main()
