"""A batch job's one span spends its time in a comprehension with a linear search."""

import contprof
from faults.harness import Case, Fault
from faults.service import answer, look_up_cache


def remove_seen(count):
    seen = list(range(count))
    return [item for item in range(count, 2 * count) if item not in seen]


case = Case(Fault("python", "remove_seen"), rounds=1)
count = case.size(remove_seen, 1000, power=2)
contprof.start()
with case.timed(case.bad), contprof.span("job"):
    answer(case.random)
    with case.charge():
        remove_seen(count)
    look_up_cache(case.random)
contprof.dump()
case.finish()
