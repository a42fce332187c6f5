"""python/cpython#96727.

Mechanism: a handler holds its own lock while it ships a record, and then asks for a logger,
which takes logging's global lock. Another thread reloads the configuration, and takes the same
two locks in the other order.
Wanted: a deadlock between ship_record and reload_settings.
Settings: stall_s=2, with a span for each request.
"""

import logging
import logging.config
import os
import threading
import time

import contprof

WANT = {
    "cause": ["deadlock", "cycle", "blocked"],
    "mentions": ["ship_record", "reload_settings", "deadlock| lock|rlock|acquire"],
}

settings_changed = threading.Event()


def ship_record(record):
    if record.args == (40,):
        settings_changed.set()
        time.sleep(0.3)
    time.sleep(0.01)
    logging.getLogger("transport").debug("shipped")


class Collector(logging.Handler):
    def emit(self, record):
        ship_record(record)


def reload_settings():
    settings_changed.wait()
    logging.config.dictConfig({"version": 1, "disable_existing_loggers": False})


def serve():
    log = logging.getLogger("access")
    log.addHandler(Collector())
    for number in range(60):
        if number == 40:
            threading.Timer(5, os._exit, [0]).start()
        with contprof.span("request", id=f"r{number}"):
            sum(i * i for i in range(100_000))
            log.warning("served %d", number)


if __name__ == "__main__":
    contprof.trigger_on(stall_s=2)
    threading.Thread(target=reload_settings, name="settings", daemon=True).start()
    serve()
