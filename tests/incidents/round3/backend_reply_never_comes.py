"""celery/celery#1221 (and #2741).

Mechanism: the connection to the result backend has no timeout. The network drops it without a
word, so the worker sends a result and waits for the acknowledgement for good.
Wanted: store_result is blocked reading from a TCP socket.
Settings: stall_s=2. The backend stands for another machine, and is not recorded.
"""

WANT = {"cause": ["blocked"], "mentions": ["store_result|read_reply", "socket|tcp|127.0.0.1|recv"]}
import multiprocessing as mp
import socket
import time

import contprof


def backend(listener):
    connection, _ = listener.accept()
    with connection:
        for _ in range(30):
            connection.recv(4096)
            connection.sendall(b"stored\n")
        connection.recv(4096)
        time.sleep(6)


class Client:
    def __init__(self, address):
        self.connection = socket.create_connection(address)
        self.replies = self.connection.makefile("rb")

    def read_reply(self):
        return self.replies.readline()

    def store_result(self, task, value):
        self.connection.sendall(b"%d %d\n" % (task, value))
        return self.read_reply()


def main():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = mp.Process(target=backend, args=(listener,))
        server.start()
        address = listener.getsockname()
    contprof.trigger_on(stall_s=2)
    client = Client(address)
    for task in range(31):
        with contprof.span("task", id=task):
            client.store_result(task, sum(i * i for i in range(200_000)))
    server.join()


if __name__ == "__main__":
    main()
