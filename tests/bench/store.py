"""What the ranks' connections cost the program's own calls to its TCPStore.

Two real stores run side by side, and only one has contprof's ranks. Each rank is a process. A host
is an address on the loopback interface.
"""

import tempfile
import time
from datetime import timedelta
from pathlib import Path

import psutil
from bench.rounds import mean_of, ratio_of, shuffled_rounds
from torch.distributed import TCPStore

from support.sandbox import Sandbox

# Hosts, ranks on each, and the delay of a reverse look-up in seconds.
JOBS = [(12, 1, 1.5), (125, 8, 1.5), (1000, 1, 0)]
SECONDS = 30
SLOW_LOOK_UP = """
    #include <stdlib.h>
    #include <string.h>
    #include <unistd.h>
    int getnameinfo(void* a, int n, char* host, int h, char* port, int p, int flags) {
      usleep(atof(getenv("DELAY_S")) * 1e6);
      if (host) strncpy(host, "host", h);
      if (port) strncpy(port, "0", p);
      return 0;
    }
"""
STORE = """
    import resource, torch.distributed as dist

    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    store = dist.TCPStore("127.0.0.1", 0, is_master=True)
    store.set("key", "value")
    report(port=store.port)
    time.sleep(3600)
"""
RANKS = """
    from contprof import _native, _store

    class TCPStore:
        port = int(sys.argv[1])

    hosts, each = int(sys.argv[2]), int(sys.argv[3])
    reader, writer = os.pipe()
    for rank in range(hosts * each):
        if os.fork() == 0:
            TCPStore.host = f"127.1.{rank // each // 250}.{rank // each % 250 + 1}"
            _native.set_helper(True)
            contprof.start(buffer="1MiB", job=str(rank), sample_hz=0, counters=False, gpu="off")
            _store.connect(TCPStore(), rank, hosts * each)
            while contprof.stats()["rank"]["store"] != "on":
                time.sleep(2)
            os.write(writer, b".")
            time.sleep(3600)
    for _ in range(hosts * each):
        os.read(reader, 1)
    report(up=True)
    time.sleep(3600)
"""


def microseconds_for_get(client):
    began = time.perf_counter()
    for _ in range(100):
        client.get("key")
    return 1e4 * (time.perf_counter() - began)


def measure(box, hosts, each, delay_s):
    env = {"LD_PRELOAD": box.library("slow.so", SLOW_LOOK_UP), "DELAY_S": delay_s}
    stores = {name: box.spawn(STORE, env=env) for name in ("with", "without")}
    clients = {
        name: TCPStore("127.0.0.1", store.value("port"), timeout=timedelta(seconds=600))
        for name, store in stores.items()
    }
    server = psutil.Process(stores["with"].pid)
    descriptors, began = server.num_fds(), time.monotonic()
    ranks = box.spawn(RANKS, *map(str, (stores["with"].value("port"), hosts, each)))
    ranks.value("up", timeout_s=900)
    connected_s = time.monotonic() - began

    used_s = sum(server.cpu_times()[:2])
    time.sleep(SECONDS)
    load = (sum(server.cpu_times()[:2]) - used_s) / SECONDS
    turns = {name: lambda one=one: microseconds_for_get(one) for name, one in clients.items()}
    rounds = list(shuffled_rounds(turns, seconds=SECONDS))
    times = {name: [one[name] for one in rounds] for name in clients}
    print(
        f"{hosts} hosts of {each} ranks, look-ups of {delay_s} s: "
        f"{server.num_fds() - descriptors} connections in {connected_s:.0f} s, "
        f"{load:.1%} of the store's thread; get takes {mean_of(times['with']):.0f} us, "
        f"{ratio_of(times['with'], times['without']):.2f} times as long as without",
        flush=True,
    )


if __name__ == "__main__":
    for job in JOBS:
        with tempfile.TemporaryDirectory() as folder, Sandbox(Path(folder)) as sandbox:
            measure(sandbox, *job)
