"""One request misses its stop token, and runs the same short ops many more times."""

import torch

import contprof
from faults.harness import LIMIT_MS, Case, Fault
from faults.service import tokenize


def decode(steps):
    state = torch.ones(192, 256)
    for _ in range(steps):
        state = torch.mm(state, weights)


weights = torch.eye(256)
torch.set_num_threads(1)
case = Case(Fault("op", "decode", ops="aten::mm"))
runaway = case.size(decode, 50)
contprof.trigger_on(latency_ms=LIMIT_MS, span="request")
for n in case.rounds:
    with case.timed(n), contprof.span("request", id=f"r{n}"):
        tokenize(10)
        decode(runaway if n == case.bad else case.random.randint(10, 16))
case.finish()
