"""vLLM's throughput on the CPU with the plugin on and off, for a model of distilgpt2's size.

A server for each setting takes turns under the same load. Those that wait are stopped, since vLLM's
threads spin. Processes differ by chance, so the interval comes from comparing several such sets.
"""

import argparse
import contextlib
import functools
import os
import random
import signal
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.rounds import mean_of, shuffled_rounds, typical_ratio

from support import engines
from support.sandbox import Sandbox

ON = {"CONTPROF_BUFFER": None}
OFF = {"CONTPROF_DISABLE": 1}
CLIENTS = 4
TOKENS = 12


def take_turn(server, pool, latencies):
    """The throughput, in tokens a second."""

    def complete(_):
        started = time.perf_counter()
        assert engines.complete(server, max_tokens=TOKENS).status == 200
        return time.perf_counter() - started

    os.killpg(server.process.pid, signal.SIGCONT)
    time.sleep(0.05)  # for its timers to catch up
    started = time.perf_counter()
    latencies += pool.map(complete, range(CLIENTS))
    elapsed = time.perf_counter() - started
    os.killpg(server.process.pid, signal.SIGSTOP)
    return CLIENTS * TOKENS / elapsed


def measure_set(settings, seconds):
    """Each setting's throughput and p99, as ratios to those with the recorder off."""
    with contextlib.ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(CLIENTS))
        boxes, turns, latencies = {}, {}, {}
        for name, env in random.sample([*settings.items(), ("off", OFF)], len(settings) + 1):
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            box = boxes[name] = stack.enter_context(Sandbox(Path(folder)))
            server = stack.enter_context(
                engines.vllm_server(box, shape=engines.DISTILGPT2, env=env)
            )
            server.wait_until_up("/health", engines.START_UP_S)
            turns[name] = functools.partial(take_turn, server, pool, latencies.setdefault(name, []))
            turns[name]()
        shuffled_rounds(turns, count=1)
        for name, box in boxes.items():
            assert any(box.ring_dir.iterdir()) == (name != "off")
            latencies[name].clear()
        rounds = shuffled_rounds(turns, seconds=seconds)
        assert not any(box.dumps() for box in boxes.values())
    p99 = {name: statistics.quantiles(times, n=100)[-1] for name, times in latencies.items()}
    off = statistics.median(one["off"] for one in rounds)
    print(f"  {len(rounds)} rounds; off gives {off:.1f} tokens/s, and a p99 of {p99['off']:.2f} s")
    return {
        name: (typical_ratio((one[name], one["off"]) for one in rounds), p99[name] / p99["off"])
        for name in settings
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=180, help="under load, in all")
    parser.add_argument("--sets", type=int, default=4, help="of servers")
    parser.add_argument("--also", nargs="*", default=[], help="such as max_overhead=1")
    arguments = parser.parse_args()
    settings = {"defaults": ON}
    for setting in arguments.also:
        option, _, value = setting.partition("=")
        settings[setting] = ON | {f"CONTPROF_{option.upper()}": value}
    sets = [
        measure_set(settings, arguments.seconds / arguments.sets) for _ in range(arguments.sets)
    ]
    print("As ratios, with 95% intervals. The aim is a throughput of 0.985 with the defaults.")
    for name in settings:
        throughput, p99 = map(mean_of, zip(*(one[name] for one in sets), strict=True))
        print(f"  {name}: throughput {throughput:.3f}, p99 {p99:.2f}")


if __name__ == "__main__":
    main()
