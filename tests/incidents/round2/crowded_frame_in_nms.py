"""ultralytics/yolov5#9268.

Mechanism: now and then a frame has thousands of boxes above the confidence threshold. Suppression
compares each kept box with all that remain, so that frame takes far longer than the others.
Wanted: the extra time is computation in suppress_overlaps, not the model.
Settings: latency_ms=300 on the span "frame".
"""

WANT = {"cause": ["python", "op"], "mentions": ["suppress_overlaps|overlap_ratios"]}
import os
import time

os.environ["OMP_NUM_THREADS"] = "1"
import numpy as np

import contprof


def overlap_ratios(box, others):
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    shared = sides.clip(min=0).prod(1)
    areas = (others[:, 2:] - others[:, :2]).prod(1)
    return shared / (areas + (box[2:] - box[:2]).prod() - shared)


def suppress_overlaps(boxes, scores):
    remaining, kept = boxes[np.argsort(-scores)], []
    while len(remaining):
        best, others = remaining[0], remaining[1:]
        kept.append(best.tolist())
        remaining = others[overlap_ratios(best, others) < 0.45]
    return kept


def detect(model, candidates):
    np.tanh(np.random.rand(400, 256) @ model)
    corners = np.random.rand(candidates, 2) * 1280
    return suppress_overlaps(np.hstack([corners, corners + 12]), np.random.rand(candidates))


detector = np.random.rand(256, 256)
detect(detector, 20)
contprof.trigger_on(latency_ms=300, span="frame")
for number in range(50):
    with contprof.span("frame", id=f"f{number}"):
        detect(detector, 5000 if number == 40 else 20)
    time.sleep(0.02)
time.sleep(1.5)
