"""A pre-fork server loads a catalogue of Python objects, and its two forked workers look
entries up. They allocate nothing, yet each gradually copies the catalogue's pages. The parent
asks for a dump.
"""

import multiprocessing
import time

import contprof

WANT = {
    "cause": ["memory"],
    "mentions": ["copied|copy-on-write", "worker|fork"],
    "never": ["OOM killer", "fragmentation"],
    "bytes": 830_000_000,
}


def load_catalogue():
    return [(b"%08d" % i * 40, i * 0.5) for i in range(900_000)]


def lookup_loop(catalogue, pipe):
    while (start := pipe.recv()) is not None:
        pipe.send(sum(len(text) * cost for text, cost in catalogue[start : start + 3000]))


def main():
    catalogue = load_catalogue()
    contprof.start()
    context = multiprocessing.get_context("fork")
    pipes, workers = [], []
    for _ in range(2):
        ours, theirs = context.Pipe()
        pipes.append(ours)
        workers.append(context.Process(target=lookup_loop, args=(catalogue, theirs), daemon=True))
        workers[-1].start()
    for request in range(300):
        for pipe in pipes:
            pipe.send(request * 3000)
            pipe.recv()
        contprof.step()
        time.sleep(0.042)
    contprof.dump("the box is filling up")
    time.sleep(1)
    for pipe, worker in zip(pipes, workers, strict=True):
        pipe.send(None)
        worker.join()


if __name__ == "__main__":
    main()
