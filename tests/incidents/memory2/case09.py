"""Every job creates a client whose keep-alive thread is never stopped, and each of those
threads holds its own receive buffer. The user asks for a dump.
"""

import json
import threading
import time
import zlib

import contprof

WANT = {
    "cause": ["memory"],
    "mentions": ["open_channel", "leak|grown|grew|growing"],
    "never": ["OOM killer", "fragmentation"],
    "bytes": 780_000_000,
}


def open_channel():
    return bytearray(b"\x01") * 6_000_000


class Client:
    def __init__(self):
        self.closed = threading.Event()
        threading.Thread(target=self.keep_alive, daemon=True).start()

    def keep_alive(self):
        window = open_channel()
        while not self.closed.wait(30):
            window[0] ^= 1

    def send(self, message):
        return len(zlib.compress(json.dumps(message).encode()))


def main():
    contprof.start()
    for job in range(130):
        Client().send({"job": job, "values": list(range(5000))})
        contprof.step()
        time.sleep(0.1)
    contprof.dump("operator request")


if __name__ == "__main__":
    main()
