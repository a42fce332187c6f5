"""A replay buffer of fixed capacity fills for the first part of training and then overwrites
its oldest entries. The user asks for a dump long after it has filled.
"""

import collections
import random
import time

import torch

import contprof

WANT = {
    "cause": ["memory"],
    "mentions": ["observe_world", "level|plateau"],
    "never": ["OOM killer", "fragmentation"],
    "bytes": 677_000_000,
}


def observe_world(tick):
    return torch.full((4, 84, 84), float(tick % 255))


def learn(net, replay):
    batch = torch.stack([random.choice(replay)[0, 0] for _ in range(32)])
    net.zero_grad()
    net(batch).square().mean().backward()


def main():
    contprof.start()
    net, replay = torch.nn.Linear(84, 4), collections.deque(maxlen=6000)
    for number in range(370):
        for tick in range(30):
            replay.append(observe_world(number * 30 + tick))
        learn(net, replay)
        contprof.step()
        time.sleep(0.042)
    contprof.dump("is the agent leaking?")


if __name__ == "__main__":
    main()
