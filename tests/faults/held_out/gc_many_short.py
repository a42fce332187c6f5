"""An evaluation inside one step collects after each of its many parts."""

import gc

import contprof
from faults.harness import Case, Fault
from faults.service import object_graph
from faults.training import learn, random_batch, warm_model


class Evaluator:
    def release_memory(self):
        gc.collect()

    def run(self, parts):
        for _ in range(parts):
            self.release_memory()


model, optimizer = warm_model()
case = Case(Fault("gc", "release_memory"))
history = object_graph(4)
parts = case.size(Evaluator().run, 10)
contprof.start()
for n in case.rounds:
    if n == case.bad:
        Evaluator().run(parts)
    learn(model, optimizer, random_batch())
    case.lap(n)
contprof.dump()
case.finish()
