"""A request hands its image to an idle model thread, where a huge one makes a convolution slow."""

from concurrent.futures import ThreadPoolExecutor

import torch

import contprof
from faults.harness import LIMIT_MS, Case, Fault


def extract_features(rows):
    return torch.nn.functional.conv2d(image[:, :, :rows], kernel)


def serve(rows):
    return model_thread.submit(extract_features, rows).result()


torch.set_num_threads(1)
image, kernel = torch.ones(1, 16, 12_000, 128), torch.ones(32, 16, 21, 21)
CONVOLUTION = "aten::conv2d aten::convolution aten::_convolution aten::mkldnn_convolution"
case = Case(Fault("op", "extract_features", ops=CONVOLUTION))
huge = case.size(extract_features, 300)
model_thread = ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(1,))
serve(40)
contprof.trigger_on(latency_ms=LIMIT_MS, span="request")
for n in case.rounds:
    with case.timed(n), contprof.span("request", id=f"r{n}"):
        serve(huge if n == case.bad else 40)
case.finish()
