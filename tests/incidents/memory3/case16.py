"""A server with plain attention gets one prompt fifty times longer than usual. Its square
matrix of scores takes the process close to its limit for a few seconds, with the memory trigger
armed.
"""

import random
import resource
import time
from pathlib import Path

import torch

import contprof

WANT = {
    "cause": ["memory"],
    "mentions": ["attention_scores", "spike|at once|sudden"],
    "never": ["OOM killer", "fragmentation"],
    "bytes": 1_325_000_000,
}


def attention_scores(tokens):
    return tokens @ tokens.T


@torch.inference_mode()
def attend(tokens):
    scores = attention_scores(tokens)
    outputs = []
    for rows in scores.split(128):
        outputs.append(rows.sigmoid_() @ tokens)
        time.sleep(0.02)
    return torch.cat(outputs)


def allow_more(megabytes):
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    ceiling = int(fields["VmData"].split()[0]) * 1024 + megabytes * 10**6
    _, hard = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (ceiling, hard))


def main():
    attend(torch.randn(256, 8))
    contprof.start()
    time.sleep(0.5)
    allow_more(1400)
    contprof.trigger_on(memory=90)
    for request in range(170):
        length = 18_200 if request == 150 else random.randrange(260, 380)
        with contprof.span("prefill"):
            attend(torch.randn(length, 8))
        contprof.step()


if __name__ == "__main__":
    main()
