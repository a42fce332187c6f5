"""A query that every request makes finds the database locked by another connection."""

import sqlite3
import threading

from contprof.wsgi import Middleware
from faults.harness import LIMIT_MS, Case, Fault
from faults.service import answer, wsgi_get


def load_quota():
    return database.execute("select count(*) from quota").fetchone()


def application(environ, start_response):
    load_quota()
    start_response("200 OK", [])
    return [b"%d" % answer(case.random)]


case = Case(Fault("blocked", "load_quota"))
database = sqlite3.connect("quota.db", isolation_level=None)
database.execute("create table quota (user)")
migration = sqlite3.connect("quota.db", isolation_level=None, check_same_thread=False)
app = Middleware(application, latency_ms=LIMIT_MS)
for n in case.rounds:
    if n == case.bad:
        migration.execute("begin exclusive")
        threading.Timer(case.ms / 1e3, migration.rollback).start()
    with case.timed(n):
        wsgi_get(app, "/answer", f"r{n}")
case.finish()
