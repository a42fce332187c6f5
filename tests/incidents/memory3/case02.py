"""A contrastive trainer queues past embeddings as negatives, but each is the first token's view
of a whole hidden state, and sequences get longer as training goes on. It grows ever faster
towards its limit with the memory trigger armed.
"""

import collections
import resource
import time
from pathlib import Path

import torch

import contprof

WANT = {
    "cause": ["memory"],
    "mentions": ["encode_keys", "leak|grown|grew|growing"],
    "never": ["OOM killer"],
}


@torch.no_grad()
def encode_keys(table, tokens):
    return torch.nn.functional.embedding(tokens, table)


def allow_more(megabytes):
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    ceiling = int(fields["VmData"].split()[0]) * 1024 + megabytes * 10**6
    _, hard = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (ceiling, hard))


def main():
    table = torch.randn(5000, 256)
    head = torch.nn.Linear(256, 256)
    optimizer = torch.optim.SGD(head.parameters(), lr=0.01)
    negatives = collections.deque(maxlen=4096)
    contprof.start()
    allow_more(1250)
    contprof.trigger_on(memory=90)
    for step in range(280):
        tokens = torch.randint(5000, (16, 40 + step * 3 // 2))
        negatives.append(encode_keys(table, tokens)[:, 0])
        scores = head(negatives[-1]) @ negatives[step // 2].T
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(scores, torch.arange(16)).backward()
        optimizer.step()
        time.sleep(0.03)
        contprof.step()
    time.sleep(1.5)


if __name__ == "__main__":
    main()
