"""A janitor thread runs a full collection while Flask serves a request."""

import gc
import time

from flask import Flask

from contprof.wsgi import Middleware
from faults.harness import LIMIT_MS, Case, Fault
from faults.service import answer, object_graph, on_cue, wsgi_get

app = Flask(__name__)


@app.get("/answer")
def view():
    return str(answer(case.random))


def sweep():
    time.sleep(0.001)
    gc.collect()


case = Case(Fault("gc", "sweep"))
index = object_graph(case.ms)
wsgi_get(app, "/answer", "warm-up")
app.wsgi_app = Middleware(app.wsgi_app, latency_ms=LIMIT_MS)
janitor = on_cue("janitor", sweep)
for n in case.rounds:
    with case.timed(n):
        if n == case.bad:
            janitor.set()
        wsgi_get(app, "/answer", f"r{n}")
case.finish()
