"""Ranks on several hosts: network namespaces with a cable between them and no shared /dev/shm."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from support.child import wait_for
from support.namespaces import contained

SHIFT_S = 3600
SHIFTED_CLOCK = f"""
    #include <sys/syscall.h>
    #include <time.h>
    #include <unistd.h>
    int clock_gettime(clockid_t clock, struct timespec* time) {{
      int result = syscall(SYS_clock_gettime, clock, time);
      if (clock == CLOCK_REALTIME) time->tv_sec -= {SHIFT_S};
      return result;
    }}
    #include <pthread.h>
    #include <dlfcn.h>
    int pthread_cond_timedwait(pthread_cond_t* cond, pthread_mutex_t* mutex,
                               const struct timespec* at) {{
      struct timespec real = *at;
      if (real.tv_sec > 1000000000) real.tv_sec += {SHIFT_S};
      return ((typeof(pthread_cond_timedwait)*)dlsym(RTLD_NEXT, __func__))(cond, mutex, &real);
    }}
"""
TRAINING = """
    import torch, torch.distributed as dist

    def load_batch():
        while not os.path.exists("wake"):
            time.sleep(0.5)

    def train(phase):
        for _ in range(20):
            dist.all_reduce(torch.ones(8))
            contprof.step()
        open(f"{phase}-{rank}", "w")

    contprof.start(buffer="8MiB")
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    wait_for(lambda: 0 <= contprof.stats()["rank"]["clock_error_ns"] < 50e6)
    dist.barrier()
    # Only one host has a rule, so the other can learn of the hang only through the store.
    contprof.trigger_on(collective_timeout_s=2) if rank < 2 else None
    train("first")
    if rank == 3:
        load_batch()
    train("second")
    contprof.trigger_on(collective_timeout_s=2)
    wait_for(lambda: os.path.exists("cut"), 600)
    train("third")
"""


class Cable:
    def __init__(self):
        self.hosts = [f"contprof-{os.getpid()}-{n}" for n in range(2)]

    def __enter__(self):
        if (
            not shutil.which("ip")
            or subprocess.run(["ip", "netns", "add", self.hosts[0]]).returncode
        ):
            pytest.skip("this machine does not let tests make network namespaces")
        self.ip(0, "netns", "add", self.hosts[1], inside=False)
        self.ip(0, "link", "add", "cable", "type", "veth", "peer", "cable", "netns", self.hosts[1])
        for host in range(2):
            self.ip(host, "address", "add", f"192.0.2.{host + 1}/24", "dev", "cable")
            for device in ("lo", "cable"):
                self.ip(host, "link", "set", device, "up")
        return self

    def __exit__(self, *exc_info):
        for host in self.hosts:
            subprocess.run(["ip", "netns", "delete", host], check=False)

    def ip(self, host, *words, inside=True):
        subprocess.run(["ip", *["-n", self.hosts[host]] * inside, *words], check=True)


def explain(box, *inputs):
    return json.loads(box.fr_dump(*inputs, "--explain", "--json").stdout)["findings"][0]


def test_a_hang_is_dumped_on_both_hosts_and_a_cut_cable_leaves_local_dumps(box):
    script = box.script(TRAINING)
    (box.folder / "hosts").write_text("127.0.0.1 localhost\n192.0.2.1 host0\n192.0.2.2 host1\n")
    (box.folder / "nsswitch.conf").write_text("hosts: files\n")
    shim = box.library("shift.so", SHIFTED_CLOCK)
    with Cable() as cable:
        launchers = []
        for host in range(2):
            torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2"]
            torchrun += ["--nproc-per-node=2", f"--node-rank={host}", "--master-addr=192.0.2.1"]
            setup = f"mount -t tmpfs shm /dev/shm; hostname host{host}; "
            setup += "for name in hosts nsswitch.conf; do mount --bind $name /etc/$name; done"
            command = ["unshare", "--uts", *contained(*torchrun, script, setup=setup)]
            env = {"GLOO_SOCKET_IFNAME": "cable", "CONTPROF_RING_DIR": None}
            env |= {"LD_PRELOAD": shim} if host else {}
            launchers.append(
                box.launch("ip", "netns", "exec", cable.hosts[host], *command, env=env)
            )

        def dumps_when(count):
            def is_over():
                return any(launcher.popen.poll() is not None for launcher in launchers)

            wait_for(lambda: len(box.dumps()) >= count or is_over(), 120)
            assert not is_over(), [launcher.so_far().stderr for launcher in launchers]
            return set(box.dumps())

        first = dumps_when(4)
        dumps = {dump.header["rank"]["rank"]: dump for dump in map(box.read, first)}
        assert len({dump.trigger["incident"] for dump in dumps.values()}) == 1
        assert [dumps[rank].header["host"] for rank in range(4)] == ["host0"] * 2 + ["host1"] * 2
        assert [dumps[rank].trigger["kind"] for rank in (2, 3)] == ["peer"] * 2
        for rank, dump in dumps.items():
            clock = dump.header["rank"]
            truth_ns = SHIFT_S * 10**9 * (rank >= 2)
            assert abs(clock["clock_offset_ns"] - truth_ns) <= clock["clock_error_ns"] < 100e6
        finding = explain(box, box.dump_dir)
        assert (finding["rank"], finding["where"]["function"]) == (3, "load_batch")
        wait_for(lambda: all(p.so_far().stderr.count('"incident"') == 2 for p in launchers))
        assert explain(box, *sorted(box.folder.glob("logs/*.err")))["rank"] == 3

        (box.folder / "wake").touch()
        wait_for(lambda: len(list(box.folder.glob("second-*"))) == 4)
        cable.ip(0, "link", "set", "cable", "down")
        (box.folder / "cut").touch()
        later = [box.read(path) for path in dumps_when(8) - first]
        assert sorted(dump.header["rank"]["rank"] for dump in later) == [0, 1, 2, 3]
        assert len({dump.trigger["incident"] for dump in later}) == 1
        wait_for(lambda: "store does not answer" in launchers[1].so_far().stderr)


# These need a store and no process group, and so only the store's process imports torch.
STORE = """
    import torch.distributed as dist

    store = dist.TCPStore("127.0.0.1", 0, is_master=True)
    report(port=store.port)
    time.sleep(600)
