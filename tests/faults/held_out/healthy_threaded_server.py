"""Flask on four threads. Asked about an ordinary request, which waits 150 ms like all others."""

import time
from concurrent.futures import ThreadPoolExecutor

from flask import Flask

import contprof
from contprof.wsgi import Middleware
from faults.harness import Case
from faults.service import tokenize, wsgi_get

app = Flask(__name__)


@app.get("/answer")
def view():
    time.sleep(case.random.uniform(0.14, 0.16))
    return str(tokenize(10))


def client(n):
    with case.timed(n):
        wsgi_get(app, "/answer", f"r{n}")


case = Case(rounds=40)
wsgi_get(app, "/answer", "warm-up")
app.wsgi_app = Middleware(app.wsgi_app)
with ThreadPoolExecutor(4) as pool:
    list(pool.map(client, case.rounds))
contprof.dump()
case.finish(request=f"r{case.bad}")
