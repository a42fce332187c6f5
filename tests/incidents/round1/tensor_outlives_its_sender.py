"""pytorch/pytorch#45831.

Mechanism: a tensor on a queue is only a ticket, for which the receiver fetches a descriptor
from the sender. The actor sends its last rollouts and exits while the learner is saving, so the
learner finds nobody to ask.
Wanted: next_rollout failed to reach the actor's socket, as that process had already exited.
Settings: the defaults, with contprof.step().
"""

import os
import tempfile
import time

import torch
import torch.multiprocessing as multiprocessing

import contprof

WANT = {
    "cause": ["crash", "dead"],
    "mentions": ["next_rollout", "exited|had ended|has ended|gone|no longer|collect_rollouts"],
}


def collect_rollouts(rollouts):
    for _ in range(40):
        with contprof.span("rollout"):
            time.sleep(0.03)
            rollouts.put(torch.randn(8, 16))


def next_rollout(rollouts):
    return rollouts.get(timeout=5)


def save_policy(policy):
    torch.save(policy.state_dict(), "policy.pt")
    time.sleep(1.5)


def learn(rollouts):
    policy = torch.nn.Linear(16, 4)
    for step in range(40):
        policy(next_rollout(rollouts)).sum().backward()
        if step == 35:
            save_policy(policy)
        contprof.step()


if __name__ == "__main__":
    tempfile.tempdir = os.getcwd()
    torch.set_num_threads(1)
    contprof.start()
    queue = multiprocessing.Queue()
    multiprocessing.Process(target=collect_rollouts, args=(queue,), name="actor").start()
    learn(queue)
