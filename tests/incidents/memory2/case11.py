"""An audit table in an in-memory SQLite database is never pruned, so the library's pages grow
by malloc. The user asks for a dump.
"""

import sqlite3
import time

import contprof

WANT = {
    "cause": ["memory"],
    "mentions": ["write_audit|sqlite", "leak|grown|grew|growing"],
    "never": ["OOM killer", "shared memory"],
    "bytes": 620_000_000,
}


def make_rows(batch):
    return [(batch, f"{batch:05d}{i:05d}" * 130) for i in range(1400)]


def write_audit(db, rows):
    db.executemany("insert into audit values (?, ?)", rows)
    db.commit()


def main():
    contprof.start()
    db = sqlite3.connect(":memory:")
    db.execute("create table audit (batch integer, body text)")
    for batch in range(300):
        write_audit(db, make_rows(batch))
        contprof.step()
        time.sleep(0.04)
    contprof.dump("operator request")


if __name__ == "__main__":
    main()
