"""The cost of recording a torch op, beside an empty callback and torch.profiler.

Single timings vary by more than these effects. So each round runs every observer once, in a
shuffled order, and the result is the median of the differences within rounds.
"""

import argparse
import contextlib
import ctypes
import inspect
import os
import random
import statistics
import tempfile
import time
from pathlib import Path

os.environ.setdefault("KINETO_LOG_LEVEL", "6")

import torch
from transformers import GPT2Config, GPT2LMHeadModel

import contprof

EMPTY_CALLBACK = Path(__file__).parents[2] / "build/release/tests/libempty_callback.so"


def add_loop():
    a = torch.zeros(1)

    def run():
        for _ in range(10_000):
            a.add_(a)

    return run


def decode():
    config = GPT2Config(
        n_layer=4, n_embd=64, n_head=4, vocab_size=256, bos_token_id=None, eos_token_id=None
    )
    model = GPT2LMHeadModel(config).eval()

    parameters = inspect.signature(model.forward).parameters
    keyword = "cache" if "cache" in parameters else "past_key_values"

    @torch.inference_mode()
    def run():
        token, cache = torch.tensor([[1]]), None
        for _ in range(6):
            output = model(token, use_cache=True, **{keyword: cache})
            token, cache = output.logits[:, -1:].argmax(-1), getattr(output, keyword)

    return run


@contextlib.contextmanager
def empty_callback():
    switch = ctypes.CDLL(str(EMPTY_CALLBACK)).set_empty_callback
    switch.restype = ctypes.c_bool
    assert switch(True)
    yield
    switch(False)


@contextlib.contextmanager
def recorder(**options):
    # A small ring starts quickly, which keeps a round short. An op costs the same in any.
    contprof.start(buffer="8MiB", **options)
    yield
    contprof.stop()


OBSERVERS = {
    "nothing": contextlib.nullcontext,
    "empty callback": empty_callback,
    "contprof": recorder,
    "torch.profiler": torch.profiler.profile,
}


def thread_ns(work):
    work()  # meanwhile the ring's pages are touched, and cooled caches warm up
    started = time.thread_time_ns()
    work()
    return time.thread_time_ns() - started


def median_with_interval(values):
    """With its 95% confidence interval, from order statistics."""
    ordered = sorted(values)
    below = max(round(len(ordered) / 2 - 0.98 * len(ordered) ** 0.5), 1) - 1
    return statistics.median(ordered), ordered[below], ordered[-1 - below]


def measure_sizes(work):
    """Ops in one run, and bytes for each in the ring and in a dump."""
    runs = 50
    with tempfile.TemporaryDirectory() as folder, recorder(dump_dir=folder):
        for _ in range(runs):
            work()
        lanes = contprof.stats()["lanes"]
        ops = lanes["detail"]["events"]
        return ops / runs, lanes["detail"]["bytes"] / ops, contprof.dump().stat().st_size / ops


def report(name, work, rounds):
    ops, ring_bytes, dump_bytes = measure_sizes(work)
    times = {observer: [] for observer in OBSERVERS}
    shuffle = random.Random(1).sample
    for _ in range(rounds):
        for observer in shuffle(list(OBSERVERS), len(OBSERVERS)):
            with OBSERVERS[observer]():
                times[observer].append(thread_ns(work))

    bare = times.pop("nothing")
    bare_ns = statistics.median(bare) / ops
    print(f"\n{name}: {ops:,.0f} ops a run, {1e9 / bare_ns:,.0f} ops/s unobserved")
    added = {}
    for observer, observed in times.items():
        differences = [(ns - base) / ops for ns, base in zip(observed, bare, strict=True)]
        added[observer], low, high = median_with_interval(differences)
        print(
            f"  {observer:<16}{added[observer]:+6.0f} ns/op  ({low:.0f} to {high:.0f})"
            f"  {added[observer] / bare_ns:6.1%}"
        )
    print(
        f"  contprof adds {added['contprof'] / added['torch.profiler']:.2f} of torch.profiler's "
        f"cost (target: 0.5), and {added['contprof'] / added['empty callback']:.2f} of the floor"
    )
    print(f"  {ring_bytes:.2f} bytes/op in the ring (target: 6), {dump_bytes:.2f} in a dump")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=600)
    rounds = parser.parse_args().rounds
    torch.set_num_threads(1)
    print(f"torch {torch.__version__}, thread CPU time, median of {rounds} rounds (95% interval)")
    report("a.add_(a) loop", add_loop(), rounds)
    report("decode", decode(), rounds)


if __name__ == "__main__":
    main()
