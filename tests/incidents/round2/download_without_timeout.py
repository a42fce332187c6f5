"""huggingface/huggingface_hub#3931.

Mechanism: a transfer is interrupted half way through a body, and the connection is never closed.
The client has set no timeout, so it waits for the rest for ever.
Wanted: stream_to_cache is blocked reading from a socket.
Settings: stall_s=2. The server is started before the recording, as a remote one is not recorded.
"""

WANT = {"cause": ["blocked"], "mentions": ["stream_to_cache", "socket|recv|tcp|127.0.0.1|network"]}
import http.client
import http.server
import multiprocessing
import os
import threading
import time

import contprof

SIZE = 200_000


class Hub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        time.sleep(0.015)
        self.send_response(200)
        self.send_header("Content-Length", str(SIZE))
        self.end_headers()
        self.wfile.write(bytes(SIZE // 2))
        if self.path == "/shard-30":
            time.sleep(12)
        self.wfile.write(bytes(SIZE // 2))

    def log_message(self, *args):
        pass


def stream_to_cache(port, name):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request("GET", f"/{name}")
    with connection.getresponse() as response, open(name, "wb") as target:
        while piece := response.read(16384):
            target.write(piece)
    connection.close()


def give_up():
    contprof.stop()
    hub.kill()
    os._exit(0)


with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
    hub = multiprocessing.Process(target=server.serve_forever, daemon=True)
    hub.start()
contprof.trigger_on(stall_s=2)
threading.Timer(7, give_up).start()
for number in range(31):
    with contprof.span("download", id=f"shard-{number}"):
        stream_to_cache(server.server_port, f"shard-{number}")
