"""An evaluation metric stores every full probability map until the end of the epoch. The user
asks for a dump.
"""

import time

import torch

import contprof

WANT = {
    "cause": ["memory"],
    "mentions": ["to_probabilities", "leak|grown|grew|growing"],
    "never": ["OOM killer", "shared memory"],
    "bytes": 734_000_000,
}


class Metric:
    def __init__(self):
        self.predictions = []

    def update(self, probabilities):
        self.predictions.append(probabilities)


def read_images():
    return torch.rand(2, 3, 128, 128)


def to_probabilities(logits):
    return torch.softmax(logits, dim=1)


def main():
    contprof.start()
    net = torch.nn.Conv2d(3, 20, 3, padding=1)
    metric = Metric()
    with torch.no_grad():
        for _ in range(280):
            metric.update(to_probabilities(net(read_images())))
            contprof.step()
            time.sleep(0.045)
    contprof.dump("checking on the evaluation")


if __name__ == "__main__":
    main()
