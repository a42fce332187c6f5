"""huggingface/datasets#3148 (mended by #4375).

Mechanism: remote reads go through an event loop on a background thread, which the parent has
started. A forked DataLoader worker inherits the loop but not the thread, so no read ever ends.
Wanted: the worker waits in read_remote_block for a thread that did not survive the fork.
Settings: stall_s=2, with contprof.step().
"""

WANT = {
    "cause": ["data_loader", "blocked", "deadlock", "dead"],
    "mentions": ["read_remote_block", "fork|future|only thread|no other thread"],
}
import asyncio
import multiprocessing
import os
import threading

os.environ["OMP_NUM_THREADS"] = "1"
import torch

import contprof

io_loop = asyncio.new_event_loop()


async def get_range(block):
    await asyncio.sleep(0.004)
    return [float(block)] * 16


def read_remote_block(block):
    return asyncio.run_coroutine_threadsafe(get_range(block), io_loop).result()


class RemoteStream(torch.utils.data.IterableDataset):
    def __iter__(self):
        for block in range(160):
            yield torch.tensor(read_remote_block(block))


def give_up():
    contprof.stop()
    for child in multiprocessing.active_children():
        child.kill()
    os._exit(0)


def train():
    model = torch.nn.Linear(16, 1)
    for workers in [0, 1]:
        if workers:
            threading.Timer(4.5, give_up).start()
        for batch in torch.utils.data.DataLoader(RemoteStream(), 4, num_workers=workers):
            model(batch).sum().backward()
            contprof.step()


contprof.trigger_on(stall_s=2)
threading.Thread(target=io_loop.run_forever, name="remote-io", daemon=True).start()
train()
