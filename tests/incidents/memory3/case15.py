"""An evaluation harness forks a scoring process for every checkpoint and never stops the
earlier ones. Each holds its own copy of a reference table, and the user asks for a dump.
"""

import multiprocessing
import time

import numpy as np

import contprof

WANT = {
    "cause": ["memory"],
    "mentions": ["load_references", "leak|grown|grew|growing"],
    "never": ["OOM killer"],
    "bytes": 990_000_000,
}


def load_references():
    return np.full((120_000, 256), 0.5, dtype=np.float32)


def score(connection):
    references = load_references()
    while True:
        row = connection.recv()
        connection.send(float(references[row].sum()))


def start_scorer():
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    context.Process(target=score, args=(theirs,), daemon=True).start()
    return ours


def main():
    contprof.start()
    scorers = []
    for step in range(290):
        if step % 35 == 20:
            scorers.append(start_scorer())
        if scorers:
            with contprof.span("score"):
                scorers[-1].send(step)
                scorers[-1].recv()
        time.sleep(0.045)
        contprof.step()
    contprof.dump()


if __name__ == "__main__":
    main()
