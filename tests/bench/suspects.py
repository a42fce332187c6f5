"""What collections and the options for ops cost: `./dev bench suspects [ROUNDS]`."""

import functools
import gc
import os
import sys
import time

import torch
from bench.forks import wait_until_touched
from bench.rounds import median_of, shuffled_rounds

import contprof

CALLS = 5000


def cpu_ns_per_call(work):
    began = time.thread_time_ns()
    for _ in range(CALLS):
        work()
    return (time.thread_time_ns() - began) / CALLS


def compare(title, work, settings, count):
    """Each setting against the first."""

    def turn(switch):
        switch()
        wait_until_touched(os.getpid())
        cpu_ns_per_call(work)
        return cpu_ns_per_call(work)

    turns = {name: functools.partial(turn, switch) for name, switch in settings.items()}
    rounds = shuffled_rounds(turns, count=count)
    base, *others = settings
    print(f"{title}: {median_of(one[base] for one in rounds):.0f} ns {base}")
    for name in others:
        print(f"  {median_of(one[name] - one[base] for one in rounds):+.0f} ns {name}")


def recording(**options):
    def switch():
        contprof.stop()
        contprof.start(buffer="8MiB", sample_hz=0, **options)

    return switch


def without_callback():
    contprof.stop()
    gc.callbacks.clear()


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


if __name__ == "__main__":
    main()
