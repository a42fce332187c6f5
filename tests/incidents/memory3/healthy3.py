"""A feature store in an in-memory SQLite database keeps only its newest rows, so it grows for
four seconds and then reuses its pages.
"""

import resource
import sqlite3
import time
from pathlib import Path

import contprof

WANT = {"dumps": 0}


def allow_more(megabytes):
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    ceiling = int(fields["VmData"].split()[0]) * 1024 + megabytes * 10**6
    _, hard = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (ceiling, hard))


def main():
    store = sqlite3.connect(":memory:")
    store.execute("CREATE TABLE features (id INTEGER PRIMARY KEY, vector BLOB)")
    contprof.start()
    time.sleep(0.5)
    allow_more(800)
    contprof.trigger_on(memory=90)
    for step in range(290):
        with store:
            store.executemany("INSERT INTO features VALUES (NULL, ?)", [(bytes(8000),)] * 300)
            store.execute("DELETE FROM features WHERE id <= ?", ((step - 80) * 300,))
        time.sleep(0.04)
        contprof.step()


if __name__ == "__main__":
    main()
