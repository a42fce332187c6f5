"""Each incident is explained once, by a child, and its verdict gets out of the process."""

import json
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from support import servers
from support.child import wait_for

ON = {"CONTPROF_EXPLAIN": None}
SLOW = """
    def fetch(seconds):
        time.sleep(seconds)

    def serve(name="r9"):
        for number in range(5):
            with contprof.span("request", id=f"r{number}"):
                fetch(0.002)
        with contprof.span("request", id=name):
            fetch(0.5)
"""
HOSTILE = "x\x1b[2J'; $(touch pwned) <script>\"=1"


def verdict_lines(result):
    return [line for line in result.said if line.startswith("contprof: incident ")]


def test_a_job_of_three_processes_gets_one_line_one_file_and_one_call(box):
    result = box.run(
        SLOW
        + """
    def note(path):
        with open("calls", "a") as file:
            print(path, file=file)

    contprof.start(latency_ms=300, after_s=0, on_incident=note, labels={"zone": "a", "n": 2})
    for _ in range(2):
        if os.fork() == 0:
            contprof.mark("ready"), open(f"ready{os.getpid()}", "w")
            wait_for(lambda: os.path.exists("calls")), time.sleep(1), sys.exit()
    wait_for(lambda: sum(name.startswith("ready") for name in os.listdir()) == 2)
    serve()
    os.wait(), os.wait()
    report(counts=contprof.stats()["incidents"])
    """,
        env=ON,
    )
    (incident,), (line,) = box.incidents(), verdict_lines(result)
    assert incident["findings"][0]["where"]["function"] == "fetch"
    assert incident["incident"] in line and "sleeping in fetch" in line and "r9" in line
    assert sorted(incident["files"]) == sorted(map(str, box.dumps())) and len(box.dumps()) == 3
    assert incident["trigger"]["kind"] == "latency"
    assert incident["labels"] == {"zone": "a", "n": "2"}
    assert all(box.summary(path)["labels"] == incident["labels"] for path in box.dumps())
    (path,) = box.dump_dir.glob("*.json")
    assert (
        box.folder / "calls"
    ).read_text() == f"{path}\n" and path.stat().st_mode & 0o777 == 0o600
    assert result.values["counts"] == {"by_cause": {"blocked": 1}, "skipped": 0, "failed": 0}


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ("import ctypes; ctypes.string_at(0)", "crash"),
        ("serve(); wait_for(lambda: os.path.exists('copy'))", "blocked"),
    ],
)
def test_the_command_runs_once_whether_or_not_the_program_lives(box, ending, cause):
    start = "contprof.start(latency_ms=300, after_s=0, on_incident='cat {path} >>copy')"
    process = box.spawn(f"{SLOW}\n    {start}; {ending}", env=ON)
    process.wait(status=None)
    copy = box.folder / "copy"
    wait_for(lambda: copy.exists() and copy.read_text().endswith("\n"))
    assert json.loads(copy.read_text())["findings"][0]["cause"] == cause
    assert len(verdict_lines(process.so_far())) == 1


def test_a_killed_process_is_explained_by_the_next_start(box):
    box.run("contprof.start(); time.sleep(0.2); os.kill(os.getpid(), 9)", status=-9, env=ON)
    box.run("contprof.start()", env=ON)
    wait_for(box.incidents)
    assert box.incidents()[0]["verdict"] == "killed"


def test_a_crash_that_was_left_unexplained_is_explained_by_the_programs_next_start(box):
    script = box.script("contprof.start(); 1 / len(sys.argv[1:])")
    box.launch(sys.executable, script).wait(status=1)
    box.run("contprof.start(); time.sleep(0.5)", env=ON)
    assert box.incidents() == [], "another program has explained it"
    box.launch(sys.executable, script, "fine", env=ON).wait()
    wait_for(box.incidents)
    assert "ZeroDivisionError" in box.incidents()[0]["summary"]


def test_a_function_that_can_no_longer_be_called_is_told_of(box):
    process = box.spawn("contprof.start(on_incident=print); 1 / 0", env=ON)
    wait_for(lambda: "on_incident was not called" in process.so_far().stderr)


def test_the_host_neither_waits_for_the_child_nor_sees_it(box):
    # The child needs the folder's lock, so it cannot finish before the program has.
    process = box.spawn(
        """
        import fcntl, signal
        signal.signal(signal.SIGCHLD, lambda *_: report(signalled=True))
        os.mkdir("dumps")
        fcntl.flock(os.open("dumps", os.O_RDONLY), fcntl.LOCK_EX)
        contprof.start(), contprof.dump(), time.sleep(0.5), contprof.stop()
        try:
            os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            report(files=len(os.listdir("dumps")))
        """,
        env=ON,
    )
    assert process.wait().values == {"files": 1}
    wait_for(box.incidents)


