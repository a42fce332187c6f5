"""One task runs a model on the loop, inside a span of its own, while another streams tokens."""

import asyncio

import torch

import contprof
from faults.harness import LIMIT_MS, Case, Fault
from faults.service import tokenize


def rerank(layers):
    scores = torch.eye(512)
    for _ in range(layers):
        scores = scores @ scores


async def search():
    await asyncio.sleep(0.003)
    with contprof.span("search"):
        rerank(layers)


async def stream(n):
    with case.timed(n), contprof.span("stream", id=f"r{n}"):
        for _ in range(5):
            await asyncio.sleep(0.002)
            tokenize(3)


async def main():
    for n in case.rounds:
        await asyncio.gather(stream(n), *([search()] if n == case.bad else []))


torch.set_num_threads(1)
case = Case(Fault("event_loop", "rerank"))
layers = case.size(rerank, 8)
contprof.trigger_on(latency_ms=LIMIT_MS, span="stream")
asyncio.run(main())
case.finish()
