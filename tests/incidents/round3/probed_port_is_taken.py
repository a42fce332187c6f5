"""verl-project/verl#6677 (explained in #7230 and #7504).

Mechanism: a port is found by binding a probe and closing it, and is bound for real only later.
Two rollout engines end up with the same number, and the slower one dies of EADDRINUSE.
Wanted: an engine died of an OSError in open_rendezvous. The driver only saw its pipe close.
Settings: the defaults.
"""

WANT = {"cause": ["crash", "dead"], "mentions": ["open_rendezvous", "OSError|EADDRINUSE|in use"]}
import multiprocessing as mp
import socket
import time

import contprof


def probe_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def open_rendezvous(port):
    listener = socket.socket()
    listener.bind(("127.0.0.1", port))
    listener.listen()
    return listener


def engine(pipe, port):
    contprof.start()
    with contprof.span("init_engine"):
        time.sleep(0.2)
        listener = open_rendezvous(port)
    pipe.send("ready")
    while prompt := pipe.recv():
        with contprof.span("generate"):
            pipe.send(sum(i * i for i in range(prompt)))
    listener.close()


def add_engine(port):
    ours, theirs = mp.Pipe()
    mp.get_context("spawn").Process(target=engine, args=(theirs, port)).start()
    theirs.close()
    ours.recv()
    return ours


def main():
    contprof.start()
    port = probe_port()
    first = add_engine(port)
    try:
        for _ in range(25):
            first.send(200_000)
            first.recv()
            contprof.step()
        with contprof.span("scale_out"):
            add_engine(port)
    finally:
        first.send(None)


if __name__ == "__main__":
    main()
