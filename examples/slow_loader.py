"""Every step of this training loop is slow for the same reason, so no rule fires."""

import time

import torch

import contprof


def decode_image():
    time.sleep(0.01)  # stands in for a slow decoder
    return torch.randn(64)


class Images(torch.utils.data.Dataset):
    def __len__(self):
        return 320

    def __getitem__(self, index):
        return decode_image()


def train():
    model = torch.nn.Linear(64, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    loader = torch.utils.data.DataLoader(Images(), batch_size=8, num_workers=1)
    for step, batch in enumerate(loader):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
        if step == 30:
            contprof.dump()


if __name__ == "__main__":
    train()
