"""What a program with an injected fault should be blamed for, and what the fault really cost.

The costs come from the program's own clocks, never from the recorder. The runner is
tests/bench/explain.py, which sets FAULT_SEED and FAULT_LONGER, and reads the file that FAULT_TRUTH
names.
"""

import contextlib
import gc
import json
import os
import random
import statistics
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from faults import noise

# Above any healthy span, and below any fault.
LIMIT_MS = 130


@dataclass
class Fault:
    """Each list has the fair answers, parted by spaces. An empty one is not judged."""

    causes: str
    functions: str = ""
    ops: str = ""
    rank: int | None = None
    why: str = ""  # why several answers are fair, or none is asked for


@dataclass
class _Round:
    start_ms: float
    ms: float
    run_queue_ms: float
    like: object


def _now_ms():
    return time.perf_counter() * 1e3


def _run_queue_ms():
    return int(Path("/proc/thread-self/schedstat").read_bytes().split()[1]) / 1e6


class Case:
    """Round `bad` gets a fault of about `ms`. With no faults, the run must be blamed for nothing.

    A fault's cost is what was charged to it, or else the bad round's time less the median of
    the rounds like it.
    """

    def __init__(self, *faults, rounds=50):
        seed = int(os.environ.get("FAULT_SEED", 0))
        self.random = random.Random(f"{seed} {faults}")
        rounds *= int(os.environ.get("FAULT_LONGER", 1))
        self.rounds = range(rounds)
        self.bad = int(rounds * self.random.uniform(0.6, 0.9))
        self.ms = self.random.uniform(230, 450)
        self._faults = faults
        self._charged = {}
        self._timed = {}
        self._last_lap = None
        # A full collection of the imported modules would be a second fault.
        gc.freeze()
        noise.start(seed)

    def size(self, work, probe, power=1, ms=None):
        """The n for which `work(n)` takes about `ms`. Call it before the recorder starts."""
        times = []
        for _ in range(2):
            start = time.thread_time()
            work(probe)
            times.append(time.thread_time() - start)
        return round(probe * ((ms or self.ms) / 1e3 / min(times)) ** (1 / power))

    @contextlib.contextmanager
    def timed(self, n, like=None):
        waited, start = _run_queue_ms(), _now_ms()
        yield
        self._timed[n] = _Round(start, _now_ms() - start, _run_queue_ms() - waited, like)

    def lap(self, n):
        """Times a loop's iteration: call it right after the step."""
        now, waited = _now_ms(), _run_queue_ms()
        if self._last_lap:
            start, waited_before = self._last_lap
            self._timed[n] = _Round(start, now - start, waited - waited_before, None)
        self._last_lap = now, waited

    def add(self, ms, fault=0):
        self._charged[fault] = self._charged.get(fault, 0) + ms

    @contextlib.contextmanager
    def charge(self, fault=0):
        start = _now_ms()
        yield
        self.add(_now_ms() - start, fault)

    @contextlib.contextmanager
    def charge_collections(self, fault=0):
        def note(phase, _):
            self.add(_now_ms() if phase == "stop" else -_now_ms(), fault)

        gc.callbacks.append(note)
        yield
        gc.callbacks.remove(note)

    def finish(self, request=None):
        """`request` is the id to ask about, if not the trigger's span or the slowest."""
        faults = [
            asdict(fault) | {"ms": self._charged.get(index) or self._excess_ms(self.bad)}
            for index, fault in enumerate(self._faults)
        ]
        truth = {"faults": faults, "request": request, "disturbed": self._disturbance(faults)}
        Path(os.environ.get("FAULT_TRUTH", "truth.json")).write_text(json.dumps(truth, indent=1))

    def _excess_ms(self, n):
        this = self._timed[n]
        peers = [r.ms for r in self._timed.values() if r.like == this.like and r is not this]
        return this.ms - statistics.median(peers or [0])

    def _disturbance(self, faults):
        """How the machine added a fault of its own, which makes the labels wrong."""
        if not faults:
            waited = max(r.run_queue_ms for r in self._timed.values())
            if waited > 15:
                return f"a round waited {waited:.0f} ms for a CPU"
            excess = max(map(self._excess_ms, self._timed))
            return f"a round took {excess:.0f} ms more than usual" if excess > 40 else None
        bad, least = self._timed[self.bad], min(fault["ms"] for fault in faults)
        is_meant = any("cpu_starved" in fault["causes"] for fault in faults)
        if not 140 <= least <= 900:
            return f"a fault cost {least:.0f} ms"
        if bad.run_queue_ms > 0.15 * least and not is_meant:
            return f"the bad round waited {bad.run_queue_ms:.0f} ms for a CPU"
        for n, other in self._timed.items():
            if other.start_ms + other.ms < bad.start_ms and self._excess_ms(n) > 90:
                return f"round {n} was slow too"
        return None
