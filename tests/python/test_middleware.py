"""What the middleware records, and what it passes through untouched."""

import json
import re

import pytest
from websockets.sync.client import connect

from support import servers
from support.child import wait_for

ASGI_APP = """
    import asyncio, contextlib
    from fastapi import APIRouter, BackgroundTasks, FastAPI, Response, WebSocket
    from fastapi.responses import StreamingResponse
    from contprof.asgi import Middleware

    @contextlib.asynccontextmanager
    async def lifespan(app):
        yield {"greeting": "hello"}
        report(shut_down=True, tasks=[task.get_coro().__qualname__ for task in asyncio.all_tasks()])

    app, router, inner = FastAPI(lifespan=lifespan), APIRouter(prefix="/v1"), FastAPI()
    app.add_middleware(Middleware, long_lived=["/events/*"])

    @router.get("/users/{name}")
    @inner.get("/files/{name}")
    def user(name: str, response: Response):
        response.headers["x-request-id"] = "from-the-app"
        return name

    app.include_router(router)
    app.mount("/tenants/{tenant}", inner)

    async def parts(count):
        for _ in range(count):
            await asyncio.sleep(0.05)
            yield "part"

    @app.get("/stream")
    @app.get("/events/{topic}")
    def stream(count: int = 3):
        return StreamingResponse(parts(count))

    @app.get("/fail")
    def fail():
        raise KeyError("secret")

    @app.get("/block")
    async def block():
        time.sleep(0.3)

    @app.get("/later")
    def later(tasks: BackgroundTasks):
        tasks.add_task(lambda: (contprof.mark("background"), report(background=True)))

    @app.websocket("/echo")
    async def echo(socket: WebSocket):
        await socket.accept()
        await socket.send_text(socket.state.greeting + await socket.receive_text())

    @app.get("/dump/{id}")
    def dump():
        return str(contprof.dump())
"""
WSGI_APP = """
    import flask
    from contprof.wsgi import Middleware

    app = flask.Flask(__name__)
    app.wsgi_app = Middleware(app.wsgi_app, long_lived="/events/*")

    @app.get("/v1/users/<name>")
    def user(name):
        return flask.jsonify(name), {"X-Request-Id": "from-the-app"}

    def parts(count):
        try:
            for _ in range(count):
                time.sleep(0.05)
                yield "part"
        finally:
            report(closed=count)

    @app.get("/stream")
    @app.get("/events/<topic>")
    def stream(topic=None):
        return parts(int(flask.request.args.get("count", 3)))

    @app.get("/fail")
    def fail():
        raise KeyError("secret")

    @app.get("/file")
    def file():
        return flask.send_file(__file__)

    real_sendfile = os.sendfile
    os.sendfile = lambda *args: (report(sendfile=True), real_sendfile(*args))[1]

    @app.get("/dump/<id>")
    def dump(id):
        return flask.jsonify(str(contprof.dump()))
"""


class Served:
    def __init__(self, box, server, parameter):
        self.box, self.server = box, server.wait_until_up("/v1/users/up")
        self.parameter = parameter

    def dump(self):
        return self.box.read(json.loads(self.server.request("/dump/now").body))

    def ended(self, request_id):
        """A dump in which this request is over, and its events there."""

        def look():
            dump = self.dump()
            events = [e for e in dump.events if e.args.get("id") == request_id]
            is_over = events and not any(e.flags & 1 for e in events)
            return is_over and (dump, events)

        return wait_for(look)

    def request(self, path, request_id, **more):
        reply = self.server.request(path, X_Request_Id=request_id, **more)
        return reply, {event.name: event for event in self.ended(request_id)[1]}


@pytest.fixture(scope="module")
def asgi(module_box):
    with servers.uvicorn(module_box, f"{module_box.script(ASGI_APP).stem}:app") as server:
        yield Served(module_box, server, "{%s}")


