"""The CPU time of the recorder's own threads while all is well.

A wake-up costs far more on some machines than on others. So the measure is a native thread that
does nothing but wake 100 times a second, in the same process and at the same time.
"""

import collections
import ctypes
import functools
import time
from pathlib import Path

from bench.forks import START_UP_S, Fork, cpu_by_thread, wait_until_touched
from bench.rounds import mean_of, ratio_of, shuffled_rounds

import contprof

WAKER = Path(__file__).parents[2] / "build/release/tests/libwaker.so"
OURS = "contprof-"
ROUNDS = 8


def idle():
    time.sleep(3600)


def requests():
    """One after another, each with 4 ms of Python and a wait of 1 ms."""
    while True:
        with contprof.span("request"):
            until = time.perf_counter() + 0.004
            while time.perf_counter() < until:
                sum(range(100))
            time.sleep(0.001)


CASES = {
    "idle": (idle, {}),
    "requests": (requests, {}),
    "requests, with auto": (requests, {"auto": True}),
}


def run(link, work, options):
    contprof.start(**options)
    ctypes.CDLL(str(WAKER)).start_waker()
    link.send(None)
    work()


def usage(pid):
    """By each thread's name, its CPU seconds and its wake-ups."""
    totals = collections.Counter()
    for task, seconds in cpu_by_thread([pid]).items():
        name = (task / "comm").read_text().strip()
        totals[name, "cpu"] += seconds
        totals[name, "wakes"] += int((task / "schedstat").read_text().split()[2])
    return totals


def rates(case, seconds):
    """usage(), for each second."""
    with Fork(run, *CASES[case]) as fork:
        fork.answer()
        wait_until_touched(fork.pid)
        time.sleep(START_UP_S)
        began, before = time.monotonic(), usage(fork.pid)
        time.sleep(seconds)
        after, elapsed = usage(fork.pid), time.monotonic() - began
    return {key: (value - before[key]) / elapsed for key, value in after.items()}


def ours(one, what):
    return sum(v for (name, kind), v in one.items() if name.startswith(OURS) and kind == what)


def measure(seconds):
    """Prints a table, and gives each case's ratio to the waking thread."""
    each_s = seconds / ROUNDS / len(CASES)
    turns = {case: functools.partial(rates, case, each_s) for case in CASES}
    rounds, ratios = shuffled_rounds(turns, count=ROUNDS), {}
    print(f"\n{'The threads of contprof':26}{'share of a core':28}{'wake-ups a second':20}of which")
    for case in CASES:
        runs = [one[case] for one in rounds]
        shares = [ours(one, "cpu") for one in runs]
        ratios[case] = ratio_of(shares, [one["waker", "cpu"] for one in runs])
        threads = {key[0]: mean_of(one[key] for one in runs) for key in runs[0] if key[1] == "cpu"}
        parts = [
            f"{name} {share.value:.3%}"
            for name, share in threads.items()
            if name.startswith(OURS) and share.value > 5e-6
        ]
        wakes = mean_of(ours(one, "wakes") for one in runs)
        print(f"  {case:24}{f'{mean_of(shares):.3%}':28}{f'{wakes:.0f}':20}{', '.join(parts)}")
        print(f"  {'  the waking thread':24}{threads['waker']:.3%}", flush=True)
    return ratios
