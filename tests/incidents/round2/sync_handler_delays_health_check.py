"""mlflow/mlflow#23953.

Mechanism: an async server calls a plain function handler directly on its event loop. While one
such handler waits for a slow tool, a health check that has already begun cannot go on.
Wanted: the health check was late because run_agent blocked the event loop.
Settings: latency_ms=300 on the span "health".
"""

WANT = {"cause": ["event_loop"], "mentions": ["run_agent|call_tool", "loop"]}
import asyncio
import http.client
import socket
import threading
import time

import fastapi
import uvicorn

import contprof

app = fastapi.FastAPI()


def call_tool(seconds):
    time.sleep(seconds)


def run_agent(question):
    call_tool(1.2 if question == "hard" else 0.002)
    return {"answer": question}


@app.get("/invoke/{question}")
async def invoke(question: str):
    with contprof.span("invoke"):
        return run_agent(question)


@app.get("/health")
async def health():
    with contprof.span("health"):
        await asyncio.sleep(0.04)  # Asks the model store whether it is up.
        return {"ok": True}


def get(port, path):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
    connection.request("GET", path)
    connection.getresponse().read()
    connection.close()


def send_traffic(server, port):
    while not server.started:
        time.sleep(0.05)
    try:
        for number in range(40):
            probe = threading.Thread(target=get, args=[port, "/health"], name="probe")
            probe.start()
            time.sleep(0.015)
            get(port, "/invoke/hard" if number == 32 else "/invoke/easy")
            probe.join()
        time.sleep(1.5)
    finally:
        server.should_exit = True


contprof.trigger_on(latency_ms=300, span="health")
listener = socket.create_server(("127.0.0.1", 0))
service = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
threading.Thread(target=send_traffic, args=[service, listener.getsockname()[1]]).start()
service.run([listener])
