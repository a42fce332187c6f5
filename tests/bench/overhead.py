"""What each observer adds to a workload, in its steady state.

A session forks one warm process once for each observer. The forks take short turns on one CPU, in
shuffled rounds. Processes differ by chance, so the intervals come from comparing sessions.

The control is a second unobserved fork, so its interval should hold 1. Except on decode, the costly
rivals run in only three sessions, so their intervals are wide. py-spy's pauses show only in the
wall time.
"""

import contextlib
import functools
import gc
import os
import random
import statistics
import time
from typing import NamedTuple

from bench import observers
from bench.forks import CPUS, family, in_fork, keep_freed_memory, pinned, scheduled_s
from bench.observers import COSTLY, TITLES, VARIANTS, Observed
from bench.rounds import mean_of, shuffled_rounds, trimmed_mean, typical_ratio
from bench.workloads import WORKLOADS, run_units

import contprof

TURN_S = 0.003
LEAD_IN_S = 0.002  # untimed, as small ops would feel the caches that the last turn left
SESSION_S = 8
# The forks first copy the pages that they write to. That is growth, so their heaps are sampled.
SETTLING_S = 6
UNBROKEN_S = 2  # for the sampler to learn the work's own pace, and then again to measure it
SHARE_WITH_COSTLY = 0.35  # of a session


class Pace(NamedTuple):
    unit_s: float
    ops_per_unit: float


class Cost(NamedTuple):
    """Of one observer in one session, as ratios to the unobserved program."""

    wall: float
    cpu: float  # of the program's own threads
    total_cpu: float  # the same, with no turn left out
    background: float  # a share of a core
    base_s: float  # the unobserved CPU time of a unit

    @property
    def all_cpu(self):
        return self.cpu + self.background * self.wall


def count_ops(program, units):
    contprof.start(sample_hz=0, gc=False, counters=False, buffer="16MiB")
    run_units(program, units)
    return sum(lane["written"] for lane in contprof.stats()["lanes"].values()) / units


def warm_up(program):
    keep_freed_memory()
    run_units(program, 3)
    units = max(8, round(0.3 / statistics.median(run_units(program, 5))))
    unit_s = statistics.median(run_units(program, units))
    gc.collect()
    gc.freeze()  # or a fork's first full collection would copy the whole heap
    return Pace(unit_s, in_fork(count_ops, program, units))


def turns(link, cpu):
    """Yields for each unit of work that it wants done."""
    # Only now, so that the observer's threads and the loader's workers go where they like.
    os.sched_setaffinity(0, {cpu})
    workers = [f"/proc/{pid}" for pid in family(os.getpid())[1:]]
    link.send(None)
    while True:
        untimed, timed = link.recv()
        yield from range(untimed)
        elsewhere = sum(map(scheduled_s, workers))
        wall, own = time.perf_counter(), time.thread_time()
        yield from range(timed)
        own, wall = time.thread_time() - own, time.perf_counter() - wall
        link.send((wall, own + sum(map(scheduled_s, workers)) - elsewhere))


def take_turns(link, name, program, cpu):
    if name in observers.TRACERS:
        observers.touch_spare_heap()
    observers.start(name)
    program(turns(link, cpu).__next__)


def run_session(program, pace, names, seconds, cpu):
    turn = round(LEAD_IN_S / pace.unit_s), max(1, round(TURN_S / pace.unit_s))
    unbroken = 0, round(UNBROKEN_S / pace.unit_s)
    rounds, background = [], {}
    with contextlib.ExitStack() as stack:
        rivals = {n: stack.enter_context(Observed(n, take_turns, program, cpu)) for n in names}
        for rival in rivals.values():
            rival.wait_until_ready()
        stack.enter_context(pinned(cpu))
        asks = {name: functools.partial(rival.fork.ask, turn) for name, rival in rivals.items()}
        shuffled_rounds(asks, seconds=SETTLING_S)
        for leaving, share in phases(names):
            rounds += shuffled_rounds(asks, seconds=seconds * share)
            # A long wait for the others would break its rules.
            for name in sorted(leaving, key="auto".__ne__):
                rival = rivals[name]
                work = functools.partial(rival.fork.ask, unbroken)
                background[name] = rival.background_share(work, lead_in=work)
                rival.close()
                del asks[name]

    def cost(name):
        pairs = [(one[name], baseline(one, name)) for one in rounds if name in one]
        wall, cpu = (typical_ratio([(a[clock], b[clock]) for a, b in pairs]) for clock in (0, 1))
        total = sum(a[1] for a, _ in pairs) / sum(b[1] for _, b in pairs)
        base_s = trimmed_mean(b[1] for _, b in pairs) / turn[1]
        return Cost(wall, cpu, total, background[name], base_s)

    return {name: cost(name) for name in names}, len(rounds)


def baseline(turns, name):
    """The unobserved times of a round. The mean of two forks is steadier than one."""
    bare = [turns[n] for n in ("nothing", "control") if n in turns and n != name]
    return [statistics.geometric_mean(times) for times in zip(*bare or [turns[name]], strict=True)]


def plan(names, seconds, session_s, rivals_in_all=False):
    """The observers, the seconds and the CPU of each session."""
    count = max(3, round(seconds / session_s))
    cheap = [name for name in names if name not in COSTLY]
    with_costly = random.sample(range(count), count if rivals_in_all or len(cheap) < 2 else 3)
    for number in range(count):
        present = names if number in with_costly else cheap
        if "py-spy" in present:  # for whose unbroken run it would have to wait
            present = [name for name in present if name != "auto"]
        yield random.sample(present, len(present)), seconds / count, CPUS[number % len(CPUS)]


def phases(names):
    """Who leaves after each part of a session, and that part's share of the time."""
    costly = [name for name in names if name in COSTLY]
    others = [name for name in names if name not in COSTLY]
    if costly and len(others) > 1:
        return [(costly, SHARE_WITH_COSTLY), (others, 1 - SHARE_WITH_COSTLY)]
    return [(names, 1)]


def measure(workload, names, seconds):
    """Prints a table, and returns the observers' Costs in each session."""
    program = WORKLOADS[workload]()
    pace = warm_up(program)
    # Only decode has targets against the costly rivals.
    planned = plan(names, seconds, SESSION_S, rivals_in_all=workload == "decode")
    results = [run_session(program, pace, *session) for session in planned]
    sessions = [session for session, _ in results]
    op_ns = 1e9 * statistics.fmean(one["nothing"].base_s for one in sessions) / pace.ops_per_unit
    print(
        f"\n{workload}: {1e9 / op_ns:,.0f} ops/s unobserved;"
        f" {sum(rounds for _, rounds in results):,} rounds in {len(sessions)} sessions"
    )
    columns = {"wall": "wall time", "cpu": "CPU time", "total_cpu": "its plain total"}
    columns["all_cpu"] = "with background"
    print(f"  {'':24}{''.join(f'{one:28}' for one in columns.values())}{'ns an op':26}background")
    for name in names[1:]:
        costs = [session[name] for session in sessions if name in session]
        line = f"  {TITLES.get(name) or VARIANTS[name][0]:24}"
        for field in columns:
            line += f"{mean_of(getattr(cost, field) for cost in costs):.4f}".ljust(28)
        line += f"{mean_of((cost.cpu - 1) * op_ns for cost in costs):.0f}".ljust(26)
        if any(shares := [cost.background for cost in costs]):
            line += f"{mean_of(shares):.2%} of a core"
        print(line.rstrip(), flush=True)
    return sessions