"""
RANK = """
    from contprof import _store

    class TCPStore:
        host, port = "127.0.0.1", int(sys.argv[1])

    rank = int(sys.argv[2])
    contprof.start(job=f"host of {os.getpid()}", all_ranks=rank == 0)
    _store.connect(TCPStore(), rank, 3)
    wait_for(lambda: contprof.stats()["rank"]["store"] == "on")
    report(up=True)
    time.sleep(600)
"""


def test_other_triggers_reach_all_ranks_only_if_asked_and_a_frozen_store_delays_none(box):
    store = box.spawn(STORE)
    ranks = [box.spawn(RANK, str(store.value("port")), str(rank)) for rank in range(3)]
    for rank in ranks:
        rank.value("up")
    ranks[1].popen.send_signal(signal.SIGUSR2)
    wait_for(box.dumps)
    ranks[0].popen.send_signal(signal.SIGUSR2)
    wait_for(lambda: len(box.dumps()) == 4)
    alone, *together = map(box.read, box.dumps())
    assert len({dump.trigger["incident"] for dump in together} - {alone.trigger["incident"]}) == 1
    assert together[-1].trigger["reason"].startswith("rank 0: signal in ")
    assert store.so_far().stderr == ""

    store.popen.send_signal(signal.SIGSTOP)
    ranks[0].popen.send_signal(signal.SIGUSR2)
    wait_for(lambda: len(box.dumps()) == 5)
    wait_for(lambda: ranks[0].so_far().warnings)
    store.popen.send_signal(signal.SIGCONT)
    wait_for(lambda: len(box.dumps()) == 7)


def connections_to(port):
    found = psutil.net_connections("tcp")
    return {one.laddr for one in found if one.status == "ESTABLISHED" and one.raddr.port == port}


def test_a_host_keeps_one_connection_through_a_timeout_and_hands_it_on(box):
    store = box.spawn(STORE)
    port = store.value("port")
    torchs_own = connections_to(port)
    ranks = []
    for rank in (2, 1, 0):
        ranks.append(box.spawn(RANK, str(port), str(rank)))
        ranks[-1].value("up")
    ours = connections_to(port) - torchs_own
    assert len(ours) == 1

    store.popen.send_signal(signal.SIGSTOP)
    ranks[2].popen.send_signal(signal.SIGUSR2)
    wait_for(lambda: ranks[2].so_far().warnings)
    store.popen.send_signal(signal.SIGCONT)
    wait_for(lambda: len(box.dumps()) == 3)
    assert connections_to(port) - torchs_own == ours

    ranks[0].kill()
    wait_for(lambda: len(connections_to(port) - torchs_own - ours) == 1)
    ranks[2].popen.send_signal(signal.SIGUSR2)
    wait_for(lambda: len(box.dumps()) == 5)


def test_something_that_is_no_store_harms_nobody(box):
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = RANK.replace('== "on"', '== "off: it does not answer"').replace(
            "time.sleep(600)", ""
        )
        rank = box.spawn(code, str(server.getsockname()[1]), "1")
        with server.accept()[0] as connection:
            connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            assert rank.wait().stderr == ""


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({"RANK": 2, "WORLD_SIZE": 8, "SLURM_PROCID": 0, "SLURM_NTASKS": 2}, [2, 8]),
        ({"OMPI_COMM_WORLD_RANK": 1, "OMPI_COMM_WORLD_SIZE": 4}, [1, 4]),
        ({"PMI_RANK": 3, "PMI_SIZE": 4}, [3, 4]),
        ({"SLURM_PROCID": 5, "SLURM_NTASKS": 16}, [5, 16]),
        ({"RANK": 0, "WORLD_SIZE": 1, "SLURM_PROCID": 5, "SLURM_NTASKS": 16}, None),
        ({"RANK": -1, "WORLD_SIZE": "four"}, None),
    ],
)
def test_the_rank_comes_from_the_launcher(box, env, expected):
    box.launch(sys.executable, box.script("contprof.start(); contprof.dump()"), env=env).wait()
    rank = box.read().header["rank"]
    assert (rank and [rank["rank"], rank["world_size"]]) == expected
