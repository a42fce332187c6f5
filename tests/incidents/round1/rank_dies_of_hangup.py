"""pytorch/pytorch#76894.

Mechanism: the terminal that started a job is closed, and a rank dies of SIGHUP. Its peer
then fails in all_reduce with a broken connection, which is the only traceback. Here the
launcher stands in for the terminal and sends the signal.
Wanted: rank 1 was ended by SIGHUP. Rank 0's error only follows.
Settings: the defaults, with contprof.step(). The launcher records too.
"""

import multiprocessing
import os
import signal
import time

import torch
import torch.distributed as dist

import contprof

WANT = {
    "cause": ["killed", "dead"],
    "mentions": ['rank 1|rank1|"rank": 1', "sighup|hangup|hang-up|signal 1|killed"],
}


def train(rank, under_way):
    os.environ.update(RANK=str(rank), WORLD_SIZE="2", GLOO_SOCKET_IFNAME="lo")
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    contprof.start()
    store = dist.FileStore(f"store-{os.getppid()}", 2)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2)
    model = torch.nn.Linear(32, 32)
    for step in range(200):
        model.zero_grad()
        model(torch.randn(8, 32)).sum().backward()
        time.sleep(0.02)
        dist.all_reduce(model.weight.grad)
        contprof.step()
        if step == 40:
            under_way.set()


def launch():
    under_way = multiprocessing.Event()
    ranks = [multiprocessing.Process(target=train, args=(i, under_way)) for i in range(2)]
    for rank in ranks:
        rank.start()
    under_way.wait(6)
    time.sleep(0.1)
    os.kill(ranks[1].pid, signal.SIGHUP)
    for rank in ranks:
        rank.join(4)
        rank.kill()
    time.sleep(1.5)
    print("exit codes", [rank.exitcode for rank in ranks])


if __name__ == "__main__":
    torch.set_num_threads(1)
    contprof.start()
    launch()
