"""For torchrun: trains with DDP and subgroups on Gloo, with one fault after another in rank 2.

Importing torch is most of a start, so each fault but the last runs in a fork of the worker, with a
store, groups and a recorder of its own. Arguments: NAME:PORT for each.
"""

import ctypes
import os
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import contprof
from support.child import wait_for

RANK = int(os.environ["RANK"])
STEPS = 30


def load_batch(fault):
    if fault == "sleep":
        time.sleep(600)  # at: sleep
    if fault == "gil":
        ctypes.PyDLL(None).sleep(600)  # at: gil
    if fault == "kill":
        time.sleep(0.5), os.kill(os.getpid(), signal.SIGKILL)  # at: kill
    if fault == "straggler":
        time.sleep(0.2)  # at: straggler
    time.sleep(0.03)
    return torch.ones(4, 16)


def train(scenario):
    contprof.start(dump_dir=f"{scenario}/dumps", ring_dir=f"{scenario}/rings", job=scenario)
    dist.init_process_group("gloo")
    pair = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3])][RANK // 2]
    model = DistributedDataParallel(torch.nn.Linear(16, 16))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    rule = contprof.trigger_on(collective_timeout_s=60)
    for step in range(STEPS):
        has_come = scenario == "straggler" or step == STEPS - 1
        fault = scenario if RANK == 2 and has_come else None
        if step == STEPS - 1 and scenario not in ("healthy", "straggler"):
            rule.remove()
            contprof.trigger_on(collective_timeout_s=3)
        loss = model(load_batch(fault)).sum()
        if fault != "skip":
            dist.all_reduce(loss.detach().clone(), group=pair)
        loss.backward()  # at: skip
        optimizer.step()
        dist.all_reduce(torch.ones(32 if fault == "size" else 64))  # at: size
    Path(scenario, f"finished-{RANK}").touch()
    if RANK == 0 and scenario in ("healthy", "straggler"):
        wait_for(lambda: len(list(Path(scenario).glob("finished-*"))) == 4)
        contprof.dump()
    time.sleep(600)


torch.set_num_threads(1)
torch.optim.SGD([torch.ones(1)])  # which imports much more
*forked, last = (argument.split(":") for argument in sys.argv[1:])
for name, port in forked:
    if (child := os.fork()) == 0:
        os.environ |= {"MASTER_PORT": port, "TORCHELASTIC_USE_AGENT_STORE": "False"}
        train(name)
    wait_for(Path(name, "over").exists, 600)
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    Path(name, f"gone-{RANK}").touch()
    wait_for(Path(name, "next").exists, 600)
train(last[0])
