"""The middleware in servers with several processes."""

import os
import re
import signal
import time

import psutil
import pytest

from support import servers
from support.child import wait_for
from support.incidents import frames_during, spans, wait_for_incident
from support.perfetto_import import Perfetto

APP = """
    import prometheus_client.multiprocess
    import contprof.asgi, contprof.wsgi

    def answer(path):
        if path == "/slow":
            time.sleep(1.5)
        if path != "/metrics":
            return str(os.getpid()).encode()
        registry = prometheus_client.CollectorRegistry()
        prometheus_client.multiprocess.MultiProcessCollector(registry)
        return prometheus_client.generate_latest(registry)

    def wsgi_app(environ, start_response):
        start_response("200 OK", [])
        return [answer(environ["PATH_INFO"])]

    async def asgi_app(scope, receive, send):
        if scope["type"] == "http":
            await send({"type": "http.response.start", "status": 200})
            await send({"type": "http.response.body", "body": answer(scope["path"])})

    kind = os.environ["KIND"]
    app = getattr(contprof, kind).Middleware(globals()[kind + "_app"], route=lambda _, path: path)
    with contprof.span("loading"):
        time.sleep(1.1)
"""
SERVERS = {
    "uvicorn": (servers.uvicorn, "asgi"),
    "gunicorn": (servers.gunicorn, "wsgi"),
    "preloaded": (servers.gunicorn, "wsgi", "--preload"),
}


def start(box, name):
    launch, kind, *arguments = SERVERS[name]
    (box.folder / "metrics").mkdir()
    env = {"KIND": kind, "CONTPROF_LATENCY_MS": 1000, "CONTPROF_AFTER_S": 0}
    env["PROMETHEUS_MULTIPROC_DIR"] = box.folder / "metrics"
    return launch(box, f"{box.script(APP).stem}:app", "--workers", 2, *arguments, env=env)


def both_workers(server):
    server.wait_until_up("/")
    with servers.load(lambda: server.request("/"), clients=4) as replies:
        wait_for(lambda: len({reply.body for reply in replies}) == 2)
    return {int(reply.body) for reply in replies}


@pytest.mark.parametrize("name", SERVERS)
def test_a_slow_request_in_one_worker_dumps_all(box, name):
    with start(box, name) as server:
        workers = both_workers(server)
        assert box.dumps() == [], "loading triggered a dump"
        slow_worker = int(server.request("/slow").body)
        trace = wait_for_incident(box, processes=2)
        assert [span.track[0] for span in spans(trace, "GET /slow", 1)] == [slow_worker]
        assert {span.track[0] for span in spans(trace, "GET /")} == workers

        wait_for(lambda: server.metrics().get('contprof_triggers_total{kind="peer"}', 0) >= 1)
        wait_for(lambda: server.metrics()['contprof_triggers_total{kind="latency"}'] == 1)
        held = f'contprof_held_seconds{{lane="overview",pid="{slow_worker}"}}'
        assert server.metrics()[held] > 0
        assert server.stop().warnings == []
    wait_for(lambda: list(box.ring_dir.iterdir()) == [])


@pytest.mark.parametrize("name", ["gunicorn", "preloaded"])
def test_gunicorns_workers_dump_on_the_signal_and_its_master_keeps_it(box, name):
    with start(box, name) as server:
        wait_for(lambda: len(list(box.ring_dir.glob("*.ring"))) == 2)
        workers = both_workers(server)
        os.kill(min(workers), signal.SIGUSR2)
        wait_for_incident(box, processes=2)
        assert all(map(psutil.pid_exists, workers))

        dumps = box.dumps()
        os.kill(server.process.pid, signal.SIGUSR2)  # gunicorn starts a new master
        wait_for(lambda: server.output.count("Starting gunicorn") == 2)
        assert box.dumps() == dumps


def prompt_that_takes(seconds):
    prompt = "a!"
    while True:
        started = time.thread_time()
        re.fullmatch(r"(\w+\s?)+", prompt)
        if time.thread_time() - started > seconds / 4:
            return "aa" + prompt
        prompt = "a" + prompt


def test_the_example_catches_a_stall_in_its_worker(box):
    env = {"CONTPROF_TTFT_MS": 2000, "HF_HUB_OFFLINE": 1}
    with servers.example_server(box, env) as server:
        prompt = prompt_that_takes(3)
        server.wait_until_up("/metrics")
        assert box.dumps() == [], "start-up triggered a dump"
        with servers.load(lambda: server.request("/generate?prompt=hello"), clients=2) as replies:
            wait_for(lambda: len(replies) >= 2)
            server.request(f"/generate?prompt={prompt}", X_Request_Id="slow")
        trace = wait_for_incident(box, processes=2)
        wait_for(lambda: server.metrics().get('contprof_dumps_total{outcome="written"}') == 1)
        assert server.stop().warnings == []

    (request,) = [one for one in spans(trace, "GET /generate") if one.args["id"] == "slow"]
    (step,) = [one for one in spans(trace, "engine_step") if one.args["tokens"] == len(prompt)]
    assert request.start_ns < step.start_ns and request.track[0] != step.track[0]
    assert frames_during(trace, step, "passes_content_filter")[0].track[0] == step.track[0]
    assert prompt not in str(trace)
    with Perfetto(box.chrome_file(box.dump_dir)) as perfetto:
        assert perfetto.problems() == []