@pytest.fixture(scope="module")
def wsgi(module_box):
    with servers.gunicorn(module_box, f"{module_box.script(WSGI_APP).stem}:app") as server:
        yield Served(module_box, server, "<%s>")


@pytest.fixture(params=["asgi", "wsgi"])
def served(request):
    return request.getfixturevalue(request.param)


def test_a_request_is_named_by_its_route_and_its_text_is_left_out(served):
    reply, events = served.request("/v1/users/secret?key=secret", "plain")
    assert json.loads(reply.body) == "secret" and reply.headers["content-length"]
    ((name, span),) = events.items()
    assert name == "GET /v1/users/" + served.parameter % "name"
    assert span.args["status"] == 200 and span.args["response_id"] == "from-the-app"
    assert "secret" not in str([(e.name, e.args) for e in served.dump().events])


def test_a_request_has_its_name_and_an_id_while_it_is_open(served):
    (span,) = [e for e in served.dump().select("span") if e.flags & 1]
    assert span.name == "GET /dump/" + served.parameter % "id"
    assert re.fullmatch(r"\d+-\d+", span.args["id"])


def test_clients_cannot_make_up_names(served):
    reply, events = served.request("/no/such/page", "lost")
    assert reply.status == events["GET (no route)"].args["status"] == 404
    _, events = served.request("/no/such/page", "odd", method="PURGE")
    assert list(events) == ["OTHER (no route)"]


def test_a_stream_is_timed_to_its_first_and_last_byte(served):
    reply, events = served.request("/stream", "stream")
    span = events["GET /stream"]
    assert reply.body == b"part" * 3 and span.args["chunks"] == 3
    assert 49 <= span.args["first_byte_ms"] <= span.args["last_byte_ms"] - 98
    assert events["itl"].end_ns - events["itl"].start_ns >= 49e6
    assert span.start_ns < events["ttft"].end_ns <= events["itl"].start_ns + 1e6


def test_an_exception_reaches_the_server(served):
    reply, events = served.request("/fail", "fail")
    assert reply.status == events["GET /fail"].args["status"] == 500
    wait_for(lambda: "KeyError: 'secret'" in served.server.output)


def test_a_client_that_leaves_ends_the_span(served):
    connection = served.server.connect()
    connection.request("GET", "/stream?count=100000", headers={"X-Request-Id": "leaves"})
    assert connection.getresponse().read(4) == b"part"
    connection.close()
    (span,) = served.ended("leaves")[0].select("span", "GET /stream")[-1:]
    assert span.args["id"] == "leaves" and span.args["disconnected"]


def test_a_long_lived_route_gives_nothing_that_a_rule_could_judge(served):
    assert served.server.request("/events/news", X_Request_Id="sse").body == b"part" * 3
    wait_for(lambda: len(served.ended("sse")[1]) == 2)
    states = [(e.category, e.args["state"]) for e in served.ended("sse")[1]]
    assert states == [("mark", "open"), ("mark", "closed")]


def test_a_mounted_application_has_its_prefix(asgi):
    _, events = asgi.request("/tenants/acme/files/a", "mounted")
    assert list(events) == ["GET /tenants/{tenant}/files/{name}"]


def test_background_tasks_are_not_part_of_the_request(asgi):
    _, events = asgi.request("/later", "later")
    asgi.server.process.value("background")
    assert events["GET /later"].end_ns <= asgi.dump().select("mark", "background")[0].start_ns


def test_a_blocked_loop_shows_as_lag(asgi):
    asgi.request("/block", "block")
    wait_for(
        lambda: any(
            e.args["value"] >= 240 for e in asgi.dump().select("counter", "event_loop_lag_ms")
        )
    )


def test_a_file_still_goes_by_sendfile(wsgi):
    reply, events = wsgi.request("/file", "file")
    assert b"import flask" in reply.body and wsgi.server.process.value("sendfile")
    assert events["GET /file"].args["status"] == 200


