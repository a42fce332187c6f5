"""huggingface/transformers#27925.

Mechanism: every rank writes into one staging folder, and every rank then renames it. The first
rename succeeds. The slower rank finds no folder and dies, and its peer loses the connection.
Wanted: rank 1 died of FileNotFoundError in publish_checkpoint. Rank 0's error is an effect.
Settings: the defaults, with contprof.step(). Two Gloo ranks forked by a launcher.
"""

WANT = {"cause": ["crash", "dead"], "mentions": ["publish_checkpoint", "FileNotFoundError|ENOENT"]}
import multiprocessing
import os
import time

os.environ.update(WORLD_SIZE="2", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
import torch
import torch.distributed as dist

import contprof


def publish_checkpoint(staging, step):
    os.rename(staging, f"checkpoint-{step}")


def train(rank):
    os.environ["RANK"] = str(rank)
    contprof.start()
    store = "file://" + os.path.abspath("rendezvous")
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
    weights = torch.ones(64, 64)
    for step in range(1, 61):
        gradient = weights @ torch.randn(64, 64)
        dist.all_reduce(gradient)
        weights -= 1e-4 * gradient
        time.sleep(0.01)
        if step == 40:
            os.makedirs("staging", exist_ok=True)
            torch.save(torch.get_rng_state(), f"staging/rng-{rank}.pt")
            dist.barrier()
            time.sleep(0.2 * rank)  # Rank 1 has the slower path to the file system.
            publish_checkpoint("staging", step)
        contprof.step()


def launch():
    ranks = [multiprocessing.Process(target=train, args=[rank]) for rank in range(2)]
    for rank in ranks:
        rank.start()
    deadline = time.monotonic() + 8
    for rank in ranks:
        rank.join(max(0, deadline - time.monotonic()))
        rank.kill()
        rank.join()
        print("exit status", rank.exitcode)


contprof.start()
launch()
