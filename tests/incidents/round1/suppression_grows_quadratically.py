"""pytorch/vision#1311.

Mechanism: boxes of all classes go through one suppression, each class shifted to a region of
its own. So every box is compared with every other, and one crowded image costs the square of
its box count.
Wanted: the extra time is torch ops under suppress_overlaps, not a wait.
Settings: latency_ms=300, with a span for each request.
"""

import time

import torch

import contprof

WANT = {"cause": ["op", "python"], "mentions": ["suppress_overlaps|overlap_matrix"]}


def overlap_matrix(some, boxes):
    low = torch.maximum(some[:, None, :2], boxes[None, :, :2])
    high = torch.minimum(some[:, None, 2:], boxes[None, :, 2:])
    return (high - low).clamp(min=0).prod(2)


def suppress_overlaps(boxes, classes):
    boxes = boxes + classes[:, None] * 1000
    kept = []
    for first in range(0, len(boxes), 250):
        shared = overlap_matrix(boxes[first : first + 250], boxes)
        kept.append(shared.tril(first - 1).amax(1) < 200)
    return torch.cat(kept)


def detect(count):
    corners = torch.rand(count, 2) * 600
    time.sleep(0.015)
    return torch.cat([corners, corners + 20], 1), torch.randint(80, (count,))


if __name__ == "__main__":
    torch.set_num_threads(1)
    suppress_overlaps(*detect(200))
    contprof.trigger_on(latency_ms=300)
    for number in range(50):
        with contprof.span("request", id=f"r{number}"):
            suppress_overlaps(*detect(6500 if number == 40 else 200))
    time.sleep(1.5)
