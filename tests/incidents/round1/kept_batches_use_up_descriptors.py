"""pytorch/pytorch#11201.

Mechanism: every tensor from a DataLoader worker lives in shared memory and keeps a file
descriptor open. An evaluation stores each batch's labels, until the process reaches its limit.
Wanted: evaluate died because the process ran out of file descriptors.
Settings: the defaults, with contprof.step(). The limit on open files is 256.
"""

import os
import resource
import tempfile
import time

import torch

import contprof

WANT = {
    "cause": ["crash", "data_loader", "dead"],
    "mentions": ["evaluate", "descriptor|open files|emfile|nofile|ulimit| fds"],
}


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 2000

    def __getitem__(self, index):
        return torch.randn(16), index % 10


def evaluate(model):
    guesses, truths = [], []
    for inputs, labels in torch.utils.data.DataLoader(Samples(), 4, num_workers=1):
        guesses.append(model(inputs).argmax(1))
        truths.append(labels)
        time.sleep(0.008)
        contprof.step()
    return (torch.cat(guesses) == torch.cat(truths)).float().mean()


if __name__ == "__main__":
    tempfile.tempdir = os.getcwd()
    torch.set_num_threads(1)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    contprof.start()
    print(evaluate(torch.nn.Linear(16, 10)))