def test_websockets_and_lifespan_pass_through_and_no_task_is_left(box):
    with servers.uvicorn(box, f"{box.script(ASGI_APP).stem}:app") as server:
        server.wait_until_up("/v1/users/up")
        with connect(f"ws://{servers.HOST}:{server.port}/echo", proxy=None) as socket:
            socket.send(" there")
            assert socket.recv() == "hello there"
        result = server.stop()
    assert result.values["shut_down"] and result.warnings == []
    assert {task.split(".")[0] for task in result.values["tasks"]} == {"Server", "LifespanOn"}


def test_wsgi_bodies_keep_their_length_their_close_and_their_errors(box):
    result = box.run("""
        from wsgiref.util import setup_testing_defaults
        from wsgiref.validate import validator
        from contprof.wsgi import Middleware

        closed, written = [], []

        class Breaks:
            def __iter__(self):
                yield b"a"
                raise OSError

            def close(self):
                closed.append(True)

        def app(environ, start_response):
            write = start_response("200 OK", [("Content-Type", "text/plain")])
            if environ["PATH_INFO"] == "/writes":
                write(b"early")
            return Breaks() if environ["PATH_INFO"] == "/breaks" else [b"whole"]

        def call(app, path):
            environ = {"PATH_INFO": path, "SCRIPT_NAME": "", "QUERY_STRING": ""}
            setup_testing_defaults(environ)
            return app(environ, lambda *_: written.append)

        wrapped = Middleware(app, route=lambda method, path: path)
        report(length=len(call(wrapped, "/unread")))
        report(sized=hasattr(call(wrapped, "/breaks"), "__len__"))
        for path in "/writes", "/breaks":
            body = call(validator(wrapped), path)
            try:
                written += body
            except OSError:
                written.append("error")
            body.close()
        report(closed=closed, written=str(written))
        contprof.dump()
    """)
    assert result.values == {
        "length": 1,
        "sized": False,
        "closed": [True],
        "written": str([b"early", b"whole", b"a", "error"]),
    }
    assert box.read().select("span", "GET /breaks")[-1].args["raised"] == "OSError"


def test_django_routes_are_found_under_both(box):
    box.run("""
        import asyncio
        from wsgiref.util import setup_testing_defaults
        from django.conf import settings
        from django.core.asgi import get_asgi_application
        from django.core.wsgi import get_wsgi_application
        from django.http import HttpResponse
        from django.urls import path
        import contprof.asgi, contprof.wsgi

        settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"])
        urlpatterns = [path("items/<int:number>/", lambda request, number: HttpResponse("hi"))]

        environ = {"PATH_INFO": "/items/1/"}
        setup_testing_defaults(environ)
        list(contprof.wsgi.Middleware(get_wsgi_application())(environ, lambda *_: None))

        async def main():
            inbox, outbox = asyncio.Queue(), asyncio.Queue()
            inbox.put_nowait({"type": "http.request"})
            scope = {"type": "http", "method": "GET", "path": "/items/2/", "headers": []}
            await contprof.asgi.Middleware(get_asgi_application())(scope, inbox.get, outbox.put)

        asyncio.run(main())
        contprof.dump()
    """)
    spans = box.read().select("span", "GET /items/<int:number>/")
    assert [span.args["status"] for span in spans] == [200, 200]


@pytest.mark.parametrize(
    ("env", "said"),
    [({"CONTPROF_DISABLE": 1}, []), ({"CONTPROF_LATENCY_MS": "soon"}, ["LATENCY_MS='soon'"])],
)
def test_a_server_that_is_not_recorded_still_serves(box, env, said):
    with servers.uvicorn(box, f"{box.script(ASGI_APP).stem}:app", env=env) as server:
        server.wait_until_up("/v1/users/up")
        assert list(box.ring_dir.iterdir()) == []
        lines = server.stop().said
    assert len(lines) == len(said) and all(part in lines[0] for part in said)
