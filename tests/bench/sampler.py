"""The CPU time of sampling 32 threads of 50 frames, by contprof and by py-spy at 100 Hz.

Each watches a fork of its own, one at a time. The suite runs the case with one busy thread.
"""

import argparse
import asyncio
import functools
import threading
import time

from bench import observers
from bench.forks import START_UP_S, share_of_a_core
from bench.observers import Observed
from bench.rounds import mean_of, ratio_of, shuffled_rounds

import contprof

THREADS = 32
FRAMES = 50
ROUNDS = 6


def idle():
    threading.Event().wait()


def busy():
    while True:
        sum(i * i for i in range(1000))


def polling():
    while True:
        time.sleep(0.02)


def serving():
    async def request(seconds):
        with contprof.span("request"):
            await asyncio.sleep(seconds)

    async def client(seconds):
        while True:
            await asyncio.create_task(request(seconds))

    async def serve():
        await asyncio.gather(*map(client, [1000] * 2000 + [0.03 + i / 1000 for i in range(50)]))

    asyncio.run(serve())


CASES = {
    "all idle": [],
    "1 busy": [busy],
    "2 busy, 2 polling": [busy, busy, polling, polling],
    "2,050 tasks": [serving],
}


def beneath_frames(work):
    """Each frame has code of its own, as in a real stack."""
    for level in range(FRAMES):
        scope = {"inner": work}
        exec(f"def level_{level}(): inner()", scope)
        work = scope[f"level_{level}"]
    return work


def run_threads(link, name, case):
    observers.start(name)
    for work in (CASES[case] + [idle] * THREADS)[:THREADS]:
        threading.Thread(target=beneath_frames(work), daemon=True).start()
    link.send(None)


def shares(name, case, seconds):
    """Of a core: all of the observer's threads, and contprof's sampler among them."""
    with Observed(name, run_threads, case) as rival:
        # Like contprof, it then has the stacks of waiting threads, and stops none.
        rival.wait_until_ready("--idle", "--nonblocking")
        time.sleep(START_UP_S)
        sampler = []
        wait = functools.partial(time.sleep, seconds)
        everything = rival.background_share(
            lambda: sampler.append(share_of_a_core(wait, [rival.fork.pid], "contprof-sample"))
        )
        return everything, sampler[0]


def measure(case, seconds, with_spy=True):
    """The sampler's share of a core, and the ratio of that to py-spy's."""
    turns = {"contprof": functools.partial(shares, "contprof", case, seconds / ROUNDS * 0.8)}
    if with_spy:
        turns["py-spy"] = functools.partial(shares, "py-spy", case, seconds / ROUNDS * 0.2)
    rounds = shuffled_rounds(turns, count=ROUNDS)
    everything, sampler = zip(*(one["contprof"] for one in rounds), strict=True)
    print(f"\n{THREADS} threads, {case}: shares of a core")
    print(f"  {'the sampler':40}{mean_of(sampler):.2%}")
    print(f"  {'all of the threads of contprof':40}{mean_of(everything):.2%}", flush=True)
    if not with_spy:
        return mean_of(sampler), None
    spy = [one["py-spy"][0] for one in rounds]
    print(f"  {'py-spy':40}{mean_of(spy):.2%}", flush=True)
    return mean_of(sampler), ratio_of(sampler, spy)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=float, nargs="?", default=12, help="for each case")
    for name in CASES:
        measure(name, parser.parse_args().seconds)
