"""open-mmlab/mmdetection#6495.

Mechanism: each logged value gets an all_reduce of its own. Rank 1 has a batch without objects,
and so one value fewer. It goes on to the gradients while rank 0 waits for the last value. The
gradients have their own group here, since Gloo would abort where NCCL hangs.
Wanted: rank 0 waits in average_log_values for an all_reduce that rank 1 has left out.
Settings: collective_timeout_s=2, with contprof.step(). Two Gloo ranks forked by a launcher.
"""

WANT = {
    "cause": ["skipped", "mismatch", "cycle", "deadlock", "collective"],
    "mentions": [
        "average_log_values",
        "all_reduce|allreduce",
        "rank 1|ranks 0 and 1|ranks 0-1|ranks 0, 1",
    ],
}
import multiprocessing
import os
import time
from pathlib import Path

os.environ.update(WORLD_SIZE="2", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
import torch
import torch.distributed as dist

import contprof


def average_log_values(values):
    for value in values.values():
        dist.all_reduce(value)
    return {name: value.item() / 2 for name, value in values.items()}


def sync_gradients(model, group):
    for parameter in model.parameters():
        dist.all_reduce(parameter.grad, group=group)


def train(rank):
    os.environ["RANK"] = str(rank)
    contprof.trigger_on(collective_timeout_s=2)
    store = "file://" + os.path.abspath("rendezvous")
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
    gradients = dist.new_group([0, 1])
    model = torch.nn.Linear(32, 4)
    for step in range(40):
        if step == 30:
            Path("warmed-up").touch()
        scores = model(torch.randn(8, 32))
        loss = scores.square().mean()
        values = {"loss": loss.detach().clone(), "top_score": scores.detach().max()}
        has_objects = (rank, step) != (1, 30)
        if has_objects:
            values["box_accuracy"] = (scores > 0).float().mean()
        average_log_values(values)
        model.zero_grad()
        loss.backward()
        sync_gradients(model, gradients)
        time.sleep(0.01)
        contprof.step()


def launch():
    ranks = [multiprocessing.Process(target=train, args=[rank]) for rank in range(2)]
    for rank in ranks:
        rank.start()
    deadline = time.monotonic() + 5
    while time.monotonic() < deadline and not Path("warmed-up").exists():
        time.sleep(0.1)
    time.sleep(4)
    contprof.stop()
    for rank in ranks:
        rank.kill()
    for rank in ranks:
        rank.join()


contprof.start()
launch()
