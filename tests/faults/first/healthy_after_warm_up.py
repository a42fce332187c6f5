"""A training loop whose slow start, with a full collection, comes before its first step."""

import gc
import time

import contprof
from faults.harness import Case
from faults.training import learn, random_batch, warm_model

model, optimizer = warm_model()
case = Case(rounds=80)
contprof.start()
time.sleep(0.3)
gc.collect()
model(random_batch(8192))
for n in case.rounds:
    learn(model, optimizer, random_batch(512))
    case.lap(n)
contprof.dump()
case.finish()
