"""A thread scores text in pure Python. The loop loses the GIL at each op, for 5 ms at a time."""

import threading
import time

import contprof
from faults.harness import LIMIT_MS, Case, Fault
from faults.service import TEXT, on_cue
from faults.training import learn, random_batch, warm_model


def score_translations():
    end = time.monotonic() + case.ms / 1e3
    matches = 0
    while time.monotonic() < end and not stepped.is_set():
        for letter in TEXT:
            matches += letter == "e"


model, optimizer = warm_model(depth=16)
case = Case(Fault("gil", "score_translations"), rounds=40)
stepped = threading.Event()
scorer = on_cue("scorer", score_translations)
contprof.trigger_on(step_ms=LIMIT_MS)
for n in case.rounds:
    if n == case.bad:
        scorer.set()
    learn(model, optimizer, random_batch())
    case.lap(n)
    if n == case.bad:
        stepped.set()
case.finish()
