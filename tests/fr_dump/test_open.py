"""fr-dump --open. These talk only to the server that they start, and start no browser."""

import contextlib
import http.client
import random
import re
import signal
import socket

import pytest

from support.child import PATIENCE_S, wait_for
from support.made_up_recording import MS, nested_ops, save
from support.sandbox import FR_DUMP
from support.terminal import OnTerminal

ORIGIN = "https://ui.perfetto.dev"


@pytest.fixture(scope="module")
def dump(tmp_path_factory):
    return save(tmp_path_factory.mktemp("open"), nested_ops(random.Random(0), 0, 100 * MS))


class Served:
    def __init__(self, box, *arguments):
        self.process = box.launch(FR_DUMP, "--open", *arguments)
        wait_for(
            lambda: "ssh -L" in (now := self.process.so_far()).stdout or now.status is not None
        )
        self.text = self.process.so_far().stdout
        port, self.path = re.search(r"at http://127.0.0.1:(\d+)(\S+)", self.text).groups()
        self.port = int(port)

    def ask(self, method, path, **options):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_S)
        with contextlib.closing(connection):
            connection.request(method, path, **options)
            response = connection.getresponse()
            return response.status, response.headers, response.read()


@pytest.mark.parametrize(
    ("flags", "name"), [("", "t.pftrace"), ("--to chrome --name *mm --max-size 99K", "t.json")]
)
def test_it_serves_the_trace_until_it_is_told_to_end(box, dump, flags, name):
    box.fr_dump(dump, *flags.split(), "-o", name)
    served = Served(box, dump, "--port", "0", *flags.split())
    assert f"{ORIGIN}/#!/?url=http://127.0.0.1:9001{served.path}\n" in served.text
    assert f"ssh -L 9001:127.0.0.1:{served.port} " in served.text
    for _ in range(2):
        status, headers, body = served.ask("GET", served.path, headers={"Origin": ORIGIN})
        assert (status, body) == (200, (box.folder / name).read_bytes())
        assert headers["Access-Control-Allow-Origin"] == ORIGIN
    served.process.popen.send_signal(signal.SIGTERM if flags else signal.SIGINT)
    served.process.wait(0)


def test_it_serves_nothing_else_and_only_on_loopback(box, dump):
    served = Served(box, dump, "--port", "0")
    with open("/proc/net/tcp") as table:
        rows = [line.split() for line in table]
    listening = [r[1] for r in rows if r[1].endswith(f":{served.port:04X}") and r[3] == "0A"]
    assert listening == [f"0100007F:{served.port:04X}"]
    for path in ["/", "/trace.pftrace", f"/{dump.name}", served.path + "/..", served.path[:-1]]:
        assert served.ask("GET", path)[::2] == (404, b"")
    assert served.ask("POST", "/status", body=bytes(100_000))[0] == 404
    assert served.ask("PUT", served.path)[0] == 405
    status, headers, body = served.ask("HEAD", served.path, headers={"Origin": "null"})
    assert (status, headers["Access-Control-Allow-Origin"], body) == (200, ORIGIN, b"")
    assert served.ask("OPTIONS", served.path)[1]["Access-Control-Allow-Private-Network"] == "true"


def test_silent_and_broken_connections_hold_up_nobody(box, dump):
    served = Served(box, dump, "--port", "0", "--to", "chrome")
    with contextlib.ExitStack() as stack:
        for opening in [b""] * 70 + [b"GET", b"\r\n\r\n", b"x" * 50_000]:
            client = stack.enter_context(socket.create_connection(("127.0.0.1", served.port)))
            client.sendall(opening)
        with socket.create_connection(("127.0.0.1", served.port)) as impatient:
            impatient.sendall(f"GET {served.path} HTTP/1.1\r\n\r\n".encode())
        assert served.ask("GET", served.path)[2].endswith(b"}\n")


def test_a_busy_port(box, dump):
    first, second = Served(box, dump), Served(box, dump)
    assert second.port not in (9001, first.port) and second.ask("GET", second.path)[0] == 200
    assert "port 9001 is in use" in second.process.so_far().stderr
    said = box.fr_dump(dump, "--open", "--port", str(second.port), status=1).stderr
    assert "give another --port" in said


def test_a_person_at_a_desktop_gets_a_browser(box, dump):
    """The only xdg-open on the path is a script that notes its argument."""
    double, noted = box.folder / "bin" / "xdg-open", box.folder / "noted"
    double.parent.mkdir()
    double.write_text(f'#!/bin/sh\necho "$1" > {noted}\n')
    double.chmod(0o755)
    env = {"PATH": str(double.parent), "DISPLAY": ":99"}
    with OnTerminal(box, FR_DUMP, dump, "--open", env=env) as terminal:
        text = terminal.read("ssh -L")
        if "is in use" in text:
            pytest.skip("another program has port 9001")
        address = wait_for(lambda: noted.exists() and noted.read_text())
    assert address.startswith(ORIGIN) and f"  {address}" in text


@pytest.mark.parametrize(
    "flags", ["--open --to csv", "--open -o x.json", "--port 1", "--open --json"]
)
def test_wrong_usage(box, dump, flags):
    assert "--open" in box.fr_dump(dump, *flags.split(), status=2).stderr
