"""What keeps a request waiting in a plain server: a proxy's queue, the event loop, a full pool."""

import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from contprof._serving.arrival import Arrival
from support import servers
from support.child import wait_for

APP = """
import asyncio, time
import anyio.to_thread, contprof, fastapi, torch
from contprof.asgi import Middleware

torch.set_num_threads(1)
app = fastapi.FastAPI()
app.add_middleware(Middleware)

@app.get("/quick")
async def quick():
    anyio.to_thread.current_default_thread_limiter().total_tokens = 3
    await asyncio.sleep(0.3)

@app.get("/model")
async def model():
    x, until = torch.ones(256, 256), time.monotonic() + 1.5
    while time.monotonic() < until:
        x @ x

def query_database():
    time.sleep(2)

@app.get("/report")
def report():
    query_database()

@app.get("/sync")
def sync():
    pass

@app.get("/dump")
async def dump():
    return str(contprof.dump())
"""


@pytest.fixture(scope="module")
def server(module_box):
    (module_box.folder / "waits.py").write_text(APP)
    with servers.uvicorn(module_box, "waits:app") as server:
        server.wait_until_up("/quick")
        for path in ["/quick"] * 3 + ["/sync"] * 10:
            server.request(path)
        yield server


def first_finding(server, box, request):
    path = json.loads(server.request("/dump").body)
    said = box.fr_dump(path, "--explain", "--json", "--request", request)
    return json.loads(said.stdout)["findings"][0]


def in_turn(server, *requests):
    with ThreadPoolExecutor(len(requests)) as pool:
        for path, name in requests:
            pool.submit(server.request, path, X_Request_Id=name)
            time.sleep(0.1)


def test_a_loop_that_ops_block_is_named_for_the_culprit_and_for_its_victim(server, box):
    in_turn(server, ("/quick", "victim"), ("/model", "culprit"))
    culprit, victim = (first_finding(server, box, name) for name in ("culprit", "victim"))
    assert "blocked the event loop" in culprit["summary"], culprit
    assert victim["cause"] == "event_loop" and "in model" in victim["summary"], victim


def test_a_full_pool_leads_to_what_its_threads_are_doing(server, box):
    in_turn(server, *(("/report", f"report{n}") for n in range(3)), ("/sync", "waiter"))
    finding = first_finding(server, box, "waiter")
    assert finding["cause"] == "queue" and "in query_database" in finding["summary"], finding


def test_time_before_the_application_counts(server, box):
    server.request("/sync", X_Request_Id="late", X_Request_Start=f"t={time.time() - 2:.3f}")
    finding = first_finding(server, box, "late")
    assert finding["cause"] == "queue" and finding["ms"] == pytest.approx(2000, rel=0.2)


def test_time_before_the_application_breaks_a_rule(box):
    (box.folder / "plain.py").write_text(
        "from contprof.wsgi import Middleware\n"
        "app = Middleware(lambda _, start: start('204 None', []) and [], latency_ms=1500)"
    )
    with servers.gunicorn(box, "plain:app") as server:
        wait_for(lambda: "Booting" in server.output)
        server.request("/")
        time.sleep(2)  # the start-up, in which no time counts, is then long over
        server.request("/", X_Request_Start=str(int((time.time() - 1.9) * 1000)))
        wait_for(box.dumps)
    assert "queued before it was served" in box.fr_dump(box.dump_dir, "--explain").stdout


@pytest.mark.parametrize(
    "form", ["t={s:.3f}", "{s:.6f}", "{ms:.0f}", "t={us:.0f}", "t={us:.0f} D=41"]
)
def test_each_proxys_way_to_write_the_time_is_read(form):
    s = time.time() - 3
    arrival = Arrival({"x-request-start": form.format(s=s, ms=s * 1e3, us=s * 1e6)})
    assert arrival.queued_s == pytest.approx(time.time() - s, abs=0.5)


def test_headers_that_make_no_sense_are_left_out():
    chance = random.Random(21)
    junk = ["".join(chance.choices("0123456789abcdef-.t=\n٣", k=n)) for n in range(80)]
    zeros = f"00-{0:032x}-{1:016x}-01"
    for text in [*junk, zeros, f"t={time.time() + 60}", f"{time.time() - 9999}", "nan", "1e400"]:
        arrival = Arrival({"x-request-start": text, "traceparent": text})
        assert (arrival.queued_s, arrival.traceparent) == (0, None)
