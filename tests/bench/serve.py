"""examples/fastapi_server.py under load: throughput and latency with each observer.

The method is overhead.py's. Each fork is a server with a worker for the model, and both are
observed. In a turn four clients each send a request at once.
"""

import asyncio
import contextlib
import functools
import gc
import multiprocessing
import os
import random
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from http.client import HTTPConnection
from typing import NamedTuple

import uvicorn
from bench import observers
from bench.forks import START_UP_S, in_fork, keep_freed_memory
from bench.observers import TITLES, Observed
from bench.overhead import UNBROKEN_S, count_ops, phases, plan
from bench.rounds import jackknife, mean_of, shuffled_rounds, typical_ratio
from bench.workloads import repeating

from support.servers import EXAMPLES, HOST, free_port

TOKENS = [1, 2, 2, 3]  # of a turn's requests, which are short so that there are many rounds
SESSION_S = 12


class Turn(NamedTuple):
    seconds: float
    latencies: list


def start_worker(name, example, cpu):
    observers.start(name)
    os.sched_setaffinity(0, {cpu})
    example.step("warm-up", b"hello")


def serve(link, name, example, cpu):
    # Every rule is in force, and none fires.
    os.environ |= {f"CONTPROF_{rule}_MS": "60000" for rule in ("LATENCY", "TTFT", "ITL")}
    os.environ |= {"CONTPROF_STALL_S": "60", "CONTPROF_DISABLE": str(int(name != "contprof"))}
    # Forked, where the example spawns it, so that all workers read the same pages of weights.
    fork = multiprocessing.get_context("fork")
    worker = example.app.state.worker = ProcessPoolExecutor(
        1, fork, start_worker, (name, example, cpu)
    )
    worker.submit(example.forget, "warm-up").result()
    if (
        name != "viztracer"
    ):  # it stops itself at the first streamed reply, so it has only the worker
        observers.start(name)
    port = free_port()
    server = uvicorn.Server(
        uvicorn.Config(example.app, HOST, port, lifespan="off", log_level="warning")
    )

    async def run():
        serving = asyncio.create_task(server.serve())
        while not server.started:
            await asyncio.sleep(0.01)
        link.send(port)
        await serving

    asyncio.run(run())


def request(port, tokens):
    began = time.perf_counter()
    with contextlib.closing(HTTPConnection(HOST, port, timeout=60)) as connection:
        connection.request("GET", f"/generate?prompt=hello&max_tokens={tokens}")
        assert len(connection.getresponse().read().split()) == tokens
    return time.perf_counter() - began


def load(port, clients, tokens):
    began = time.perf_counter()
    latencies = list(clients.map(functools.partial(request, port), tokens))
    return Turn(time.perf_counter() - began, latencies)


def keep_loading(turn):
    shuffled_rounds({"unbroken": turn}, seconds=UNBROKEN_S)


def run_session(example, names, seconds, cpu):
    """The rounds, and the share of a core that each observer's own threads take."""
    rounds, background, tokens = [], {}, list(TOKENS)
    with contextlib.ExitStack() as stack:
        rivals = {name: stack.enter_context(Observed(name, serve, example, cpu)) for name in names}
        clients = stack.enter_context(ThreadPoolExecutor(len(TOKENS)))
        loads = {
            name: functools.partial(load, rival.wait_until_ready(), clients, tokens)
            for name, rival in rivals.items()
        }
        shuffled_rounds(loads, seconds=START_UP_S)
        for leaving, share in phases(names):
            deadline = time.monotonic() + seconds * share
            while time.monotonic() < deadline:
                random.shuffle(tokens)  # the same requests for all in a round
                rounds += shuffled_rounds(loads, count=1)
            for name in leaving:
                work = functools.partial(keep_loading, loads.pop(name))
                background[name] = rivals[name].background_share(work, lead_in=work)
                rivals[name].close()
    return rounds, background


def percentile(rounds, name, rank):
    latencies = [latency for one in rounds for latency in one[name].latencies]
    return statistics.quantiles(latencies, n=100, method="inclusive")[rank - 1]


def percentile_ratio(name, rank, sessions):
    rounds = [one for session in sessions for one in session]
    return percentile(rounds, name, rank) / percentile(rounds, "nothing", rank)


def throughput_ratio(name, rounds):
    return typical_ratio([(one["nothing"].seconds, one[name].seconds) for one in rounds])


def total_throughput_ratio(name, rounds):
    return sum(one["nothing"].seconds for one in rounds) / sum(one[name].seconds for one in rounds)


def measure(names, seconds):
    sys.path.append(str(EXAMPLES))
    import fastapi_server as example

    keep_freed_memory()
    example.step("warm-up", b"hello")
    ops_per_token = in_fork(count_ops, repeating(lambda: example.step("warm-up", b"a")), 10)
    example.forget("warm-up")
    gc.collect()
    gc.freeze()
    results = [run_session(example, *session) for session in plan(names, seconds, SESSION_S)]
    sessions = [rounds for rounds, _ in results]
    rounds = [one for session in sessions for one in session]
    speed = sum(TOKENS) / statistics.median(one["nothing"].seconds for one in rounds)
    p50, p99 = (1e3 * percentile(rounds, "nothing", rank) for rank in (50, 99))
    print(
        f"\nserver: {speed * ops_per_token:,.0f} ops/s, {speed:.0f} tokens/s, p50 {p50:.0f} ms and"
        f" p99 {p99:.0f} ms unobserved; {len(rounds)} rounds in {len(sessions)} sessions"
    )
    print(f"  {'':24}{'throughput':25}{'its plain total':25}{'p50':25}{'p99':25}background")
    for name in names[1:]:
        own = [
            [one for one in session if name in one] for session in sessions if name in session[0]
        ]
        estimates = [
            mean_of(ratio(name, session) for session in own)
            for ratio in (throughput_ratio, total_throughput_ratio)
        ]
        estimates += [
            jackknife(functools.partial(percentile_ratio, name, rank), own) for rank in (50, 99)
        ]
        line = f"  {TITLES[name]:24}" + "".join(f"{one:.3f}".ljust(25) for one in estimates)
        if any(shares := [background[name] for _, background in results if name in background]):
            line += f"{mean_of(shares):.2%} of a core"
        print(line.rstrip(), flush=True)
