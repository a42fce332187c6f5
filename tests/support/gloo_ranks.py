"""For snippets: ranks forked from one process, which spares each its own `import torch`."""

import datetime
import os
import sys
import traceback

import torch
import torch.distributed as dist

import contprof


def join_group(rank, world_size, timeout_s=120, name="store"):
    timeout = datetime.timedelta(seconds=timeout_s)
    store = dist.FileStore(name, world_size)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=world_size, timeout=timeout)


def run_ranks(world_size, body):
    """Runs `body(rank)` in each, with dumps in a folder of its own. Returns their statuses.

    Each is a job of its own with its own ring folder, so none dumps because another did.
    """
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    pids = []
    for rank in range(world_size):
        pids.append(os.fork())
        if pids[-1] != 0:
            continue
        os.environ["CONTPROF_DUMP_DIR"] += f"/{rank}"
        os.environ["CONTPROF_RING_DIR"] += f"/{rank}"
        os.mkdir(os.environ["CONTPROF_RING_DIR"])
        try:
            body(rank)
            contprof.stop()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            sys.stderr.flush()
            os._exit(1)
    return [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in pids]
