"""A server's throughput with the recorder on and off.

Two servers run side by side, and take turns under the same load in a shuffled order. The one that
waits is stopped, so that its threads cost the other nothing. Processes differ by chance, so the
rounds are spread over several such pairs.
"""

import argparse
import contextlib
import os
import random
import signal
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import engines, servers
from support.sandbox import Sandbox

# Every rule is in force, and none fires.
LIMITS = {f"CONTPROF_{name}_MS": 60_000 for name in ("LATENCY", "TTFT", "ITL", "STEP")}
ON = LIMITS | {"CONTPROF_STALL_S": 60, "CONTPROF_BUFFER": None}
OFF = {"CONTPROF_DISABLE": 1}
CLIENTS = 4
TOKENS = 12


class Example:
    title = "examples/fastapi_server.py"
    pairs = 4
    ready = "/metrics"

    def start(self, box, env):
        return servers.example_server(box, env)

    def send(self, server):
        return server.request(f"/generate?prompt=hello&max_tokens={TOKENS}")


class Vllm:
    title = "vLLM, with a model of distilgpt2's size"
    pairs = 2
    ready = "/health"

    def start(self, box, env):
        return engines.vllm_server(box, shape=engines.DISTILGPT2, env=env)

    def send(self, server):
        return engines.complete(server, max_tokens=TOKENS)


def tokens_per_second(target, server, pool):
    os.killpg(server.process.pid, signal.SIGCONT)
    time.sleep(0.05)  # for its timers to catch up
    started = time.perf_counter()
    replies = list(pool.map(target.send, [server] * CLIENTS))
    elapsed = time.perf_counter() - started
    os.killpg(server.process.pid, signal.SIGSTOP)
    assert {reply.status for reply in replies} == {200}
    return CLIENTS * TOKENS / elapsed


def measure_pair(target, seconds, chance):
    """The throughput with the recorder on and off, for each round."""
    with contextlib.ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(CLIENTS))
        boxes, pair = {}, {}
        for name, env in chance.sample([("on", ON), ("off", OFF)], 2):
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            boxes[name] = stack.enter_context(Sandbox(Path(folder)))
            pair[name] = stack.enter_context(target.start(boxes[name], env))
        for server in pair.values():
            server.wait_until_up(target.ready, engines.START_UP_S)
            for _ in range(2):
                tokens_per_second(target, server, pool)
        assert any(boxes["on"].ring_dir.iterdir()) and not any(boxes["off"].ring_dir.iterdir())

        rounds, deadline = [], time.monotonic() + seconds
        while time.monotonic() < deadline:
            order = chance.sample(list(pair), 2)
            rounds.append({name: tokens_per_second(target, pair[name], pool) for name in order})
        assert not boxes["on"].dumps()
        return rounds


def summary(rounds):
    changes = sorted(one["on"] / one["off"] - 1 for one in rounds)
    below = max(round(len(changes) / 2 - 0.98 * len(changes) ** 0.5), 1) - 1
    on, off = (statistics.median(one[name] for one in rounds) for name in ("on", "off"))
    return (
        f"{off:.1f} tokens/s off, {on:.1f} on: {statistics.median(changes):+.2%} "
        f"({changes[below]:+.2%} to {changes[-1 - below]:+.2%}), {len(rounds)} rounds"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vllm", action="store_true", help="vLLM, not the FastAPI example")
    parser.add_argument("--seconds", type=float, default=180, help="under load, in all")
    parser.add_argument("--pairs", type=int, help="of servers")
    arguments = parser.parse_args()
    target = Vllm() if arguments.vllm else Example()
    pairs = arguments.pairs or target.pairs
    print(f"{target.title}: {CLIENTS} clients; median change within a round (95% interval)")
    chance, rounds = random.Random(1), []
    for number in range(pairs):
        more = measure_pair(target, arguments.seconds / pairs, chance)
        print(f"  pair {number + 1}: {summary(more)}", flush=True)
        rounds += more
    print(f"  all:    {summary(rounds)} (target: within 2%)")


if __name__ == "__main__":
    main()
