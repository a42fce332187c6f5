"""What a span costs, from C++ and from Python. Each session is a fork with a fresh ring.

A C++ span must also publish itself as open and append a record. About 60% of its time is in its two
clock reads, and the rest of its profile is flat.
"""

import ctypes
import functools
import json
import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from bench.forks import CPUS, in_fork, wait_until_touched
from bench.rounds import mean_of, shuffled_rounds, trimmed_mean, typical_ratio

import contprof

PREFIX = Path(__file__).parents[2] / "build/prefix"
SESSIONS = 8
CPP_SPANS = 50_000  # in a turn
PYTHON_SPANS = 1000


def ns_each(loop, count):
    began = time.thread_time_ns()
    loop(count)
    return (time.thread_time_ns() - began) / count


def compare(sessions, *pairs):
    """Prints what each rival takes, and returns a ratio for each pair of names."""
    for name in sorted(sessions[0][0]):
        each = mean_of(trimmed_mean(one[name] for one in rounds) for rounds in sessions)
        print(f"  {name:40}{each:.1f} ns", flush=True)
    return [
        mean_of(typical_ratio((one[a], one[b]) for one in rounds) for rounds in sessions)
        for a, b in pairs
    ]


def cpp_session(path, seconds):
    library = ctypes.CDLL(path)  # whose calls release the GIL
    library.statistics.restype = ctypes.c_char_p
    library.start_recording()
    wait_until_touched(os.getpid())
    other = ThreadPoolExecutor(1, initializer=os.sched_setaffinity, initargs=(0, CPUS[-1:]))
    os.sched_setaffinity(0, CPUS[:1])

    def beside(loop):
        # Two CPUs may share a core, so the other is kept busy in either case.
        running = other.submit(loop, 3 * CPP_SPANS)
        while not running.running() and not running.done():
            time.sleep(0)
        cost = ns_each(library.spans, CPP_SPANS)
        running.result()
        return cost

    turns = {
        "a span": functools.partial(ns_each, library.spans, CPP_SPANS),
        "two clock reads": functools.partial(ns_each, library.clock_reads, CPP_SPANS),
        "a span, beside a thread of clock reads": functools.partial(beside, library.clock_reads),
        "a span, beside a thread of spans": functools.partial(beside, library.spans),
    }
    shuffled_rounds(turns, seconds=0.2)
    rounds = shuffled_rounds(turns, seconds=seconds)
    lanes = json.loads(library.statistics())["lanes"]
    assert sum(lane["written"] for lane in lanes.values()) > 6 * CPP_SPANS * len(rounds)
    return rounds


def measure_cpp(seconds):
    """Against two clock reads, and on two threads against one."""
    with tempfile.TemporaryDirectory() as folder:
        path, source = f"{folder}/span_cost.so", Path(__file__).with_name("span_cost.cpp")
        command = ["c++", "-std=c++20", "-O2", "-shared", "-fPIC", source, "-o", path]
        command += [f"-I{PREFIX}/include", f"-L{PREFIX}/lib", f"-Wl,-rpath,{PREFIX}/lib"]
        subprocess.run([*command, "-lcontprof"], check=True)
        sessions = [in_fork(cpp_session, path, seconds / SESSIONS) for _ in range(SESSIONS)]
    print("\nC++ spans")
    return compare(
        sessions,
        ("a span", "two clock reads"),
        ("a span, beside a thread of spans", "a span, beside a thread of clock reads"),
    )


def python_session(seconds):
    def loop(manager, count):
        for _ in range(count):
            with manager("request"):
                pass

    contprof.start(torch="off")  # record_function is at its cheapest when nothing observes it
    wait_until_touched(os.getpid())
    managers = {"span": contprof.span, "record_function": torch.profiler.record_function}
    turns = {
        name: functools.partial(ns_each, functools.partial(loop, manager), PYTHON_SPANS)
        for name, manager in managers.items()
    }
    shuffled_rounds(turns, count=5)
    rounds = shuffled_rounds(turns, seconds=seconds)
    lanes = contprof.stats()["lanes"]
    assert sum(lane["written"] for lane in lanes.values()) > PYTHON_SPANS * len(rounds)
    return rounds


def measure_python(seconds):
    sessions = [in_fork(python_session, seconds / SESSIONS) for _ in range(SESSIONS)]
    print("\nPython spans")
    return compare(sessions, ("span", "record_function"))[0]
