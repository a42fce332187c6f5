"""mosaicml/streaming#383.

Mechanism: in a DataLoader's worker, a thread fetches samples while it is less than `lookahead`
in front of the reader, and the reader waits for each sample to be fetched. With a lookahead of 0,
as the evaluation set has here, each polls for the other to move.
Wanted: the loop waits for the DataLoader, whose worker polls in wait_for_sample or fetch_ahead.
Settings: stall_s=2.
"""

WANT = {
    "cause": ["data_loader", "blocked", "deadlock"],
    "mentions": ["wait_for_sample|fetch_ahead"],
}
import threading
import time

import torch
from torch.utils.data import DataLoader, IterableDataset

import contprof


class Stream(IterableDataset):
    def __init__(self, size, lookahead):
        self.size = size
        self.lookahead = lookahead
        self.fetched = 0
        self.consumed = 0

    def fetch_ahead(self):
        while self.fetched < self.size:
            if self.fetched - self.consumed < self.lookahead:
                self.fetched += 1
            else:
                time.sleep(0.007)

    def wait_for_sample(self, index):
        deadline = time.monotonic() + 4  # Only so that the case ends.
        while self.fetched <= index and time.monotonic() < deadline:
            time.sleep(0.007)
        return self.fetched > index

    def __iter__(self):
        threading.Thread(target=self.fetch_ahead, daemon=True).start()
        while self.consumed < self.size and self.wait_for_sample(self.consumed):
            self.consumed += 1
            yield torch.randn(128)


def main():
    contprof.trigger_on(stall_s=2)
    torch.set_num_threads(1)
    model = torch.nn.Linear(128, 128)
    for batch in DataLoader(Stream(240, lookahead=16), batch_size=8, num_workers=1):
        model(batch).square().mean().backward()
        contprof.step()
    with contprof.span("evaluation"), torch.no_grad():
        loader = DataLoader(Stream(64, lookahead=0), batch_size=8, num_workers=1)
        print("batches evaluated:", len([model(batch) for batch in loader]))


if __name__ == "__main__":
    main()
