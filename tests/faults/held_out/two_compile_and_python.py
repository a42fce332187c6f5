"""A request with an odd shape both recompiles a model and formats a long report."""

import torch

import contprof
from faults.harness import LIMIT_MS, Case, Fault
from faults.service import answer
from faults.training import mlp, random_batch

model = mlp(depth=6)


@torch.compile(backend="aot_eager", dynamic=False)
def classify(batch):
    return model(batch).argmax(-1)


def infer(rows):
    with torch.no_grad():
        return classify(random_batch(rows))


def format_report(lines):
    width = 0
    for n in range(lines):
        width = max(width, len(f"{n:>10} {n / 7:.3f}"))


infer(64)
compiling = Fault("compile", "classify infer", why="what was compiled, or its caller")
case = Case(compiling, Fault("python", "format_report"))
lines = case.size(format_report, 20_000)
contprof.trigger_on(latency_ms=LIMIT_MS, span="request")
for n in case.rounds:
    with case.timed(n), contprof.span("request", id=f"r{n}"):
        answer(case.random)
        if n == case.bad:
            with case.charge(0):
                infer(65)
            with case.charge(1):
                format_report(lines)
        else:
            infer(64)
case.finish()
