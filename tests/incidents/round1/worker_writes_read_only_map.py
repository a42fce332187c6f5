"""pytorch/pytorch#46741.

Mechanism: a dataset wraps rows of a read-only memory map in tensors, which do not know that
they are read-only. A rare row needs clipping, that is done in place, and the worker faults.
Wanted: the DataLoader worker died of SIGSEGV in clip_outliers. The parent's error only follows.
Settings: the defaults, with contprof.step().
"""

import os
import resource
import tempfile
import time

import numpy as np
import torch

import contprof

WANT = {
    "cause": ["crash", "dead", "killed", "data_loader"],
    "mentions": ["clip_outliers", "sigsegv|segmentation|segfault|signal 11"],
}


def clip_outliers(row):
    if row.max() > 5:
        row.clamp_(max=5)
    return row


class Features(torch.utils.data.Dataset):
    def __init__(self, path):
        self.rows = np.load(path, mmap_mode="r")

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return clip_outliers(torch.from_numpy(self.rows[index]))


def train():
    model = torch.nn.Linear(32, 1)
    for batch in torch.utils.data.DataLoader(Features("features.npy"), 4, num_workers=1):
        model(batch).sum().backward()
        time.sleep(0.02)
        contprof.step()


if __name__ == "__main__":
    tempfile.tempdir = os.getcwd()
    torch.set_num_threads(1)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    features = np.ones((400, 32), np.float32)
    features[201, 7] = 90
    np.save("features.npy", features)
    contprof.start()
    train()
