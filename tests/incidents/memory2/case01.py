"""A recurrent state is carried from chunk to chunk of a stream without detach, so the graph of
the whole stream stays alive, under an address-space limit with the memory trigger armed.
"""

import os
import resource
import time

import torch

import contprof

WANT = {
    "cause": ["memory"],
    "mentions": ["advance_state", "leak|grown|grew|growing"],
    "never": ["OOM killer", "fragmentation"],
}


class Tracker(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.decay = torch.nn.Parameter(torch.full((1024,), 0.9))

    def advance_state(self, state, chunk):
        return torch.tanh(state * self.decay + chunk)


def stream(tracker):
    state = torch.zeros(640, 1024)
    for _ in range(345):
        state = tracker.advance_state(state, torch.randn(640, 1))
        state.abs().mean().item()
        contprof.step()
        time.sleep(0.042)


def set_budget(kind, extra_mib):
    field = "VmSize:" if kind == resource.RLIMIT_AS else "VmData:"
    with open("/proc/self/status") as status:
        used = next(int(line.split()[1]) for line in status if line.startswith(field))
    resource.setrlimit(kind, (used * 1024 + extra_mib * 2**20, resource.getrlimit(kind)[1]))


def main():
    tracker = Tracker()
    contprof.start()
    time.sleep(0.5)
    set_budget(resource.RLIMIT_AS, 930)
    contprof.trigger_on(memory=90)
    try:
        stream(tracker)
    except (MemoryError, RuntimeError):
        os._exit(0)


if __name__ == "__main__":
    main()
