"""bentoml/BentoML#5525 (mended by #5551).

Mechanism: the workers of a service share one SQLite file, with a rollback journal and a short
busy timeout. One keeps a write transaction open for longer than that, and the other dies.
Wanted: sqlite3's OperationalError in save_result.
Settings: the defaults.
"""

WANT = {"cause": ["crash", "dead"], "mentions": ["save_result", "OperationalError|locked"]}
import multiprocessing as mp
import sqlite3
import time

import contprof


def connect():
    return sqlite3.connect("results.db", timeout=1)


def save_result(database, task, value):
    with database:
        database.execute("insert into results values (?, ?)", (task, value))


def save_batch(database):
    with database:
        for task in range(1000, 1060):
            database.execute("insert into results values (?, ?)", (task, 0))
            time.sleep(0.05)


def online_worker(warm):
    contprof.start()
    database = connect()
    for task in range(150):
        with contprof.span("task", id=task):
            save_result(database, task, sum(range(100_000)))
        time.sleep(0.02)
        if task == 25:
            warm.set()


def batch_worker(warm):
    contprof.start()
    warm.wait(8)
    with contprof.span("batch_task"):
        save_batch(connect())


def main():
    contprof.start()
    database = connect()
    database.execute("create table results (task, value)")
    database.close()
    warm = mp.Event()
    workers = [mp.Process(target=run, args=(warm,)) for run in (online_worker, batch_worker)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


if __name__ == "__main__":
    main()
