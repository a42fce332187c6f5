"""One of two DataLoader workers decodes a huge image in Python."""

import torch
from torch.utils.data import DataLoader, Dataset

import contprof
from faults.harness import Case, Fault
from faults.training import WIDTH, learn, warm_model


def decode_image(pixels):
    checksum = 0
    for pixel in range(pixels):
        checksum = (checksum * 31 + pixel) % 65521
    return checksum


class Images(Dataset):
    def __len__(self):
        return len(case.rounds) * 8

    def __getitem__(self, index):
        decode_image(huge if index == case.bad * 8 else 500)
        return torch.randn(32, WIDTH)


model, optimizer = warm_model()
case = Case(Fault("data_loader", "decode_image"), rounds=70)
huge = case.size(decode_image, 200_000)
contprof.start()
for n, batch in enumerate(DataLoader(Images(), batch_size=8, num_workers=2)):
    learn(model, optimizer, batch)
    contprof.step()
    case.lap(n)
    if n == case.rounds[-1]:
        contprof.dump()
case.finish()
