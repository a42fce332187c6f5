"""A training loop loses its CPU to other programs, so that all its ops look slow."""

import contprof
from faults.harness import Case, Fault
from faults.neighbours import Neighbours, pin
from faults.training import learn, random_batch, warm_model

model, optimizer = warm_model()
case = Case(Fault("cpu_starved", why="no function of this program is guilty"), rounds=30)
neighbours = Neighbours(12)
rows = case.size(lambda n: learn(model, optimizer, random_batch(n)), 2048, ms=40)
contprof.trigger_on(step_ms=170)
pin()
for n in case.rounds:
    if n == case.bad:
        neighbours.spin(case.ms)
    learn(model, optimizer, random_batch(rows))
    case.lap(n)
case.finish()
