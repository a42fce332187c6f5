"""opencv/opencv#4468.

Mechanism: frames are read from a network camera with no timeout. The camera drops off without
closing the connection, so the read never returns. Here the camera is a local process that is
not recorded, and that gets SIGSTOP.
Wanted: grab_frame waits on a TCP socket whose peer sends nothing.
Settings: stall_s=2, with a span for each frame.
"""

import os
import signal
import socket
import subprocess
import sys
import threading
import time

import contprof

WANT = {
    "cause": ["blocked", "stopped"],
    "mentions": ["grab_frame", "tcp|127.0.0.1|socket|connection"],
}

FRAME_BYTES = 4096


def run_camera():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        print(listener.getsockname()[1], flush=True)
        viewer, _ = listener.accept()
        for _ in range(40):
            time.sleep(0.03)
            viewer.sendall(bytes(FRAME_BYTES))
        signal.raise_signal(signal.SIGSTOP)


def grab_frame(stream):
    return stream.recv(FRAME_BYTES, socket.MSG_WAITALL)


def give_up(camera):
    camera.kill()
    os._exit(0)


def watch():
    camera = subprocess.Popen([sys.executable, __file__, "camera"], stdout=subprocess.PIPE)
    stream = socket.create_connection(("127.0.0.1", int(camera.stdout.readline())))
    contprof.trigger_on(stall_s=2)
    for number in range(41):
        if number == 40:
            threading.Timer(5, give_up, [camera]).start()
        with contprof.span("frame", id=f"f{number}"):
            sum(grab_frame(stream))


if __name__ == "__main__":
    if sys.argv[1:]:
        run_camera()
    else:
        watch()
