"""A DataLoader's worker crashes in native code, and the program dies without saying where."""

import ctypes

import torch


def decode_image(index):
    if index == 50:
        ctypes.string_at(0)  # stands in for a decoder that meets a damaged file
    return torch.randn(16)


class Images(torch.utils.data.Dataset):
    def __len__(self):
        return 100

    def __getitem__(self, index):
        return decode_image(index)


def train():
    for batch in torch.utils.data.DataLoader(Images(), batch_size=4, num_workers=1):
        batch.sum()


if __name__ == "__main__":
    train()
