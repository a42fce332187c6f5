"""Both persistent workers wait for an object store that pauses in the second epoch."""

import time

from torch.utils.data import DataLoader, Dataset

import contprof
from faults.harness import Case, Fault
from faults.training import learn, random_batch, warm_model


class Objects(Dataset):
    def __len__(self):
        return EPOCH

    def __getitem__(self, index):
        self.reads = getattr(self, "reads", 0) + 1
        self.get_object(is_paused=self.reads > EPOCH // 2 and index // 2 == (case.bad - EPOCH) // 2)
        return random_batch()

    def get_object(self, is_paused):
        time.sleep(case.ms / 1e3 if is_paused else 0.001)


model, optimizer = warm_model()
case = Case(Fault("data_loader", "get_object"), rounds=80)
case.bad -= case.bad % 2
EPOCH = len(case.rounds) // 2
loader = DataLoader(Objects(), batch_size=None, num_workers=2, persistent_workers=True)
contprof.start()
for epoch in range(2):
    for n, batch in enumerate(loader, EPOCH * epoch):
        learn(model, optimizer, batch)
        case.lap(n)
contprof.dump()
case.finish()
