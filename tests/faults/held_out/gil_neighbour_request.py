"""In a threaded Flask server, another route's regular expression holds the GIL."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

from flask import Flask

import contprof
from contprof.wsgi import Middleware
from faults.harness import Case, Fault
from faults.service import answer, wsgi_get

app = Flask(__name__)


def find_addresses(length):
    return re.findall(r"[a-z]+@", "a" * length)


@app.get("/scan")
def scan():
    time.sleep(0.001)
    return find_addresses(length)


@app.get("/answer")
def view():
    time.sleep(0.004)
    return str(answer(case.random))


def client(n):
    with case.timed(n):
        wsgi_get(app, "/answer", f"r{n}")


case = Case(Fault("gil", "find_addresses"))
length = case.size(find_addresses, 3000, power=2)
wsgi_get(app, "/answer", "warm-up")
app.wsgi_app = Middleware(app.wsgi_app)
with ThreadPoolExecutor(4) as pool:
    for n in case.rounds:
        reply = pool.submit(client, n)
        if n == case.bad:
            pool.submit(wsgi_get, app, "/scan", "scan").result()
        reply.result()
contprof.dump()
case.finish(request=f"r{case.bad}")
