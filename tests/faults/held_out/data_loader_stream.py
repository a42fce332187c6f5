"""An iterable dataset, read in the loop's own thread, parses a shard's index in Python."""

from torch.utils.data import DataLoader, IterableDataset

import contprof
from faults.harness import Case, Fault
from faults.training import learn, random_batch, warm_model


def parse_index(lines):
    offset = 0
    for n in range(lines):
        offset += int(f"shard {n}".split()[1])
    return offset


class Stream(IterableDataset):
    def __iter__(self):
        for n in case.rounds:
            parse_index(long if n == case.bad else 300)
            yield random_batch()


model, optimizer = warm_model()
case = Case(Fault("data_loader", "parse_index"))
long = case.size(parse_index, 50_000)
contprof.start()
for n, batch in enumerate(DataLoader(Stream(), batch_size=None)):
    with contprof.span("update"):
        learn(model, optimizer, batch)
    contprof.step()
    case.lap(n)
contprof.dump()
case.finish()
