"""Whether max_overhead holds, judged from outside the recorder.

A budget needs a second or so to show, and in that time a shared machine drifts by more than the
budget. So two forks of one process work at once, trading CPUs every 20 ms. One records, and then
the other, in shuffled order. That cancels both the drift and whatever sets the two apart. Cost is
the CPU time of the whole process and its workers for a unit of work, so the recorder's threads are
in it.
"""

import argparse
import functools
import math
import os
import random
import statistics
import time

import torch
from bench.forks import CPUS, START_UP_S, Fork, cpu_by_thread, family
from bench.overhead import warm_up
from bench.rounds import mean_of
from bench.workloads import WORKLOADS

import contprof

TURN_S = 0.02


class _RoundOverError(Exception):
    pass


def clocks():
    workers = sum(cpu_by_thread(family(os.getpid())[1:]).values())
    return time.monotonic(), time.process_time() + workers, time.thread_time()


def run_round(program, begin, end):
    """The seconds on each of clocks() from `begin` to `end`, for a unit of work."""
    first, units = None, 0

    def pause():
        nonlocal first, units
        if first is None:
            first = clocks() if time.monotonic() >= begin else None
            return
        units += 1
        if time.monotonic() >= end:
            raise _RoundOverError([(b - a) / units for a, b in zip(first, clocks(), strict=True)])

    try:
        program(pause)
    except _RoundOverError as over:
        return over.args[0]


def trade_cpus_until(deadline, forks):
    """Both at once. A budget is a share of the time that passes, so neither may have to wait."""
    cpus = CPUS[:2]
    while time.monotonic() < deadline:
        time.sleep(TURN_S)
        cpus.reverse()
        for fork, cpu in zip(forks, cpus, strict=True):
            os.sched_setaffinity(fork.pid, {cpu})  # its main thread alone


def serve_rounds(link, program):
    while True:
        budget, begin, end = link.recv()
        os.sched_setaffinity(0, CPUS)  # which the recorder's threads inherit
        if budget is not None:
            contprof.start(buffer="16MiB", window="1m", max_overhead=budget)
        wall, cost, thread = run_round(program, begin, end)
        told = {"busy": thread / wall}
        told |= contprof.stats().get("overhead") or {}
        contprof.stop()
        link.send(told | {"cost": cost})


def measure_pair(forks, budget, seconds):
    """The share that recording adds, and what each recording fork had to say."""
    ratios, told = [], []
    for recorder in random.sample([0, 1], 2):
        # Slices come at regular times from the start, and the round must not be in step with them.
        begin = time.monotonic() + START_UP_S + random.uniform(0, 0.3)
        for side, fork in enumerate(forks):
            fork.tell((budget if side == recorder else None, begin, begin + seconds))
        trade_cpus_until(begin + seconds, forks)
        results = [fork.answer() for fork in forks]
        ratios.append(results[recorder]["cost"] / results[1 - recorder]["cost"])
        told.append(results[recorder])
    return math.sqrt(math.prod(ratios)) - 1, told


def report(budget, pairs):
    rounds = [one for _, told in pairs for one in told]

    def usual(field):
        return statistics.fmean(one[field] for one in rounds)

    # The mean, as the rounds with a slice more than others count too.
    added = mean_of([share for share, _ in pairs])
    print(
        f"max_overhead={budget}: {added:.2%};"
        f" the work had a CPU for {usual('busy'):.0%} of the time"
    )
    if "op_ns" in rounds[0]:
        print(
            f"  by its own account: ops for {usual('recorded_share'):.1%} of the time at"
            f" {usual('op_ns'):.0f} ns, stacks at {usual('sample_hz'):.0f} Hz;"
            f" {usual('always_on_percent'):.2f}% always on, {usual('detail_percent'):.2f}% detail"
        )


def main():
    parser = argparse.ArgumentParser("./dev bench budget", description=__doc__)
    parser.add_argument("--pairs", type=int, default=12, help="of rounds, for each budget")
    parser.add_argument("--seconds", type=float, default=4, help="of a round")
    parser.add_argument("--budgets", nargs="+", default=["0.5", "2"], help="percentages, or off")
    parser.add_argument("--workload", choices=WORKLOADS, default="decode")
    arguments = parser.parse_args()
    if len(CPUS) < 2 or arguments.pairs < 2:
        parser.error("this needs two CPUs, and at least two pairs")
    torch.set_num_threads(1)
    program = WORKLOADS[arguments.workload]()
    warm_up(program)
    print(f"CPU time added to {arguments.workload}, in {arguments.pairs} pairs (95% interval)")
    for budget in arguments.budgets:
        with Fork(serve_rounds, program) as first, Fork(serve_rounds, program) as second:
            pair = functools.partial(measure_pair, [first, second], budget, arguments.seconds)
            pair()  # spends the burst that a first start allows
            report(budget, [pair() for _ in range(arguments.pairs)])


if __name__ == "__main__":
    main()
