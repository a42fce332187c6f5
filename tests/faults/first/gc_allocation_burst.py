"""A step keeps so many new lists that automatic collections take most of its time."""

import contprof
from faults.harness import Case, Fault
from faults.service import answer


def load_annotations(count):
    return [[[], []] for _ in range(count)]


case = Case(Fault("gc", "load_annotations"))
contprof.start()
for n in case.rounds:
    answer(case.random)
    if n == case.bad:
        with case.charge_collections():
            annotations = load_annotations(int(case.ms * 1200))
    contprof.step()
    case.lap(n)
contprof.dump(reason="one step was slow")
case.finish()
