"""vLLM's throughput on the CPU with the plugin on and off, for a model of distilgpt2's size.

Two servers take turns under the same load. The one that waits is stopped, since vLLM's threads
spin. Processes differ by chance, so the interval comes from comparing several such pairs.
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


def tokens_per_second(server, pool):
    os.killpg(server.process.pid, signal.SIGCONT)
    time.sleep(0.05)  # for its timers to catch up
    started = time.perf_counter()
    replies = list(pool.map(lambda _: engines.complete(server, max_tokens=TOKENS), range(CLIENTS)))
    elapsed = time.perf_counter() - started
    os.killpg(server.process.pid, signal.SIGSTOP)
    assert {reply.status for reply in replies} == {200}
    return CLIENTS * TOKENS / elapsed


def measure_pair(seconds):
    """The throughput with the recorder on, as a ratio."""
    with contextlib.ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(CLIENTS))
        boxes, turns = {}, {}
        for name, env in random.sample([("on", ON), ("off", OFF)], 2):
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            box = boxes[name] = stack.enter_context(Sandbox(Path(folder)))
            server = stack.enter_context(
                engines.vllm_server(box, shape=engines.DISTILGPT2, env=env)
            )
            server.wait_until_up("/health", engines.START_UP_S)
            turns[name] = functools.partial(tokens_per_second, server, pool)
            turns[name]()
        shuffled_rounds(turns, count=1)
        assert any(boxes["on"].ring_dir.iterdir()) and not any(boxes["off"].ring_dir.iterdir())
        rounds = shuffled_rounds(turns, seconds=seconds)
        assert not boxes["on"].dumps()
    ratio = typical_ratio((one["on"], one["off"]) for one in rounds)
    off = statistics.median(one["off"] for one in rounds)
    print(f"  {ratio:.3f} of {off:.1f} tokens/s, in {len(rounds)} rounds", flush=True)
    return ratio


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=180, help="under load, in all")
    parser.add_argument("--pairs", type=int, default=4, help="of servers")
    arguments = parser.parse_args()
    ratios = [measure_pair(arguments.seconds / arguments.pairs) for _ in range(arguments.pairs)]
    print(f"Throughput with the plugin (95% interval): {mean_of(ratios):.3f}; the aim is 0.985")


if __name__ == "__main__":
    main()