def test_a_storm_is_skipped_and_counted_and_can_be_explained_later(box):
    result = box.run(
        """
        contprof.start()
        for _ in range(30):
            contprof.dump()
        counts = lambda: contprof.stats()["incidents"]
        wait_for(lambda: counts()["skipped"] + sum(counts()["by_cause"].values()) == 30)
        report(**counts())
        """,
        env=ON,
    )
    assert 10 <= result.values["skipped"] == 30 - len(box.incidents()) < 30
    assert sum("too many come at once" in line for line in result.said) == 1
    listed = json.loads(box.fr_dump(box.dump_dir, "--incidents", "--json").stdout)
    assert len(listed["incidents"]) == 30


def test_a_shortage_of_memory_skips_it(box):
    result = box.run(
        """
        import resource
        contprof.start()
        size = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGESIZE")
        resource.setrlimit(resource.RLIMIT_AS, (size + (100 << 20),) * 2)
        contprof.dump()
        report(**contprof.stats()["incidents"])
        """,
        env=ON,
    )
    assert result.values["skipped"] == 1 and "memory is short" in result.stderr


@pytest.mark.parametrize("labels", ["zone", "=a", "a=" + "x" * 600, {"a": "b,c"}])
def test_wrong_labels_are_refused(box, labels):
    result = box.run(f"contprof.start(labels={labels!r})", status=1)
    assert re.search("ValueError: labels=.* is not valid", result.stderr)


def test_hostile_ids_and_labels_stay_text(box):
    result = box.run(
        f"""{SLOW}
    contprof.start(latency_ms=300, after_s=0, labels={{"who": {HOSTILE!r}}}, on_incident="true")
    serve({HOSTILE!r})
    wait_for(lambda: contprof.stats()["incidents"]["by_cause"])
    """,
        env=ON,
    )
    (incident,) = box.incidents()
    assert incident["labels"] == {"who": HOSTILE}
    query = "select json_extract(labels, '$.who') as who from findings"
    rows = box.fr_dump(box.dump_dir, "--incidents", "--sql", query, "--json").stdout
    assert json.loads(rows)[0]["who"] == HOSTILE
    shown = result.stderr + box.fr_dump(box.dump_dir, "--incidents").stdout
    assert "$(touch pwned)" in verdict_lines(result)[0] and "\x1b" not in shown
    assert not (box.folder / "pwned").exists()


TRACED_APP = """
import os, time
import fastapi, prometheus_client
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from contprof.asgi import Middleware

provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(os.environ["RECEIVER"])))
trace.set_tracer_provider(provider)
app = fastapi.FastAPI()
app.add_middleware(Middleware, latency_ms=400, after_s=0, labels="zone=a")
app.mount("/metrics", prometheus_client.make_asgi_app())

@app.get("/work")
def work(seconds: float):
    time.sleep(seconds)
"""


@pytest.fixture
def receiver():
    """An OTLP endpoint on loopback, with the spans that it has got."""
    service = pytest.importorskip("opentelemetry.proto.collector.trace.v1.trace_service_pb2")
    spans = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            for resource in service.ExportTraceServiceRequest.FromString(body).resource_spans:
                ours = (one for one in resource.scope_spans if one.scope.name == "contprof")
                spans.extend(span for scope in ours for span in scope.spans)
            self.send_response(200)
            self.end_headers()

    with HTTPServer((servers.HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://{servers.HOST}:{server.server_port}/v1/traces", spans
        server.shutdown()


def test_the_verdict_is_an_event_on_the_requests_trace_and_a_count_by_cause(box, receiver):
    (box.folder / "traced.py").write_text(TRACED_APP)
    endpoint, spans = receiver
    env = ON | {"RECEIVER": endpoint, "NO_PROXY": servers.HOST}
    with servers.uvicorn(box, "traced:app", env=env) as server:
        server.wait_until_up("/work?seconds=0")
        for number, seconds in enumerate([0, 0, 0, 0.8, 0], 1):
            parent = f"00-{number:032x}-{number:016x}-01"
            server.request(f"/work?seconds={seconds}", traceparent=parent, X_Request_Id="<b>'")
        wait_for(lambda: spans)
        counted = 'contprof_incidents_total{cause="blocked"} 1.0'
        wait_for(lambda: counted in server.request("/metrics/").body.decode())
    ((event,),) = (span.events for span in spans)
    assert int.from_bytes(spans[0].trace_id, "big") == 4
    attributes = {pair.key: pair.value.string_value for pair in event.attributes}
    assert event.name == "contprof.verdict" and attributes["contprof.cause"] == "blocked"
    assert attributes["code.function.name"] == "work" and attributes["contprof.label.zone"] == "a"
    assert "<b>'" in attributes["contprof.summary"]
    assert "in work" in box.fr_dump(box.dump_dir, "--explain", "--request", f"{4:032x}").stdout
