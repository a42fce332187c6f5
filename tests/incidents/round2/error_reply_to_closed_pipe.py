"""Lightning-AI/LitServe#61.

Mechanism: an inference worker ignores a broken pipe when it sends a result, but not when it sends
an error. One client leaves early and its request fails, so the worker dies in its error path.
Wanted: the worker died of BrokenPipeError in report_failure.
Settings: the defaults. Later requests time out quickly.
"""

WANT = {"cause": ["crash", "dead"], "mentions": ["report_failure", "BrokenPipe|broken pipe|EPIPE"]}
import contextlib
import multiprocessing
import time

import contprof


def predict(text):
    time.sleep(0.02)
    return float(text) ** 2


def report_failure(reply, error):
    reply.send(("error", repr(error)))


def inference_loop(requests):
    contprof.start()
    while True:
        text, reply = requests.recv()
        with reply, contprof.span("inference"):
            try:
                result = predict(text)
                with contextlib.suppress(BrokenPipeError):
                    reply.send(("ok", result))
            except ValueError as error:
                report_failure(reply, error)


def handle(requests, text, patience_s):
    ours, theirs = multiprocessing.Pipe(duplex=False)
    with ours, theirs:
        requests.send((text, theirs))
        return ours.recv() if ours.poll(patience_s) else ("timeout", None)


contprof.start()
inbox, outbox = multiprocessing.Pipe(duplex=False)
worker = multiprocessing.Process(target=inference_loop, args=[inbox], daemon=True)
worker.start()
traffic = [("3", 2)] * 20 + [("three", 2)] + [("4", 2)] * 20 + [("four", 0)] + [("5", 0.5)] * 5
for number, (body, patience) in enumerate(traffic):
    with contprof.span("request", id=f"r{number}"):
        handle(outbox, body, patience)
worker.join(3)
print("exit status", worker.exitcode)
