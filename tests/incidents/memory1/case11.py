"""Rollouts are moved to shared memory for a learner and the sender keeps them all, so shared
segments pile up. The process ends by SIGKILL.
"""

import os
import signal
import time

import torch

import contprof

WANT = {
    "cause": ["memory", "killed"],
    "mentions": ["shared memory|/dev/shm|shared-memory", "leak|grown|grew|growing"],
    "never": ["OOM killer", "fragmentation"],
    "bytes": 629_000_000,
}


def play_episode(policy):
    with torch.no_grad():
        return policy(torch.randn(1536, 8))


def publish(rollout):
    return rollout.share_memory_()


def main():
    contprof.start()
    policy = torch.nn.Linear(8, 512)
    outbox = []
    for _ in range(200):
        outbox.append(publish(play_episode(policy)))
        contprof.step()
        time.sleep(0.065)
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main()
